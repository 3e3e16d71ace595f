import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as numpyro
import pytest
from scipy import stats

import dpjax as dp
from dpjax import distributions, stopping
from tests.sequential import plain

KEY = jax.random.key(0)
SOURCE = distributions.StudentT(3.0, 20.0, 0.577)


def learner(threshold=0.01, max_samples=1280, concentration=3.0, min_samples=30):
    prior = dp.DirichletProcess(distributions.Uniform(-100.0, 100.0), concentration)
    return dp.Learner(prior, stopping.PredictiveKL(threshold, min_samples), max_samples)


def samples(*shape):
    return 20 + 0.577 * np.random.default_rng(0).standard_t(3, shape)


learn_rows = jax.jit(jax.vmap(dp.Learner.learn_from, (None, 0)))


def test_worked_table(precision):
    run = learner().learn_from([20, 21, 19.5, 20.5, 20, 19], trace=True)
    divergences = [0.045693, 0.044245, 0.640525, 0.551146, 0.039469, 0.430781]
    fits = [np.inf, -3.118014, -1.725744, -1.335331, -2.253030, -1.939830]
    np.testing.assert_allclose(run.trace.realized, divergences, atol=1e-6)
    np.testing.assert_allclose(np.log(run.trace.statistic), fits, atol=3e-6)
    assert (run.num_samples, run.stopped) == (6, False)

    state, means = learner().init(), []
    for value in [20, 21, 19.5, 20.5, 20, 19]:
        state, _ = learner().observe(state, value)
        means.append(state.posterior.mean())
    np.testing.assert_allclose(means, [5, 8.2, 10.083333, 11.571429, 12.625, 13.333333], atol=3e-6)


def test_stopping_numbers_equal_plain_python(float64):
    rows = samples(48, 1280)
    rows[8:16] = rows[8:16].astype(np.float32)
    rows[16:24] = rows[16:24].round(2)
    rows[24:32] = rows[24:32].round()
    rows[32:40, ::50] = [100.0], [250.0], [-100.0], [-130.0], [99.9], [0.0], [-0.0], [1e100]
    rows[40], rows[41], rows[42] = 20.0, np.sort(rows[41]), -np.sort(-rows[42])
    runs = learn_rows(learner(), rows)
    dp.check(runs)
    references = [plain.Algorithm() for _ in rows]
    expected = [reference.run(row) for reference, row in zip(references, rows, strict=True)]
    np.testing.assert_array_equal(runs.num_samples, expected)
    np.testing.assert_allclose(runs.posterior.mean(), [each.mean() for each in references])
    unscored = [len(each.fits) - each.points for each in references]
    np.testing.assert_array_equal(runs.num_unscored, unscored)
    assert max(unscored) > 0


@pytest.mark.long
def test_long_runs_equal_plain_python(precision):
    values = samples(70_000).astype(precision)
    values[::7] = values[::7].round(3)
    reference = plain.Algorithm(threshold=2e-4)
    expected = reference.run(values)
    run = learner(2e-4, None).learn_from(values, trace=True)
    assert 20_000 < expected < len(values)
    # The fit falls by about 2e-5 a sample here, so float32 may cross a sample or two away.
    assert abs(run.num_samples - expected) <= (0 if precision == "float64" else 2)
    tolerance = 1e-6 if precision == "float64" else 1e-3
    np.testing.assert_allclose(
        run.trace.realized[:20_000], reference.divergences[:20_000], rtol=tolerance
    )


def test_other_bases_equal_plain_python(float64):
    values = samples(1280)
    normal = stats.norm(0, 30)
    expected = plain.Algorithm(mass=lambda low, high: normal.sf(low) - normal.sf(high)).run(values)
    for base in distributions.Normal(0.0, 30.0), numpyro.Normal(0.0, 30.0):
        other = dp.Learner(dp.DirichletProcess(base, 3.0), stopping.PredictiveKL())
        assert other.learn_from(values).num_samples == expected < 1280


