"""The particle filter's public steps."""

import jax
import numpy as np
import pytest
from jax import lax

import dpjax as dp
from dpjax.distributions import Uniform
from dpjax.inference import Particle
from dpjax.weights import Evolving
from tests.families.urn import exact
from tests.families.urn.exact import X, Y

KEY = jax.random.key(0)
long = pytest.mark.long


@jax.jit
def evidences(method, model):
    def run(keys):
        return method.step(keys[0], method.init(keys[1], model), model, Y[::-1], X[::-1])[0]

    states = jax.vmap(run)(jax.random.split(KEY, (10_000, 2)))
    return states.log_evidence, states.status


def assert_unbiased(model, expected):
    for threshold in 1.0, 0.9, 0.0:
        log_evidence, status = evidences(Particle(4, 5, threshold), model)
        assert not np.any(status)
        exact.assert_mean(np.exp(log_evidence) / expected, 1)


@pytest.mark.parametrize(
    "model",
    [
        exact.model(),
        exact.model(0.0),
        exact.model(1.0),
        pytest.param(exact.model(0.9, persistence=0.5), marks=long),
        pytest.param(exact.model(0.9, 0.5, 0.5), marks=long),
        pytest.param(exact.model(0.9, 1.0, 0.5), marks=long),
    ],
)
def test_the_evidence_is_unbiased_with_resampling(model):
    assert_unbiased(model, exact.evidence(model))


@long
def test_the_evidence_averages_over_learned_hyperparameters(float64):
    nodes, shares = np.polynomial.legendre.leggauss(6)
    expected = shares @ [exact.evidence(exact.model((node + 1) / 2)) for node in nodes] / 2
    assert_unbiased(exact.model(Uniform(0.0, 1.0)), expected)


@long
def test_a_stream_may_be_cut_anywhere_and_keeps_its_size():
    model = exact.model().replace(units=dp.Units(3.0, 2.0), covariate_units=dp.Units(10.0, 7.0))
    method, y, x = Particle(2000, 5), 3 + 2 * Y, 10 + 7 * X
    start = method.init(KEY, model)
    whole, info = method.step(KEY, start, model, y, x)
    expected = np.log(exact.evidence(exact.model())) - 5 * np.log(2)
    assert whole.log_evidence == pytest.approx(expected, abs=4 / np.sqrt(2000))
    assert [*map(np.shape, jax.tree.leaves(whole))] == [*map(np.shape, jax.tree.leaves(start))]

    batches = np.array([y[:2], [np.nan, y[2]], [np.nan, np.nan], y[3:]])
    pieces, infos = lax.scan(
        lambda state, batch: method.step(KEY, state, model, *batch[:2], mask=batch[2]),
        start,
        (batches, 10 + 7 * np.arange(4.0), ~np.isnan(batches)),
    )
    dp.check(pieces)
    np.testing.assert_array_equal(pieces.counts, whole.counts)
    np.testing.assert_allclose(infos.log_prob[~np.isnan(batches)], info.log_prob, rtol=1e-5)
    assert not infos.log_prob[2].any()
    # A cluster is named after its first row, so no two in a particle share a name.
    for names, counts in zip(*jax.device_get((whole.identities.T, whole.counts.T)), strict=True):
        assert len(set(names[counts > 0])) == np.sum(counts > 0)

    with pytest.raises(ValueError, match="has passed this time"):
        method.step(KEY, whole, model, y, 10.0)
    late = jax.jit(lambda x: method.step(KEY, whole, model, y, x))(x)
    with pytest.raises(dp.StatusError):
        dp.check(late)


@long
@pytest.mark.parametrize("size_biased", [None, 0.5])
def test_forecasts_match_enumeration(size_biased):
    model, method = exact.model(0.8, size_biased, 0.6), Particle(256, 5)
    values, times = np.array([2.0, 2.0, -1.0, 0.0]), np.array([3.0, 4.0, 5.0, 300.0])

    def run(keys):
        state, _ = method.step(keys[0], method.init(keys[1], model), model, Y, X)
        return method.forecast(keys[2], state, model, 64)

    forecasts = jax.jit(jax.vmap(run))(jax.random.split(KEY, (64, 3)))
    expected = [exact.predictive(model, *point) for point in zip(values[:3], times, strict=False)]
    expected.append(exact.marginal(model.components, values[3:], times[3:]))
    exact.assert_mean(forecasts.density(values, times), expected)
    with pytest.raises(ValueError, match="last time or later"):
        jax.tree.map(lambda leaf: leaf[0], forecasts).mean([2.0])


def test_a_full_buffer_is_flagged():
    status = evidences(Particle(4, 5, 0.5), exact.model(concentration=1e6))[1]
    assert not np.any(status)
    method, model = Particle(4, 1), exact.model(concentration=1e6)
    with pytest.raises(dp.StatusError, match="raise capacity"):
        method.step(KEY, method.init(KEY, model), model, Y[:2], 0.0)


@pytest.mark.parametrize("options", [{"num_particles": 0}, {"capacity": 0}, {"threshold": 2.0}])
def test_refusals(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Particle(**options)


class Clinging(Evolving):
    """Planted bug: one unit of time passes, however long the gap."""

    def _delete(self, key, counts, elapsed):
        return super()._delete(key, counts, 1.0 + 0 * elapsed)


@jax.jit
def living_less_filtered(model, filtered):
    """For data from the prior, the rows alive at the end less their posterior mean."""

    def run(keys):
        y, truth = model.simulate(keys[0], len(X), X)
        method = Particle(128, 5)
        state, _ = method.step(keys[1], method.init(keys[2], filtered), filtered, y, X)
        shares = jax.numpy.exp(state.log_weights)
        return truth.weights.latent - state.counts.sum(0) @ shares

    return jax.vmap(run)(jax.random.split(KEY, (4000, 3)))


@long
def test_the_filter_agrees_with_the_prior_on_average_unless_a_bug_is_planted():
    model = exact.model(Uniform(0.0, 1.0))
    exact.assert_mean(living_less_filtered(model, model), 0)
    with pytest.raises(AssertionError):
        exact.assert_mean(
            living_less_filtered(model, model.replace(weights=Clinging(1.0, Uniform(0.0, 1.0)))), 0
        )
