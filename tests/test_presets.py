"""The presets on awkward data, in float32, by both default methods."""

import functools

import jax
import numpy as np
import pytest
from scipy import special, stats

import dpjax as dp
from dpjax import components, inference

pytestmark = pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")

CENTRES, SHARES = np.array([[-8.0, 0.0], [0.0, 8.0], [8.0, 0.0]]), [0.5, 0.3, 0.2]
SHAPES = [
    pytest.param((150,), id="few-scalars"),
    pytest.param((600, 2), id="many-vectors", marks=pytest.mark.long),
    pytest.param((150, 2), id="few-vectors", marks=pytest.mark.long),
    pytest.param((1200,), id="many-scalars"),
]


def clusters(shape, seed=0):
    random = np.random.default_rng(seed)
    labels = random.choice(3, shape[0], p=SHARES)
    y = CENTRES[labels] + random.normal(size=(shape[0], 2))
    return (y if shape[1:] else y[:, 0]), labels


def held_out(shape):
    return clusters((400, *shape[1:]), seed=1)[0]


def fitted(y, preset=dp.presets.dirichlet_mixture):
    return dp.infer(jax.random.key(0), preset(y), y, num_warmup=100, num_draws=100)


def score(fit, y):
    return np.asarray(fit.log_prob(y)).mean()


def allowance(shape, num_rows):
    """Four times the expected loss from estimating three normals: parameters / (2 rows)."""
    return 4 * (17 if shape[1:] else 8) / (2 * num_rows)


@functools.cache
def clean(shape):
    return fitted(clusters(shape)[0])


def assert_recovers(found, truth):
    """Each true cluster is one found cluster, but for a few rows in the tails."""
    modes = np.array([np.bincount(found[truth == label]).argmax() for label in range(3)])
    assert len(set(modes)) == 3
    assert np.mean(found == modes[truth]) > 0.97


@pytest.mark.parametrize("shape", SHAPES)
def test_clear_clusters_come_out(shape):
    fit, new = clean(shape), held_out(shape)
    assert type(fit.method) is (inference.Collapsed if shape[0] == 150 else inference.Blocked)
    table = new.reshape(len(new), 1, -1)
    truth = stats.norm.logpdf(table - CENTRES[:, : table.shape[2]]).sum(2) + np.log(SHARES)
    assert score(fit, new) > special.logsumexp(truth, 1).mean() - allowance(shape, shape[0])
    assert_recovers(fit.partition(), clusters(shape)[1])


@pytest.mark.parametrize(("origin", "scale"), [(0, 1e-20), (0, 1e20), (0, 1e-100), (1e9, 1)])
@pytest.mark.parametrize("shape", SHAPES)
def test_any_units(shape, origin, scale):
    fit, new = fitted(origin + scale * clusters(shape)[0]), held_out(shape)
    found = score(fit, origin + scale * new) + new[0].size * np.log(scale)
    assert found == pytest.approx(score(clean(shape), new), abs=0.02)
    densities = fit.density(origin + scale * new)
    assert ((densities > 0) & (densities < np.inf)).all()


@pytest.mark.parametrize("share", [0.3, 0.6])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_block_of_equal_values(shape, share):
    (y, labels), new, count = clusters(shape), held_out(shape), int(share * shape[0])
    y[:count] = 4.0
    fit = fitted(y)
    found = score(fit, new) - np.log(1 - share)
    assert found > score(clean(shape), new) - allowance(shape, shape[0] - count)
    assert_recovers(fit.partition()[count:], labels[count:])


@pytest.mark.parametrize("shape", SHAPES)
def test_whole_numbers_get_a_smooth_density(shape):
    (y, labels), new = clusters(shape), held_out(shape)
    fit = fitted(np.round(y).astype(int))
    assert score(fit, new) > score(clean(shape), new) - allowance(shape, shape[0])
    assert_recovers(fit.partition(), labels)


@pytest.mark.parametrize("outlier", [1e3, 1e6, -1e11])
@pytest.mark.parametrize("shape", SHAPES)
def test_one_far_outlier(shape, outlier):
    (y, labels), new = clusters(shape), held_out(shape)
    y[0] = outlier
    fit = fitted(y)
    assert score(fit, new) > score(clean(shape), new) - allowance(shape, shape[0])
    found = fit.partition()
    assert np.sum(found == found[0]) == 1
    assert_recovers(found[1:], labels[1:])


@pytest.mark.parametrize("shape", SHAPES)
def test_a_constant_column(shape):
    y, labels = clusters(shape)
    y.reshape(len(y), -1)[:, -1] = 5.0
    fit = fitted(y)
    assert np.isfinite(fit.log_prob(held_out(shape))).all()
    if shape[1:]:
        assert_recovers(fit.partition(), labels)
    else:
        assert not fit.partition().any()


@pytest.mark.long
@pytest.mark.parametrize("preset", [dp.presets.pitman_yor_mixture, dp.presets.normalized_mixture])
def test_the_other_presets(preset):
    shape = (150,)
    (y, labels), new = clusters(shape), held_out(shape)
    y[0] = 1e6
    fit = fitted(1e9 + y, preset)
    assert score(fit, 1e9 + new) > score(clean(shape), new) - allowance(shape, shape[0])
    assert_recovers(fit.partition()[1:], labels[1:])


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:WAIC is unreliable", "ignore:LPML is unreliable")
def test_one_row():
    fit = fitted([3.0])
    assert fit.partition().tolist() == [0]
    assert fit.quantile(0.5) == pytest.approx(3.0, abs=0.3)
    assert np.isfinite([fit.waic().total, fit.lpml().total, fit.log_prob(100.0)]).all()
    assert "nan" not in fit.summary()


def test_the_covariance_follows_the_mask():
    y = clusters((20, 2))[0]
    assert type(dp.presets.dirichlet_mixture(y).components) is components.MultivariateNormal
    y[3, 1] = np.nan
    assert type(dp.presets.dirichlet_mixture(y, mask=y == y).components) is components.Normal
    full = dp.presets.dirichlet_mixture(y, covariance="full", mask=y == y)
    assert type(full.components) is components.Incomplete


@pytest.mark.long
def test_a_full_covariance_survives_masked_entries():
    random, truth = np.random.default_rng(0), stats.multivariate_normal(cov=[[1, 0.9], [0.9, 1]])
    y, new, mask = truth.rvs(400, random), truth.rvs(400, random), random.random((400, 2)) > 0.25
    fit = dp.infer(0, dp.presets.dirichlet_mixture(y, covariance="full", mask=mask), y, mask=mask)
    # Ignoring the correlation would lose 0.83, and estimating five numbers loses about 0.01.
    assert np.mean(truth.logpdf(new) - fit.log_prob(new)) < 0.05


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([1.0, 2.0, np.nan], {}, "row 2 of y is NaN"),
        ([[1.0, 2.0], [np.inf, 0.0]], {}, "row 1 of y is NaN or infinite"),
        ([], {}, "not empty"),
        (np.zeros((2, 2, 2)), {}, r"\[rows\] or \[rows, D\]"),
        ([1.0, 2.0], {"mask": [1, 0]}, "mask must be Boolean"),
        ([[1.0, 2.0]], {"mask": [[True, False]]}, "no values in column 1"),
        ([1.0, 2.0], {"covariance": "round"}, "full"),
    ],
)
def test_refusals(y, options, message):
    with pytest.raises(ValueError, match=message):
        dp.presets.dirichlet_mixture(y, **options)
