"""Scores by blocks of rows and occupied components, against one row at a time."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dpjax import Mixture, components, weights
from dpjax.distributions import Gamma, Uniform
from dpjax.posterior import blocks
from dpjax.posterior.draws import Draws
from tests.posterior import small

KEY, RATE = jax.random.key(0), Gamma(4.0, 4.0)
X = np.random.default_rng(0).random((12, 2))
MODELS = {
    "scalar": (Mixture(weights.Dirichlet(2.0), components.Normal(rate=RATE)), None),
    **{
        f"{size} columns": (
            Mixture(weights.Dirichlet(2.0), components.MultivariateNormal(np.zeros(size))),
            None,
        )
        for size in (3, 13)
    },
    "gated": (
        Mixture(
            weights.KernelSticks(Uniform(np.zeros(2), 1.0), everywhere=0.3),
            components.LinearRegression(np.zeros(3), rate=RATE),
        ),
        X,
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_by_component_is_by_row(name):
    model, x = MODELS[name]

    @jax.jit
    @jax.vmap
    def both(key):
        y, truth = model.simulate(key, 12, x, capacity=8)
        sizes = jnp.bincount(truth.labels[:6], length=8)
        draw = Draws(sizes, truth.atoms, truth.weights, truth.component_values, 0)
        rows = y.at[0].multiply(100), None if x is None else jnp.asarray(x, float)
        ways = blocks._by_component, blocks._by_row
        return [
            jnp.stack([way(smooth, model, draw, rows) for smooth in (True, False)]) for way in ways
        ]

    fast, plain = both(jax.random.split(KEY, 20))
    np.testing.assert_allclose(fast, plain, rtol=2e-4, atol=2e-4)


def test_the_gradient_is_the_slope():
    fit = small.fit()
    low, high = fit.log_prob([8.95, 9.05])
    assert jax.grad(fit.log_prob)(9.0) == pytest.approx(float(high - low) / 0.1, abs=1e-3)
