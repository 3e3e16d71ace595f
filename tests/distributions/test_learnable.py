"""Learned hyperparameters: their change of variables, and their update."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as foreign
import pytest
from scipy import stats

from dpjax import components, weights
from dpjax.distributions import Cauchy, Discrete, Gamma, Normal, Uniform
from dpjax.distributions.learnable import constrain, lattice_update, read_prior, unconstrain

KEYS = jax.random.split(jax.random.key(0), 4000)


@pytest.mark.parametrize(
    "prior",
    [
        Normal(300.0, 20.0),
        Cauchy(1.0, 3.0),
        Gamma(2.0, 5.0),
        Uniform(-1.0, 3.0),
        foreign.TruncatedNormal(0.0, 1.0, high=0.5),
    ],
)
def test_the_free_density_has_the_right_jacobian(prior):
    prior = read_prior(prior, "prior")

    def both(free):
        (value, density), slope = jax.value_and_grad(constrain, 1, has_aux=True)(prior, free)
        return unconstrain(prior, value), density - prior.log_prob(value) - jnp.log(abs(slope))

    free = np.linspace(-3, 3, 7)
    back, gap = jax.jit(jax.vmap(both))(free)
    np.testing.assert_allclose(back, free, atol=1e-4)
    np.testing.assert_allclose(gap, 0, atol=1e-4)


def test_a_value_that_rounds_onto_a_bound_is_ruled_out():
    assert jax.jit(constrain)(Uniform(0.0, 1.0), 40.0)[1] == -np.inf
    assert np.isfinite(jax.jit(unconstrain)(Uniform(0.0, 1.0), 1.0))


def test_lattice_update_moves_and_leaves_its_target_invariant():
    def log_target(point):
        # NaN below zero, as a careless density would give.
        return jnp.log(point["size"]) - point["size"] - (point["mate"] - point["size"]) ** 2 / 2

    rng = np.random.default_rng(0)
    sizes = rng.gamma(2, size=len(KEYS))
    start = {"size": sizes, "mate": rng.normal(sizes)}
    update = jax.vmap(lambda key, point: lattice_update(key, point, log_target, (0.5, 0.1) * 4))
    end = jax.device_get(jax.jit(update)(KEYS, start))
    assert stats.kstest(end["size"], stats.gamma(2).cdf).pvalue > 1e-4
    assert stats.kstest(end["mate"] - end["size"], stats.norm.cdf).pvalue > 1e-4
    assert np.corrcoef(sizes, end["size"])[0, 1] < 0.7


@pytest.mark.long
def test_updates_reach_a_conjugate_posterior_and_its_mode():
    part = components.Poisson(rate=Gamma(2.0, 1.0))

    def run(key):
        def step(index, values):
            step_key = None if key is None else jax.random.fold_in(key, index)
            return part.update_values(step_key, values, lambda p: 5 * jnp.log(p.rate) - 3 * p.rate)

        return jax.lax.fori_loop(0, 20, step, {"rate": jnp.float32(500)})["rate"]

    draws = jax.jit(jax.vmap(run))(KEYS)
    assert stats.kstest(draws, stats.gamma(7, scale=1 / 4).cdf).pvalue > 1e-4
    # The mode is that of the log, to within the finest spacing.
    assert jax.jit(run)(None) == pytest.approx(7 / 4, rel=0.004)


def test_prior_draws_stay_off_the_bounds():
    urn = weights.PitmanYor(Gamma(0.01, 1.0), Uniform(1 - 1e-6, 1.0))
    values = jax.jit(jax.vmap(urn.draw_values))(KEYS)
    assert np.all(values["concentration"] > 0)
    assert np.all(values["discount"] < 1)


def test_priors_that_the_update_cannot_follow_are_refused():
    simplex = foreign.Dirichlet(np.ones(3))
    for prior in Discrete([1.0, 2.0], [1.0, 1.0]), foreign.Poisson(3.0), simplex:
        with pytest.raises(TypeError, match="'concentration' must be continuous"):
            components.Categorical(3, prior)
    joint = foreign.MultivariateNormal(np.zeros(2), np.eye(2))
    assert components.MultivariateNormal(joint).row_shape == (2,)
