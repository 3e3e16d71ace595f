"""The paper's studies against the figures of an independent float64 implementation.

A figure matches within four standard errors of the difference, plus half its last printed digit.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dpjax as dp
from dpjax import distributions, stopping
from dpjax.studies import paper

NUM_RUNS = 512
STOPPING_REFERENCE_RUNS = 500
TRACKING_REFERENCE_RUNS = 60
# The side figures come without a count of runs, so they get that of the smaller study.
UNSTATED_RUNS = 60


def assert_mean(values, figure, reference_runs, digit):
    values = np.asarray(values, float)
    error = values.std(ddof=1) * np.sqrt(1 / len(values) + 1 / reference_runs)
    assert values.mean() == pytest.approx(figure, abs=4 * error + digit / 2)


def assert_spread(values, figure, reference_runs, digit):
    values = np.asarray(values, float)
    spread = values.std(ddof=1)
    kurtosis = max(np.mean((values - values.mean()) ** 4) / values.var() ** 2, 3)
    error = spread * np.sqrt((kurtosis - 1) / 4 * (1 / len(values) + 1 / reference_runs))
    assert spread == pytest.approx(figure, abs=4 * error + digit / 2)


def drawn(source, shape=(NUM_RUNS, paper.MAX_SAMPLES)):
    return np.asarray(source.sample(jax.random.key(0), shape))


@jax.jit
def _runs(learner, batches):
    return jax.lax.map(learner.learn_from, batches, batch_size=32)


def stopping_numbers(batches, prior=None, threshold=paper.THRESHOLD, min_samples=30):
    """Algorithm 1's N for each row. The parameters are arguments, so the cases compile once."""
    rule = stopping.PredictiveKL(threshold, min_samples)
    runs = _runs(dp.Learner(prior or paper.prior(3.0), rule), batches)
    dp.check(runs)
    assert runs.stopped.all()
    return np.asarray(runs.num_samples)


def test_stopping_study(precision):
    stops = dp.replicate(paper.stopping_trial, jax.random.key(0), NUM_RUNS)
    dp.check(stops)
    first = stops["Algorithm 1"]
    assert first.mean.dtype == precision
    assert_mean(first.num_samples, 1114, STOPPING_REFERENCE_RUNS, 1)
    assert_spread(first.num_samples, 9.5, STOPPING_REFERENCE_RUNS, 0.1)
    assert_mean(first.mean, 19.946, STOPPING_REFERENCE_RUNS, 0.001)
    assert_spread(first.mean, 0.028, STOPPING_REFERENCE_RUNS, 0.001)
    np.testing.assert_array_equal(stops["reverse KL"].num_samples, 98)
    np.testing.assert_array_equal(stops["maximum entropy"].num_samples, 3)


@pytest.mark.parametrize(("threshold", "figure"), [(0.1, 64), (0.03, 312)])
@pytest.mark.long
def test_looser_thresholds(precision, threshold, figure):
    numbers = stopping_numbers(drawn(paper.stopping_source()), threshold=threshold)
    assert_mean(numbers, figure, UNSTATED_RUNS, 1)


@pytest.mark.long
@pytest.mark.parametrize(("threshold", "figure"), [(0.003, 4250), (0.001, 14080)])
def test_tighter_thresholds(float64, threshold, figure):
    numbers = stopping_numbers(drawn(paper.stopping_source(), (64, 16384)), threshold=threshold)
    assert_mean(numbers, figure, UNSTATED_RUNS, 10)


@pytest.mark.long
@pytest.mark.parametrize(("threshold", "figure"), [(0.003, 4250), (0.001, 14080)])
def test_long_float32_runs_stop_sooner_only_because_their_samples_tie(threshold, figure):
    with jax.enable_x64(False):
        batches = drawn(paper.stopping_source(), (64, 16384))
        single = stopping_numbers(batches, threshold=threshold)
    with jax.enable_x64(True):
        double = stopping_numbers(batches.astype(float), threshold=threshold)
    # Rounding can move a crossing to the next sample.
    np.testing.assert_allclose(single, double, rtol=0, atol=1)
    assert double.mean() < figure - 4 * double.std() / np.sqrt(len(double))


def test_a_support_35_wide(precision):
    narrow = dp.DirichletProcess(distributions.Uniform(2.5, 37.5), 3.0)
    assert_mean(stopping_numbers(drawn(paper.stopping_source()), narrow), 814, UNSTATED_RUNS, 1)


