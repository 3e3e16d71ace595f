"""Both approximations against quadrature, plain formulas and the Gibbs sampler."""

import itertools
import math
import warnings

import jax
import numpy as np
import pytest
from scipy import integrate, special, stats

import dpjax as dp
from dpjax import components, weights
from dpjax.families.segmentation import variational
from dpjax.families.segmentation.categories import grouped, log_stick_evidence
from dpjax.families.segmentation.propagation import propagate
from dpjax.families.segmentation.scoring import Scorer
from dpjax.inference import ExpectationPropagation, LayerVariational

KEY, long = jax.random.key(0), pytest.mark.long
ATOMS = components.Normal(0.0, 0.1, 2.0, 1.0)
X, Y = np.array([0.0, 0.5, 1.0, 1.5]), np.array([-3.0, -2.5, 3.0, 2.0])
SMALL = dp.Segmentation(weights.PitmanYor(1.0, 0.3), ATOMS, 1.0, 0.3, rank=1)


def by_quadrature(design, signs, taken, passed):
    """The probability of a layer's signs, for a design of rank 1."""
    grid = np.linspace(-9, 9, 361)
    b, e = grid[:, None], grid
    tilt = (
        special.ndtr(b) ** (taken - 1)
        * special.ndtr(-b) ** (passed - 1)
        / special.beta(taken, passed)
    )
    terms = (
        special.ndtr(o * (b * d[0] + e * d[1])) for o, d in zip(signs, design.T, strict=True) if o
    )
    return np.sum(tilt * stats.norm.pdf(b) * stats.norm.pdf(e) * math.prod(terms)) * 0.05**2


def log_marginal(y):
    shape = (np.eye(len(y)) + 10) / 2
    return stats.multivariate_t(np.zeros(len(y)), shape, 4).logpdf(y) if len(y) else 0.0


def log_joint(design, labels, num_thresholds):
    layers = [(labels == k) * 2 - (labels >= k) for k in range(num_thresholds)]
    prior = sum(
        np.log(by_quadrature(design, o, 0.7, 1 + 0.3 * (k + 1))) for k, o in enumerate(layers)
    )
    return prior + sum(log_marginal(Y[labels == k]) for k in set(labels))


def evidence(design, signs, taken, passed):
    sites = np.zeros((2, len(signs) + 1))
    return np.exp(
        jax.jit(propagate)(design, np.array(signs), sites, taken, passed, 1e-7).log_evidence
    )


def test_propagation_has_the_known_value_and_is_exact_for_one_site():
    design = np.array([[2**0.5] * 2, [-1.0] * 2])
    assert by_quadrature(design, [1, 1], 1.0, 1.0) == pytest.approx(0.38497, abs=1e-5)
    assert evidence(design, [1, 1], 1.0, 1.0) == pytest.approx(0.38101, abs=2e-5)
    assert evidence(design, [1, 0], 1.0, 1.0) == pytest.approx(0.5, abs=1e-5)
    assert evidence(design, [0, 0], 0.5, 1e3) == pytest.approx(1, abs=1e-3)


def test_the_search_finds_the_likeliest_layering_and_nearly_its_probability():
    data = SMALL._read(Y, X)
    design, scorer = np.asarray(data.design[0], float), Scorer(SMALL, data, 0, 1e-4)
    found = {}
    for labels in map(np.array, itertools.product(range(3), repeat=4)):
        if len(set(labels)) == labels.max() + 1:
            found[*labels] = exact = log_joint(design, labels, labels.max() + 1)
            # Each layer's evidence is out by a few percent, as in the known value.
            assert scorer.scored(labels, range(3)).score == pytest.approx(exact, abs=0.15)
    fit = dp.infer(KEY, SMALL, Y, X, method=ExpectationPropagation(LayerVariational(3)))
    assert found[*fit.partition().tolist()] > max(found.values()) - 0.15
    assert fit.score == pytest.approx(max(found.values()), abs=0.15)


def plain_bound(factors, design):
    """From the definition, with a dense covariance and fields in their own units."""
    sticks, offsets, log_variances, log_spreads = (
        np.asarray(each[0], float) for each in factors[:4]
    )
    noise, loadings = 1 / design[0], -design[1:] / design[0]
    covariance = loadings.T @ loadings + np.diag(noise**2)
    means, variances = sticks[:, 1:] @ loadings - offsets * noise, np.exp(log_variances) * noise**2
    takes = special.ndtr(
        (sticks[:, :1] - means) / np.sqrt(variances + np.exp(log_spreads)[:, None])
    )
    shares = np.vstack([takes, np.ones(4)]) * np.vstack([np.ones(4), np.cumprod(1 - takes, 0)])
    total = 0.0
    for k, (mean, variance) in enumerate(zip(means, variances, strict=True)):
        trace = np.trace(np.linalg.solve(covariance, np.diag(variance) + np.outer(mean, mean)))
        total -= (trace - 4 + np.linalg.slogdet(covariance)[1] - np.log(variance).sum()) / 2
        q, grid = stats.norm(sticks[k, 0], np.exp(log_spreads[k] / 2)), np.linspace(-8, 8, 4001)
        log_prior = stats.beta.logpdf(
            special.ndtr(grid), 0.7, 1 + 0.3 * (k + 1)
        ) + stats.norm.logpdf(grid)
        total -= integrate.trapezoid(q.pdf(grid) * (q.logpdf(grid) - log_prior), grid)
    for share in shares:
        size, weight = share.sum(), 0.1 + share.sum()
        rate = 1 + (share @ Y**2 - (share @ Y) ** 2 / weight) / 2
        total += special.gammaln(2 + size / 2) - (2 + size / 2) * np.log(rate)
        total += (np.log(0.1 / weight) - size * np.log(2 * np.pi)) / 2
    return total