# One independent stream in 400 looks autocorrelated, and this key's does in float64.
@pytest.mark.filterwarnings("ignore:the samples are autocorrelated")
def test_every_way_in_gives_the_same_run(precision):
    run = learner().learn(KEY, SOURCE, trace=True)
    count = int(run.num_samples)
    drawn = np.asarray(run.posterior.atoms)
    assert run.stopped
    assert np.all(drawn[count:] == 0)

    counter = itertools.count()
    online = learner().learn_online((drawn[index] for index in counter), trace=True)
    assert next(counter) == count
    stored = learner().learn_from(drawn, trace=True)
    function = learner().learn(KEY, SOURCE.sample, trace=True)
    state, steps = jax.lax.scan(learner().observe, learner().init(), drawn)
    for other in online, stored, function, run.replace(posterior=state.posterior, trace=steps):
        np.testing.assert_allclose(other.posterior.atoms, drawn, atol=1e-4)
        np.testing.assert_allclose(other.trace.statistic, run.trace.statistic, rtol=1e-4)
    assert state.done
    assert state.num_samples == online.num_samples == stored.num_samples == count


@pytest.mark.long
def test_the_buffer_size_does_not_change_the_draws():
    short, long = (learner(0.002, size).learn(KEY, SOURCE) for size in (1000, 30_000))
    assert (short.num_samples, short.stopped, long.stopped) == (1000, False, True)
    np.testing.assert_allclose(short.posterior.atoms, long.posterior.atoms[:1000], rtol=1e-6)
    assert len(np.unique(long.posterior.atoms)) > 0.98 * long.num_samples


def test_lengths_and_limits():
    values = samples(1280)
    padded = np.where(np.arange(1280) < 50, values, np.nan)
    for length in 0, 50:
        run = learner().learn_from(padded, length)
        assert (run.num_samples, run.stopped, run.posterior.concentration) == (
            length,
            0,
            length + 3,
        )
    assert learner(max_samples=7).learn_from(values).num_samples == 7
    assert learner().learn_from([]).num_samples == learner().learn_online([]).num_samples == 0
    assert learner(max_samples=7).learn_online(itertools.cycle(values)).num_samples == 7
    everything = dp.Learner(learner().prior)
    assert everything.learn_online(range(5000)).num_samples == 5000
    assert everything.learn(KEY, SOURCE).num_samples == 4096


def test_vectors_are_partitioned_along_one_coordinate():
    values = np.column_stack([np.zeros(1280), samples(1280)])
    prior = dp.DirichletProcess(distributions.Uniform([-1, -100], [1, 100]), 3.0)
    rule = stopping.PredictiveKL(partition=stopping.DataVertices(axis=1))
    run, scalar = dp.Learner(prior, rule).learn_from(values), learner().learn_from(values[:, 1])
    assert run.num_samples == scalar.num_samples
    np.testing.assert_allclose(run.posterior.mean(), [0, scalar.posterior.mean()], rtol=1e-6)


def test_a_posterior_as_prior_brings_its_vertices(float64):
    values = samples(1280)
    reference = plain.Algorithm()
    reference.run(values[:100])
    reference.a = reference.b = reference.points = 0
    resumed = dp.Learner(learner().prior.update(values[:100]), stopping.PredictiveKL())
    run = resumed.learn_from(values[100:])
    assert run.num_samples == reference.run(values[100:])
    np.testing.assert_allclose(run.posterior.mean(), reference.mean())


def test_arguments_are_leaves():
    traces = []

    @jax.jit
    def count(learner):
        traces.append(1)
        return learner.learn(KEY, SOURCE).num_samples

    assert count(learner(0.1)) < count(learner(0.03, concentration=2.0, min_samples=40))
    assert len(traces) == 1


def test_gradients_reach_the_prior_and_the_samples():
    values = jnp.asarray(samples(1280), float)

    def mean(concentration, values):
        return learner(concentration=concentration).learn_from(values).posterior.mean()

    count = learner().learn_from(values).num_samples
    by_concentration, by_sample = jax.jit(jax.grad(mean, (0, 1)))(3.0, values)
    np.testing.assert_allclose(by_concentration, -mean(3.0, values) / (count + 3), rtol=1e-4)
    np.testing.assert_allclose(by_sample, (np.arange(1280) < count) / (count + 3), atol=1e-6)


