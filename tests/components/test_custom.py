"""A user's own likelihood."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from dpjax import components, distributions
from dpjax.data.rows import Rows

KEYS = jax.random.split(jax.random.key(0), 20_000)


def poisson_density(atom, y):
    return y * jnp.log(atom["rate"]) - atom["rate"]


@pytest.mark.long
def test_custom_updates_reach_the_posterior_and_refill_empty_components():
    part = components.Custom({"rate": distributions.Gamma(2.0, 0.5)}, poisson_density)
    labels, sizes = jnp.array([0, 0, 2, -1]), jnp.array([2, 0, 1])
    rows = Rows(jnp.array([9.0, 14.0, 0.0, 500.0]), None, labels >= 0, jnp.arange(4))

    def run(key):
        def step(index, atoms):
            return part.update(jax.random.fold_in(key, index), atoms, rows, labels, sizes)

        return jax.lax.fori_loop(0, 30, step, {"rate": jnp.full(3, 100.0, float)})["rate"]

    draws = np.asarray(jax.jit(jax.vmap(run))(KEYS))
    for component, (shape, rate) in enumerate([(25, 2.5), (2, 0.5), (2, 1.5)]):
        assert (
            stats.kstest(draws[:, component], stats.gamma(shape, scale=1 / rate).cdf).pvalue > 1e-4
        )


def test_custom_says_what_it_lacks():
    part, atom = (
        components.Custom({"rate": distributions.Gamma(2.0)}, poisson_density),
        {"rate": 2.0},
    )
    assert part.log_prob({"rate": -1.0}, 1.0, None) == -np.inf
    with pytest.raises(ValueError, match="one number for a row"):
        part.log_prob(atom, np.ones(2), None)
    with pytest.raises(NotImplementedError, match="simulate="):
        part.sample(KEYS[0], atom, None)
    with pytest.raises(NotImplementedError, match="distribution_function="):
        part.cdf(atom, 1.0, None)
