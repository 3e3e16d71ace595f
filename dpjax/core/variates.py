"""Random variates that are much faster than `jax.random`'s on the CPU."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def student_t(key: Array, df: ArrayLike, shape: tuple[int, ...]) -> Array:
    """Student t draws by Bailey's (1994) polar method, which needs no rejection loop."""
    radial, angular = jax.random.uniform(key, (2, *shape))
    radius = jnp.sqrt(df * jnp.expm1(-2 * jnp.log1p(-radial) / df))
    return radius * jnp.cos(2 * jnp.pi * angular)
