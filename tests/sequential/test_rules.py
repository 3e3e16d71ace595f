"""Each rule against its definition, and its blocks against its single steps."""

import jax
import numpy as np
import pytest
from scipy import stats

import dpjax as dp
from dpjax import distributions, stopping
from dpjax.sequential.stopping import divergences
from tests.sequential import plain

VALUES = (20 + 0.577 * np.random.default_rng(3).standard_t(3, 600)).round(3)
EDGES = np.array([19.0, 20.0, 20.5, 300.0])
CELLS = stopping.FixedCells(EDGES)
TINY = 1e-12


def prior(concentration=3.0):
    return dp.DirichletProcess(distributions.Uniform(-100.0, 100.0), concentration)


def trace(rule, concentration=3.0):
    return dp.Learner(prior(concentration), rule).learn_from(VALUES, trace=True).trace


def cell_counts(count):
    bounds = np.concatenate([[-np.inf], EDGES, [np.inf]])
    base = [3 * plain.uniform_mass(*bounds[i : i + 2]) for i in range(5)]
    return base + np.histogram(VALUES[:count], bounds)[0]


@pytest.mark.parametrize(
    ("rule", "step"),
    [
        (stopping.DirichletKL, plain.dirichlet_step),
        (stopping.PredictiveKL, plain.predictive_step),
        (stopping.ReverseKL, plain.reverse_step),
    ],
)
def test_fixed_cells(float64, rule, step):
    cells = np.digitize(VALUES, EDGES)
    expected = [step(cell_counts(n)[cells[n]], n + 4) for n in range(len(VALUES))]
    np.testing.assert_allclose(trace(rule(TINY, partition=CELLS)).realized, expected, rtol=1e-8)


def test_refining_partition(float64):
    expected = []
    for n, value in enumerate(VALUES, 1):
        vertices = VALUES[[k * k - 1 for k in range(1, 30) if k * k <= n]]
        low = vertices[vertices <= value].max(initial=-np.inf)
        high = vertices[vertices > value].min(initial=np.inf)
        held = np.sum((VALUES[: n - 1] >= low) & (VALUES[: n - 1] < high))
        expected.append(plain.dirichlet_step(3 * plain.uniform_mass(low, high) + held, n + 3))
    np.testing.assert_allclose(trace(stopping.DirichletKL(TINY)).realized, expected, rtol=1e-8)


def test_look_ahead(float64):
    counts = np.array([cell_counts(n + 1) for n in range(len(VALUES))])
    actual = trace(stopping.LookAhead(TINY, partition=CELLS, horizon=3)).statistic
    np.testing.assert_allclose(actual, divergences.look_ahead_risk(counts, 3))


def running_moments(concentration):
    totals = concentration + np.arange(len(VALUES) + 1)
    with np.errstate(invalid="ignore"):
        means = np.cumsum([0, *VALUES]) / totals
        return totals, means, np.cumsum([concentration * 1e4 / 3, *VALUES**2]) / totals - means**2


def test_maximum_entropy(float64):
    _, means, variances = running_moments(3.0)
    ratios = variances[1:] / variances[:-1]
    expected = (ratios - 1 - np.log(ratios) + np.diff(means) ** 2 / variances[:-1]) / 2
    np.testing.assert_allclose(trace(stopping.MaxEntropy(TINY)).statistic, expected, rtol=1e-6)


@pytest.mark.parametrize("threshold", [0.1, 0.01, 0.002])
def test_reverse_rule_has_a_closed_form(threshold):
    run = dp.Learner(prior(), stopping.ReverseKL(threshold)).learn_from(VALUES)
    assert run.num_samples == np.ceil(1 / -np.expm1(-threshold) - 3)


def test_realized_and_adaptive_smoothers(float64):
    reference = plain.Algorithm(threshold=TINY)
    reference.run(VALUES)
    logs, numbers = np.log(reference.divergences), np.arange(1, len(VALUES) + 1)

    def stops_at(rule):
        return dp.Learner(prior(), rule).learn_from(VALUES).num_samples

    first = numbers[logs < np.log(0.002)][0]
    assert stops_at(stopping.PredictiveKL(0.002, smoother=stopping.Realized())) == first

    def adaptive_is_met(n):
        fitted = reference.fits[n - 1] / np.log(n) * np.log(numbers[:n])
        return reference.fits[n - 1] < np.log(np.sqrt(np.mean((logs[:n] - fitted) ** 2)))

    for least in 2, 30:
        expected = next(n for n in range(least, len(VALUES)) if adaptive_is_met(n))
        assert stops_at(stopping.PredictiveKL(1, least, smoother=stopping.Adaptive())) == expected