def test_bad_samples_harm_only_their_own_replication():
    clean = samples(48, 1280)
    rows = clean.copy()
    rows[1, 40], rows[2, 0], rows[3, 1279], rows[4, 5] = np.nan, np.inf, np.nan, 1e30
    runs, expected = learn_rows(learner(), rows), learn_rows(learner(), clean)
    bad, overflow = dp.Status.NONFINITE_SAMPLE, dp.Status.OVERFLOW
    np.testing.assert_array_equal(runs.status[:6], [0, bad, bad, 0, overflow, 0])
    np.testing.assert_array_equal(runs.num_samples[1:3], [40, 0])
    assert np.isfinite(runs.posterior.mean()).all()
    for ours, theirs in zip(jax.tree.leaves(runs), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(ours[5:], theirs[5:])
    with pytest.raises(dp.StatusError, match="replications 1, 2: a sample was NaN"):
        dp.check(runs)


def test_bad_samples_raise_when_they_can():
    with pytest.raises(ValueError, match=r"sample \[2\] is nan"):
        learner().learn_from([1.0, 2.0, np.nan])
    with pytest.raises(ValueError, match="sample 1 is inf"):
        learner().learn_online([1.0, np.inf])
    with pytest.raises(TypeError, match="sample 1 must be a number"):
        learner().learn_online([1.0, None])
    with pytest.raises(dp.StatusError, match="NaN or infinite"):
        learner().learn(KEY, lambda key, shape: jnp.log(jax.random.normal(key, shape)))
    with pytest.raises(ValueError, match=r"gave an array of shape \(\)"):
        learner().learn(KEY, lambda key, shape: jax.random.normal(key))
    state, _ = jax.jit(dp.Learner.observe)(learner(), learner().init(), np.nan)
    assert (state.done, state.num_samples, state.status) == (1, 0, dp.Status.NONFINITE_SAMPLE)


def test_constant_streams_and_far_offsets():
    rows = samples(48, 1280)
    rows[0], rows[1], rows[2] = 5.0, 150.0, -100.0
    runs = learn_rows(learner(), rows)
    dp.check(runs)
    np.testing.assert_array_equal(runs.num_samples[:3], [30, 31, 1280])
    np.testing.assert_array_equal(runs.num_unscored[:3], [0, 1, 1280])

    far = (samples(1280) + 1e4).astype(np.float32)
    prior = dp.DirichletProcess(distributions.Uniform(9900.0, 10100.0), 3.0)
    run = dp.Learner(prior, stopping.PredictiveKL(), 1280).learn_from(far)
    reference = plain.Algorithm()
    assert run.num_samples == reference.run(far.astype(float) - 1e4)
    np.testing.assert_allclose(run.posterior.mean(), 1e4 + reference.mean(), atol=1e-3)


def test_arguments_out_of_range():
    for threshold in 0.0, -1.0, np.nan, np.inf:
        with pytest.raises(ValueError, match="threshold must be finite and above 0"):
            learner(threshold)
    with pytest.raises(ValueError, match="needs a concentration above 0"):
        learner(concentration=0.0)
    with pytest.raises(ValueError, match="max_samples must be a plain integer from 1 to"):
        learner(max_samples=10**9)

    def run(threshold, concentration, scale, length):
        chosen = learner(threshold, 128, concentration)
        drawn = chosen.learn(KEY, distributions.Normal(0.0, scale))
        return drawn.status | chosen.learn_from(jnp.arange(64.0), length).status

    arguments = [(0.1, 3, 1, 9), (-1, 3, 1, 9), (0.1, 0, 1, 9), (0.1, 3, -1, 9), (0.1, 3, 1, 65)]
    statuses = jax.jit(jax.vmap(run))(*map(jnp.array, zip(*arguments, strict=True)))
    np.testing.assert_array_equal(statuses, [0] + [dp.Status.INVALID_SETTING] * 4)
