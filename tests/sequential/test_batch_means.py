"""The fixed-memory summaries of a long run, against the whole run in NumPy."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal, stats

from dpjax.sequential.dependence import Stream
from dpjax.sequential.stopping.precision.batches import BatchMeans
from dpjax.sequential.stopping.precision.goal import student
from dpjax.sequential.stopping.precision.long_run import error_of, transient
from dpjax.sequential.stopping.precision.series import Series
from dpjax.sequential.storing import Thinned

RNG = np.random.default_rng(0)
VALUES = (1e4 + RNG.gamma(2.0, size=(40960, 2))).astype(np.float32)
LOGS = RNG.normal(size=40960).astype(np.float32) + np.linspace(0, 3, 40960, dtype=np.float32)


@jax.jit
def batched(values, count, logs=None):
    def add(batches, block):
        return batches.add(block[0], jnp.clip(count - batches.count, 0, 256), block[1]), None

    blocks = (
        values.reshape(-1, 256, values.shape[1]),
        None if logs is None else logs.reshape(-1, 256),
    )
    return jax.lax.scan(add, BatchMeans.empty(values.shape[1]), blocks)[0]


@pytest.mark.parametrize("logs", [None, LOGS], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    ("count", "length"), [(1, 1), (256, 1), (257, 2), (16384, 64), (40001, 256)]
)
def test_batches_hold_the_moments_of_equal_stretches(count, length, logs):
    found, values = batched(VALUES, count, logs), VALUES[:count].astype(float)
    weights = np.ones(count) if logs is None else np.exp(logs[:count] - logs[:count].max())
    for batch in 0, (count - 1) // length // 2, (count - 1) // length:
        own = slice(batch * length, (batch + 1) * length)
        mean = np.average(values[own], 0, weights[own])
        np.testing.assert_allclose(found.weights[batch], weights[own].sum(), 1e-4)
        np.testing.assert_allclose(found.means[batch], mean - np.asarray(found.origin), atol=1e-4)
        scatter = weights[own] @ (values[own] - mean) ** 2
        np.testing.assert_allclose(found.scatters[batch], scatter, 1e-3, 1e-6)
    np.testing.assert_allclose(found.weights.sum(), weights.sum(), 1e-4)


def test_tiny_weighted_shares_and_a_distant_start_keep_their_digits():
    events = (RNG.random((40960, 1)) < 0.3).astype(np.float32)
    logs = -20 * events[:, 0]
    expected = np.average(events.astype(float), 0, np.exp(logs.astype(float)))
    np.testing.assert_allclose(batched(events, 40960, logs).moments.centre.value, expected, 1e-3)
    events[0] = 1e7
    found = batched(events, 40960).without(1).moments.centre.value
    np.testing.assert_allclose(found, events[256:].mean(), 1e-4)


def test_the_long_run_variance_of_a_known_series():
    series = signal.lfilter([1], [1, -0.9], RNG.normal(size=(200, 40960, 1)), axis=1)
    errors = jax.vmap(lambda values: error_of(batched(values, 40960), True))(series)
    # Never less than the truth on average, and at most the third more that a floor of 1 can cost.
    assert 1 < np.mean(errors.standard_error**2) * 40960 / 100 < 1.33
    assert errors.mixed.all()


def test_only_a_real_transient_is_discarded():
    noise = RNG.normal(size=(200, 40960, 1))
    find = jax.jit(jax.vmap(lambda values: transient(batched(values, 40960))))
    assert np.mean(find(noise)[0] > 0) < 0.05
    # One busy period, ten times the batches' spread, is no transient.
    busy = 10 / 16 * (np.arange(40960) // 256 == 40)[:, None]
    assert np.mean(find(noise + busy)[0] > 40) < 0.05
    first, settled = find(noise + 3 * (np.arange(40960) < 10 * 256)[:, None])
    assert (np.median(first), first.min(), settled.all()) == (11, 11, True)
    assert not find(noise + np.linspace(0, 10, 40960)[:, None])[1].any()


@pytest.mark.parametrize("logs", [None, LOGS], ids=["plain", "weighted"])
def test_quantiles_by_bisection_are_those_by_sorting(logs):
    values, probabilities = np.round(VALUES[:, 0] - 1e4, 2), np.array([0.013, 0.4, 0.51, 0.9991])
    series = Series.of(values, logs, batched(VALUES, 30001, logs)).starting_at(500)
    found = series.quantiles(probabilities > 0.5, jnp.minimum(probabilities, 1 - probabilities))
    weights = None if logs is None else np.exp(logs[500:30001].astype(float))
    plain = np.quantile(values[500:30001], probabilities, method="inverted_cdf", weights=weights)
    np.testing.assert_array_equal(found, plain)


@pytest.mark.parametrize("count", [1, 63, 64, 127, 1000, 4033, 4096])
def test_thinning_keeps_a_sample_of_each_stride_and_exact_sums(count):
    kept = thinned(count)
    atoms, numbers = jax.device_get(kept.in_order(count))
    spacing = int(numbers[1])
    assert count <= 63 * spacing < max(2 * count, 64)
    for atom, first in zip(atoms[numbers < count], range(0, count, spacing), strict=True):
        assert (VALUES[first : min(first + spacing, count)] == np.asarray(atom)).all(1).any()
    values = VALUES[:count].astype(float)
    np.testing.assert_allclose(kept.stream.steps, (np.diff(values, axis=0) ** 2).sum(0), 1e-4)
    if count > 1:
        np.testing.assert_allclose(kept.stream.skewness, stats.skew(values) / count**0.5, 2e-2)


@pytest.mark.parametrize("count", [1100, 2046, 5000, 40000])
def test_thinning_keeps_every_phase_of_a_periodic_output(count):
    phases = (np.arange(40960) % 4 == np.arange(4)[:, None]).T.astype(np.float32)
    atoms, numbers = thinned(count, phases, 1024).in_order(count)
    kept = np.asarray(atoms)[np.asarray(numbers) < count]
    np.testing.assert_allclose(kept.mean(0), 0.25, atol=4 * np.sqrt(0.25 * 0.75 / len(kept)))


@functools.partial(jax.jit, static_argnames="capacity")
def thinned(count, values=VALUES[:4096], capacity=64):
    def add(kept, start):
        block = jax.lax.dynamic_slice_in_dim(values, start, 128)
        return kept.add(block, start, jnp.clip(count - start, 0, 128)), None

    return jax.lax.scan(
        add, Thinned.empty(capacity, values.shape[1:], True), jnp.arange(0, len(values), 128)
    )[0]


@pytest.mark.parametrize("count", [30, 100, 2000])
def test_independent_streams_are_seldom_called_autocorrelated(count):
    flagged = jax.jit(jax.vmap(lambda row: Stream.empty(()).add(row, count).autocorrelated))
    shape = 2000, count
    for rows in (
        RNG.normal(size=shape),
        RNG.lognormal(0, 2, shape),
        RNG.standard_cauchy(shape),
        RNG.poisson(1, shape),
        RNG.random(shape) < 0.01,
    ):
        assert flagged(rows.astype(np.float32)).mean() < 0.01
    assert flagged(signal.lfilter([1], [1, -0.9], RNG.normal(size=shape))).mean() > 0.85


def test_the_t_quantile():
    for level, freedom in (0.975, 8), (0.975, 200), (0.9995, 19):
        assert student(stats.norm.ppf(level), freedom) == pytest.approx(
            stats.t.ppf(level, freedom), 1e-3
        )