@pytest.mark.parametrize("concentration", [0.0, 3.0])
def test_mean_precision(float64, concentration):
    totals, _, variances = running_moments(concentration)
    expected = stats.norm.ppf(0.95) * np.sqrt(np.maximum(variances, 0) / (totals + 1))[1:]
    actual = trace(stopping.MeanPrecision(TINY, level=0.9), concentration).statistic
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    tolerance = expected[400] * 1.0001
    run = dp.Learner(prior(concentration), stopping.MeanPrecision(tolerance, level=0.9))
    # A clear skew lengthens one arm of the interval by Hall's term, and so delays the stop.
    counts = np.arange(30, len(VALUES) + 1)
    skews = np.array([abs(stats.skew(VALUES[:n])) for n in counts]) / np.sqrt(counts)
    score = stats.norm.ppf(0.95)
    longer = np.where(skews * counts > 2 * np.sqrt(6), skews * (2 * score**2 + 1) / 12 / score, 0)
    first = counts[np.argmax(expected[29:] * (1 + longer) <= tolerance)]
    assert run.learn_from(VALUES).num_samples == first


def test_quantile_precision(float64):
    widths = np.asarray(trace(stopping.QuantilePrecision([0.5, 0.8], TINY), 0.0).statistic)
    checked = np.flatnonzero(np.isfinite(widths)) + 1
    assert list(checked[:127]) == list(range(1, 128))
    assert checked[-1] == 600
    assert np.all(checked[128:] / checked[127:-1] <= 1 + 1 / 64)
    for n in checked[10::20]:
        ranks, ordered, expected = np.arange(1, n), np.sort(VALUES[:n]), 0
        for probability in 0.5, 0.8:
            at_or_below = np.append(stats.beta(ranks, n - ranks).sf(probability), 1)
            for tail in 0.025, 0.0005:
                low, high = ordered[np.searchsorted(at_or_below, [tail, 1 - tail])]
                scaled = (high - low) * stats.norm.isf(0.025) / stats.norm.isf(tail)
                expected = max(expected, scaled / 2)
        np.testing.assert_allclose(widths[n - 1], expected, atol=1e-12)

    extreme = dp.Learner(prior(0.0), stopping.QuantilePrecision([0.5, 0.95], 1e3))
    assert extreme.learn_from(VALUES, trace=True).num_samples == 400


@pytest.mark.parametrize(
    "rule",
    [
        stopping.DirichletKL(0.03),
        stopping.ReverseKL(0.004, 100, partition=stopping.DataVertices()),
        stopping.PredictiveKL(1e-5, partition=CELLS),
        stopping.LookAhead(0.05, partition=CELLS),
        stopping.MaxEntropy(3e-6),
        stopping.MeanPrecision(0.7),
        stopping.QuantilePrecision(0.5, 0.1),
    ],
    ids=lambda rule: type(rule).__name__,
)
def test_blocks_equal_single_steps_across_forgetting(float64, rule):
    tracker = dp.Tracker(dp.Learner(prior(), rule, 300), 0.6, capacity=1024, max_vertices=512)
    batches = VALUES.reshape(2, 300)

    def interval(state, batch):
        state, steps = jax.lax.scan(tracker.observe, state, batch)
        state, summary = tracker.forget(state)
        return state, (summary.num_samples, steps.statistic)

    _, (counts, statistics) = jax.jit(lambda: jax.lax.scan(interval, tracker.init(), batches))()
    path = tracker.track_from(batches, trace=True)
    assert path.stopped.any()
    np.testing.assert_array_equal(path.num_samples, counts)
    np.testing.assert_allclose(path.trace.statistic, statistics, rtol=1e-7)


def test_rules_refuse_what_they_cannot_do():
    heavy = dp.DirichletProcess(distributions.Cauchy(), 1.0)
    for build, message in [
        (lambda: stopping.LookAhead(), "needs partition=stopping.FixedCells"),
        (lambda: stopping.FixedCells([2, 1]), "rise strictly"),
        (lambda: stopping.Refining(1.0), "strictly between 0 and 1"),
        (lambda: stopping.PredictiveKL(smoother="realized"), "smoother must be"),
        (lambda: stopping.MeanPrecision(0), "tolerance must be"),
        (lambda: stopping.QuantilePrecision(50, 0.1), "probability must lie"),
        (lambda: dp.Learner(heavy, stopping.MeanPrecision(0.1)), "finite variance"),
        (lambda: dp.Learner(heavy, stopping.PredictiveKL), "the rule must be one from"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            build()