def test_the_bound_rises_to_its_plain_value_below_the_evidence():
    method, data = LayerVariational(3, learning_rate=0.01), SMALL._read(Y, X)
    state, bounds = jax.lax.scan(
        lambda s, _: method.step(s, SMALL, data), method.init(KEY, SMALL, data), length=2000
    )
    design = np.asarray(data.design[0], float)
    assert bounds[-1] > bounds[0] + 1
    assert variational.bounds(state, SMALL, data)[0] == pytest.approx(
        plain_bound(state.factors, design), abs=0.01
    )
    each = [
        log_joint(design, np.array(labels), 2) for labels in itertools.product(range(3), repeat=4)
    ]
    assert bounds.max() < special.logsumexp(each)


def test_stick_evidence_sums_to_the_partitions_probability():
    urn, counts = weights.Dirichlet(1.0), 2 * np.eye(30)
    total = np.exp(jax.jit(jax.vmap(log_stick_evidence, (None, 0)))(urn, counts)).sum()
    assert total == pytest.approx(0.5, abs=1e-5)


def test_grouping_finds_the_likeliest_categories():
    shared, parts = (
        SMALL.replace(categories=weights.PitmanYor(1.0, 0.3)),
        np.array([[0.0, 1], [9, 10], [0, 0], [1, 0.5], [9, 9.5]]),
    )
    statistics = np.asarray(jax.vmap(jax.vmap(lambda y: ATOMS.row_statistics(y, None)))(parts)).sum(
        1
    )
    assert jax.jit(grouped)(shared, statistics, np.arange(5) != 2).tolist() == [0, 1, 2, 0, 1]


def stripes(seed, means):
    """Noisy stripes, in which a point by itself would often be misjudged."""
    x = np.linspace(0, 1, 60)
    truth = np.minimum(x * len(means), len(means) - 1).astype(int)
    return np.random.default_rng(seed).normal(np.array(means)[truth]), x, truth


def agreement(labels, together):
    labels = np.asarray(labels)
    return np.mean(np.abs((labels == labels[:, None]) - together) < 0.5)


@long
def test_both_approximations_agree_with_the_gibbs_sampler():
    (y, x, truth), atoms = stripes(0, [-3.0, 0.0, 3.0]), components.Normal(0.0, 0.1, 20.0, 20.0)
    sticks = weights.ProbitSticks(np.linspace(0, 1, 12), length_scale=0.3, nugget=0.01)
    with warnings.catch_warnings(action="ignore", category=dp.ConvergenceWarning):
        together = dp.infer(KEY, dp.Mixture(sticks, atoms), y, x).co_clustering()
    model = dp.Segmentation(weights.Dirichlet(1.0), atoms, 0.3, 0.01, rank=12)
    # Moving one point changes 2% of the pairs, and each of the two boundaries is in doubt by one.
    assert agreement(truth, together) > 0.93
    for method in "variational", "expectation_propagation":
        fit = dp.infer(KEY, model, y, x, method=method)
        assert agreement(fit.partition(), together) > 0.93
        assert np.abs(np.argmax(fit.uncertainty()) - np.array([19.5, 39.5])).min() < 3


@long
@pytest.mark.parametrize("method", ["variational", "expectation_propagation"])
def test_scenes_share_categories_and_masked_points_follow_their_neighbours(
    method, precision, tmp_path
):
    (y, x, _), (other, _, _) = stripes(0, [-8.0, 0.0]), stripes(1, [8.0, 0.0, -8.0])
    urn, atoms = weights.Dirichlet(1.0), components.Normal(0.0, 0.02, 20.0, 20.0)
    model, seen = dp.Segmentation(urn, atoms, 0.3, 0.01, urn, rank=12), np.arange(50) // 4 != 2
    scenes = [dp.Scene(x[:50]), dp.Scene(x)]
    fit = dp.infer(
        KEY,
        model,
        [np.where(seen, y[:50], np.nan), other],
        scenes,
        mask=[seen, None],
        method=method,
    )
    dp.save(tmp_path / "fit.npz", fit)
    fit = dp.load(tmp_path / "fit.npz")
    first, second = (np.asarray(fit.categories[j][fit.partition(j)]) for j in (0, 1))
    assert first.tolist() == [second[-1]] * 30 + [second[30]] * 20
    assert len(set(second)) == 3
    with pytest.raises(ValueError, match="which of the 2 scenes"):
        fit.partition()


@long
def test_whole_fits_run_under_vmap_and_flag_bad_data():
    fits = jax.jit(jax.vmap(lambda y: dp.infer(KEY, SMALL, y, X)))(np.array([Y, Y * np.nan]))
    assert fits.partition().shape == (2, 4)
    assert [bool(each & dp.Status.NONFINITE_SAMPLE.value) for each in fits.status] == [False, True]
    with pytest.raises(TypeError, match="runs on the host"):
        jax.jit(lambda y: dp.infer(KEY, SMALL, y, X, method="expectation_propagation"))(Y)


@pytest.mark.parametrize("options", [{"method": "blocked"}, {"num_draws": 5}])
def test_options_for_chains_are_refused(options):
    with pytest.raises(ValueError, match="Segmentation"):
        dp.infer(KEY, SMALL, Y, X, **options)
