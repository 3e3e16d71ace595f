import jax
import numpy as np
import pytest

from dpjax.core.threefry import unrolled


@pytest.mark.parametrize(
    "key", [jax.random.key(7), jax.random.PRNGKey(7), jax.random.key(7, impl="rbg")]
)
def test_the_bits_are_those_of_jax(precision, key):
    def draws(key):
        keys = jax.random.split(jax.random.fold_in(key, 2**31 + 5), (2, 3))
        return jax.vmap(lambda key: jax.random.uniform(key, (5, 4)))(keys[1])

    np.testing.assert_array_equal(jax.jit(lambda key: draws(unrolled(key)))(key), draws(key))