@pytest.mark.parametrize(("concentration", "share"), [(5.0, 0.17), (20.0, 0.80)])
def test_the_printed_rule_stops_early_and_min_samples_cures_it(precision, concentration, share):
    batches = drawn(distributions.Normal(0.0, paper.NOISE_VARIANCE**0.5))
    prior = paper.prior(concentration)
    printed = stopping_numbers(batches, prior, min_samples=2)
    assert_mean(printed < 10, share, STOPPING_REFERENCE_RUNS, 0.01)
    guarded = stopping_numbers(batches, prior)
    assert guarded.min() > 30
    np.testing.assert_array_equal(guarded[printed >= 30], printed[printed >= 30])


def test_rounded_samples_stop_sooner(precision):
    assert_mean(stopping_numbers(drawn(paper.stopping_source()).round(2)), 228, UNSTATED_RUNS, 1)


def test_counts_stop_at_min_samples(precision):
    counts = np.random.default_rng(0).poisson(4, (NUM_RUNS, paper.MAX_SAMPLES))
    np.testing.assert_array_equal(stopping_numbers(counts.astype(precision)), 30)


def test_float32_runs_hold_ties_and_cells_that_a_cdf_cannot_resolve():
    with jax.enable_x64(False):
        batches = drawn(paper.stopping_source())
        numbers = stopping_numbers(batches)
    used = [np.sort(row[:count]) for row, count in zip(batches, numbers, strict=True)]
    tied = [(np.diff(row) == 0).any() for row in used]
    unresolved = [(np.diff((row + 100) / 200) == 0).any() for row in used]
    assert_mean(tied, 0.38, STOPPING_REFERENCE_RUNS, 0.01)
    assert_mean(unresolved, 0.96, STOPPING_REFERENCE_RUNS, 0.01)


def test_the_drift_is_stationary_and_slow(precision):
    keys = jax.random.split(jax.random.key(0), 4096)
    means = np.asarray(jax.vmap(paper.drifting_means)(keys))
    # The paper's signal-to-noise ratio is 3.7 dB.
    for interval in (0, -1):
        assert_mean(means[:, interval] ** 2 / paper.NOISE_VARIANCE, 10**0.37, np.inf, 0.05)
    assert_mean(np.mean(np.diff(means) ** 2, axis=1), 1.4e-4, np.inf, 0)


@jax.jit
def _tracked(keys, persistence):
    return jax.vmap(functools.partial(paper.tracking_trial, persistence=persistence))(keys)


def tracking_runs(count, persistence=paper.PERSISTENCE):
    keys = jax.random.split(jax.random.key(0), (count // 8, 8))
    parts = [_tracked(part, persistence) for part in keys]
    runs = jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)
    dp.check(runs)
    assert runs.num_samples.max() < paper.MAX_SAMPLES
    return runs


@pytest.mark.parametrize("count", [16, pytest.param(128, marks=pytest.mark.long)])
def test_tracking_study(precision, count):
    runs = tracking_runs(count)
    assert runs.mean.dtype == precision
    errors, naive = runs.decibels(runs.mean), runs.decibels(runs.sample_mean)
    numbers = np.asarray(runs.num_samples).mean(-1)
    for index, (error, spread, number) in enumerate([(-34.9, 0.7, 823), (-33.5, 1.0, 206)]):
        assert_mean(errors[:, index], error, TRACKING_REFERENCE_RUNS, 0.1)
        assert_spread(errors[:, index], spread, TRACKING_REFERENCE_RUNS, 0.1)
        assert_mean(numbers[:, index], number, TRACKING_REFERENCE_RUNS, 1)
    assert_mean(naive[:, 1], -27.8, TRACKING_REFERENCE_RUNS, 0.1)
    assert_mean(1 - numbers[:, 1] / numbers[:, 0], 0.75, TRACKING_REFERENCE_RUNS, 0.01)


def test_the_printed_sign_makes_the_mean_untrackable(precision):
    runs = tracking_runs(8, -paper.PERSISTENCE)
    truth, mean = np.asarray(runs.truth[:, 1]), np.asarray(runs.mean[:, 1])
    # Weights L ** k on a mean that alternates leave (1 - L) / (1 + L) of it. The error is the
    # rest, so it scales with the run's starting value and has no figure of its own.
    factor, settled = paper.FACTORS[1], slice(30, None)
    kept = np.sum((mean * truth)[:, settled], axis=1) / np.sum(truth[:, settled] ** 2, axis=1)
    # 0.01 allows for the prior's share of the weight and for N varying between intervals.
    assert_mean(kept, (1 - factor) / (1 + factor), np.inf, 0.01)
    assert np.median(runs.decibels(runs.mean)[:, 1]) > -23
