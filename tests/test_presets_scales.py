"""The presets' learned base measures, on many columns, several scales and precise lines."""

import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score

import dpjax as dp
from dpjax import components
from dpjax.presets.ties import is_determined, tie_rate

pytestmark = pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
long = pytest.mark.long


@pytest.fixture
def random():
    return np.random.default_rng(0)


def fitted(y, mask=None, **options):
    model = dp.presets.dirichlet_mixture(y, mask=mask)
    return dp.infer(0, model, y, None, 4, 100, 100, mask=mask, **options)


@pytest.mark.parametrize(
    "shape",
    [(60, 20), *(pytest.param(each, marks=long) for each in [(60, 2), (60, 50), (2000, 50)])],
    ids=str,
)
def test_one_blob_is_one_cluster(shape, random):
    y, new = random.normal(size=shape), random.normal(size=(500, shape[1]))
    fit = fitted(y)
    assert not fit.partition().any()
    # Estimating a mean and a variance for each column costs columns / rows nats. The covariances
    # cost columns ** 2 / (4 rows), shrunk by a prior that is worth up to 20 rows a column.
    rows, columns = shape
    covariances = columns**2 / (4 * rows) * (rows / (rows + 20 * columns)) ** 2
    loss = np.mean(stats.norm.logpdf(new).sum(1) - fit.log_prob(new))
    assert loss < 2 * columns / rows + covariances + 0.05


def test_the_wines_cultivars_and_held_out_density():
    y, cultivars = load_wine(return_X_y=True)
    y, even = stats.zscore(y), np.arange(len(y)) % 2 == 0
    assert adjusted_rand_score(cultivars, fitted(y).partition()) > 0.75
    # The rows are left out entry by entry, which must not cost the full covariance.
    fit = fitted(y, np.broadcast_to(even[:, None], y.shape))
    assert type(fit.model.components) is components.MultivariateNormal
    assert fit.log_prob(y)[~even].mean() > -14.6


@pytest.mark.parametrize("rows", [150, pytest.param(1200, marks=long)])
@pytest.mark.parametrize("narrow", [3.0, 0.1])
def test_a_narrow_mode_far_from_the_median(rows, narrow, random):
    count = int(0.47 * rows)
    y = np.append(random.normal(240, narrow, count), random.normal(55_000, 3_000, rows - count))
    fit = fitted(y)
    below, low, high = fit.cdf([0.0, 240 - narrow, 240 + narrow])
    assert below < 1 / rows
    assert high - low == pytest.approx(0.47 * 0.683, abs=4 * 0.47 / np.sqrt(rows))
    assert fit.mean() == pytest.approx(y.mean(), abs=stats.sem(y))


@pytest.mark.parametrize("values", [[0.0, 10.0], [1.0, 2.0, 3.0], [-5.0, 0.0, 1.0, 7.0, 100.0]])
def test_a_few_repeated_values_are_point_masses(values):
    fit = fitted(np.repeat(values, 150 // len(values)))
    assert np.bincount(fit.partition()).tolist() == [150 // len(values)] * len(values)
    between = np.convolve(values, [0.5, 0.5], "valid")
    assert fit.density(np.resize(between, 5)).max() < fit.density(np.resize(values, 5)).min() / 100


def test_no_chain_begins_by_merging_close_point_masses():
    y = np.repeat([-5.0, 0.0, 1.0, 7.0, 100.0], 30)
    fit = dp.infer(0, dp.presets.dirichlet_mixture(y), y, None, 128, 10, 4)
    assert fit.num_clusters.min() == 5


def test_the_variational_method_learns_the_base_measure_too(random):
    centres, truth = 6 * random.normal(size=(3, 10)), np.arange(600) % 3
    y = centres[truth] + random.normal(size=(600, 10))
    model = dp.presets.dirichlet_mixture(y)
    fit = dp.infer(0, model, y, num_draws=20, method="variational")
    assert adjusted_rand_score(truth, fit.partition()) == 1
    within = fit.values["scale"][0, 0] * model.units.scale**2
    assert np.median(within) == pytest.approx(1, abs=0.3)


def test_the_least_rate_follows_the_grid_and_not_a_lone_spike(random):
    whole = np.round(random.normal(0, 3, 400))
    assert tie_rate(whole, 30) > 1
    assert tie_rate(random.normal(size=400), 30) == 0
    assert tie_rate(np.append(np.zeros(200), random.uniform(100, 101, 200)), 30) < 1e-3
    assert tie_rate(np.append(whole, random.normal(0, 1e5, 400)), 30) < tie_rate(whole, 30) * 1.01
    round_outliers = [500, 500, 1000, 1000, 1500, 2000, 2500]
    assert tie_rate(np.append(random.normal(size=400), round_outliers), 30) < 1e-3


def test_a_column_that_sums_others_is_noticed(random):
    parts = random.normal(size=(50, 2))
    table = np.column_stack([parts, parts.sum(1), random.normal(size=50)])
    assert is_determined(table).tolist() == [False, False, True, False]
    mostly_zero = random.normal(size=(4000, 2)) * (random.random((4000, 2)) < 0.1)
    assert not is_determined(mostly_zero).any()


def tables(random, name):
    """y and x, and the true mean and noise, for 380 rows of 8 covariates."""
    x, slopes = random.normal(size=(380, 8)), random.normal(size=8)
    x = np.exp(2 * x) if name == "skewed" else x
    mean, noise = x @ slopes * (name != "unrelated"), 0.03 if name == "precise" else 1.0
    return random.normal(mean, noise), x


OTHERS = "kernel_sticks", "probit_sticks", "order_based", "single_p", "linked_base"


@pytest.mark.parametrize("name", ["precise", "unrelated", "skewed"])
@pytest.mark.parametrize("preset", ["local", *(pytest.param(each, marks=long) for each in OTHERS)])
def test_regression_does_not_lose_to_a_straight_line(preset, name, random):
    (y, x), count = tables(random, name), 80
    model = getattr(dp.presets, preset)(y[:count], x[:count])
    fit = dp.infer(0, model, y[:count], x[:count], 4, 300, 200)
    design = np.column_stack([np.ones(len(y)), x])
    coefficients, (squares,), *_ = np.linalg.lstsq(design[:count], y[:count])
    leverages = np.sum(design @ np.linalg.inv(design[:count].T @ design[:count]) * design, axis=1)
    spreads = np.sqrt(squares / (count - 9) * (1 + leverages))
    gains = (fit.log_prob(y, x) - stats.t.logpdf(y, count - 9, design @ coefficients, spreads))[
        count:
    ]
    assert gains.mean() + 2 * stats.sem(gains) > -0.05
