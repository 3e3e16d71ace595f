import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dpjax as dp
from dpjax import distributions, stopping
from tests.sequential import plain

KEY = jax.random.key(0)
BASE = distributions.Uniform(-100.0, 100.0)
GRID = np.linspace(-3, 4, 141)


def tracker(forgetting=0.7, rule=None, max_samples=None, **options):
    return dp.Tracker(
        dp.Learner(dp.DirichletProcess(BASE, 5.0), rule, max_samples), forgetting, **options
    )


def drifting(*shape):
    return np.random.default_rng(0).normal(np.linspace(0, 1, shape[0]), 0.55, shape[::-1]).T


def follow(batches, lengths, factors, alternative_weight=5.0, threshold=1e-300):
    """The plain algorithm's stopping number, mean, weight and CDF in each interval."""
    reference, rows = plain.Algorithm(5.0, threshold), []
    for batch, length, factor in zip(batches, lengths, factors, strict=True):
        count = reference.run(batch[:length])
        rows.append((count, reference.mean(), reference.total, reference.cdf(GRID)))
        reference.forget(factor, alternative_weight)
    return [np.array(column) for column in zip(*rows, strict=True)]


def test_algorithm_two_equals_plain_python(float64):
    batches = drifting(12, 1000)
    batches[4:8] = batches[4:8].round(2)
    lengths = np.array([20, 1000, 0, 1000, 1000, 3, 1000, 1000, 1000, 1000, 1000, 1000])
    factors = np.array([0.7, 0.1, 0.7, 0.7, 0.0, 1.0, 0.9, 0.5, 0.7, 0.7, 0.3, 0.7])
    for weight in 5.0, 0.5:
        alternative = dp.DirichletProcess(BASE, weight)
        path = tracker(factors, stopping.PredictiveKL(), alternative=alternative).track_from(
            batches, lengths
        )
        counts, means, totals, cdfs = follow(batches, lengths, factors, weight, 0.01)
        np.testing.assert_array_equal(path.num_samples, counts)
        np.testing.assert_allclose(path.mean, means)
        np.testing.assert_allclose(path.concentration, totals)
        np.testing.assert_allclose(
            path.posterior.cdf(GRID), cdfs[-1], atol=path.cdf_error[-1] + 1e-12
        )


def test_the_count_toward_min_samples_carries_over():
    path = tracker(1.0, stopping.PredictiveKL(0.5), 8).track_from(np.ones((6, 8)))
    np.testing.assert_array_equal(path.num_samples, [8, 8, 8, 6, 2, 2])


@pytest.mark.parametrize("factor", [0.3, 0.95, 1.0])
def test_merging_keeps_moments_and_bounds_the_cdf_error(precision, factor):
    batches = drifting(40, 100).astype(precision)
    small = tracker(factor, capacity=64)
    path = jax.jit(lambda small: small.track_from(batches, record=lambda p: p.cdf(GRID)))(small)
    _, means, totals, cdfs = follow(batches, [100] * 40, [factor] * 40)
    np.testing.assert_allclose(path.mean, means, atol=1e-5)
    np.testing.assert_allclose(path.posterior.weights.sum() + 5, totals[-1], rtol=1e-5)
    errors = np.abs(path.recorded - cdfs).max(1)
    assert np.all(errors <= path.cdf_error + 1e-5)
    assert errors[0] > 0
    assert path.cdf_error[0] < 2 / 64
    assert path.posterior.atoms.shape == (64,)
    if factor < 1:
        assert path.cdf_error.max() < 2 / 64 / (1 - factor)


def test_merging_counts_loses_nothing_and_tracked_functions_stay_exact():
    batches = np.random.default_rng(0).integers(0, 4, (40, 100))
    prior = dp.DirichletProcess(BASE, 0.0, tracked=lambda x: x**3)
    path = dp.Tracker(dp.Learner(prior), 1.0, capacity=64).track_from(batches)
    assert path.cdf_error.max() == 0
    np.testing.assert_allclose(path.posterior.cdf(1.0), np.mean(batches <= 1), rtol=1e-6)
    np.testing.assert_allclose(path.posterior.expectation(), np.mean(batches**3), rtol=1e-6)


def test_merging_vectors_bounds_every_coordinate():
    batches = np.stack([drifting(3, 500).round(), drifting(3, 500) ** 2], axis=-1)
    prior = dp.DirichletProcess(distributions.Normal(np.zeros(2), 1.0), 0.0)
    path = dp.Tracker(dp.Learner(prior), 1.0, capacity=256).track_from(batches)
    for axis in 0, 1:
        exact = np.mean(batches[..., axis].ravel() <= GRID[:, None], axis=1)
        error = np.abs(path.posterior.marginal(axis).cdf(GRID) - exact).max()
        assert error <= path.cdf_error[-1] + 1e-6 < 0.3


def test_weight_tends_to_its_limit_in_fixed_memory():
    path = tracker(0.9, capacity=64).track(KEY, distributions.Normal(), 3)
    assert np.all(path.num_samples == 4096)
    long = tracker(0.9, capacity=64).track_from(drifting(20_000, 5))
    np.testing.assert_allclose(long.concentration[-1], 5 + 5 / (1 - 0.9), rtol=1e-5)
    assert long.posterior.atoms.shape == path.posterior.atoms.shape


def test_alternatives_may_shift_among_fixed_bases():
    shares = np.linspace(0, 1, 4)
    alternatives = (
        dp.DirichletProcess(distributions.Normal(-2.0, 1.0), 3 * shares),
        dp.DirichletProcess(distributions.Gamma(6.0), 3 * (1 - shares)),
    )
    path = tracker(0.5, alternative=alternatives).track_from(np.zeros((4, 2)), np.zeros(4, int))
    total, weighted = 5.0, 0.0
    for interval, share in enumerate(shares):
        np.testing.assert_allclose(path.mean[interval], weighted / total, atol=1e-6)
        total, weighted = total / 2 + 1.5, weighted / 2 + 1.5 * (-2 * share + 6 * (1 - share))


def test_flattening_still_scores_after_the_prior_weight_underflows():
    batches = drifting(60, 64).astype(np.float32)
    flat = tracker(0.1, stopping.PredictiveKL(), alternative=dp.DirichletProcess(BASE, 0.0))
    path = flat.track_from(batches)
    reference = plain.Algorithm(5.0)
    for batch in batches:
        reference.run(batch)
        reference.forget(0.1, 0.0)
    assert path.posterior.measure.total == 0
    np.testing.assert_allclose(np.log(path.statistic[-1]), reference.fits[-1], rtol=1e-3)


@pytest.mark.long
def test_every_way_in_gives_the_same_path():
    means = jnp.linspace(0, 1, 6)
    ours = tracker(0.7, stopping.PredictiveKL(0.03), 512)
    path = ours.track(KEY, distributions.Normal(means, 0.55))
    function = ours.track(KEY, lambda t: distributions.Normal(means[t], 0.55), num_intervals=6)
    np.testing.assert_array_equal(function.num_samples, path.num_samples)

    batches = np.split(np.asarray(path.posterior.atoms), np.cumsum(path.num_samples))[:-1]
    streams = [iter([*batch, "unread"]) for batch in batches]
    online = ours.track_online(streams, record=lambda posterior: posterior.concentration)
    assert all(next(stream) == "unread" for stream in streams)
    np.testing.assert_allclose(online.recorded, path.concentration, rtol=1e-6)

    padded = np.array([np.pad(batch, (0, 512 - len(batch))) for batch in batches])
    first = ours.track_from(padded[:3])
    second = ours.track_from(padded[3:], state=first.state)
    np.testing.assert_allclose(np.append(first.mean, second.mean), path.mean, atol=1e-6)
    np.testing.assert_allclose(online.mean, path.mean, atol=1e-6)
    with pytest.raises(ValueError, match="same arguments"):
        tracker(capacity=8).track_from(padded, state=first.state)


@pytest.mark.long
def test_the_mean_is_differentiable_in_the_factor_through_merges(float64):
    batches = drifting(40, 100)

    @jax.jit
    def last(factor):
        path = tracker(factor, stopping.PredictiveKL(1e-9), capacity=64).track_from(batches)
        return path.mean[-1] + path.posterior.cdf(0.8)

    slope = (last(0.8 + 1e-9) - last(0.8 - 1e-9)) / 2e-9
    np.testing.assert_allclose(jax.grad(last)(0.8), slope, rtol=1e-4)


@pytest.mark.long
def test_failures_are_flagged_one_replication_at_a_time():
    def run(factor, batches):
        return tracker(factor, stopping.PredictiveKL(), max_vertices=128, capacity=64).track_from(
            batches
        )

    batches = np.tile(drifting(6, 64), (5, 1, 1))
    batches[3, 2, 10] = np.nan
    paths = jax.jit(jax.vmap(run))(jnp.array([0.5, 1.5, 1.0, 0.5, 0.5]), batches)
    flags = dp.Status.INVALID_SETTING, dp.Status.VERTICES_FULL, dp.Status.NONFINITE_SAMPLE
    np.testing.assert_array_equal(paths.status, [0, *flags, 0])
    np.testing.assert_array_equal(paths.num_samples[3], [64, 64, 10, 64, 64, 64])
    np.testing.assert_allclose(paths.mean[0], run(0.5, batches[0]).mean, atol=1e-6)
    assert np.isfinite(paths.mean).all()


def test_bad_arguments_raise_when_they_can():
    for factor in -0.1, 1.1, np.nan:
        with pytest.raises(ValueError, match="between 0 and 1"):
            tracker(factor)
    with pytest.raises(ValueError, match="2 entries for 3 intervals"):
        tracker([0.5, 0.5]).track_from(np.zeros((3, 2)))
    with pytest.raises(ValueError, match=r"shape \[intervals, samples\]"):
        tracker().track_from(np.zeros(3))
    with pytest.raises(ValueError, match="leading axes"):
        tracker().track(KEY, distributions.Normal(np.zeros(3), 1.0), 4)
    with pytest.raises(ValueError, match="num_intervals must be"):
        tracker().track(KEY, lambda t: BASE)
    heavy = dp.Tracker(dp.Learner(dp.DirichletProcess(distributions.Cauchy(), 1.0)), 0.5)
    path = heavy.track_from(np.zeros((3, 2)))
    with pytest.raises(ValueError, match="has no mean"):
        _ = path.mean
