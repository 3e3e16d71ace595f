"""Special functions in forms that keep their digits in float32."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln
from jax.typing import ArrayLike

from dpjax.core.numerics import epsilon, real


def log_rising(start: ArrayLike, steps: ArrayLike) -> Array:
    """log Gamma(start + steps) - log Gamma(start), by Stirling's series where both are large."""
    start, steps = real(start), real(steps)
    end = start + steps
    large = jnp.minimum(start, end) > (10 if epsilon() > 1e-10 else 300)
    low, high = jnp.where(large, start, 1), jnp.where(large, end, 1)
    series = (low - 0.5) * jnp.log1p(jnp.where(large, steps, 0) / low) + steps * (jnp.log(high) - 1)
    series += (1 / high - 1 / low) / 12 - (high**-3 - low**-3) / 360
    return jnp.where(large, series, gammaln(end) - gammaln(start))


def log1p_over(scale: ArrayLike, value: ArrayLike) -> Array:
    """log(1 + scale * value) / scale, which is `value` at scale 0."""
    safe = jnp.where(scale == 0, 1, scale)
    return jnp.where(scale == 0, value, jnp.log1p(safe * value) / safe)


def expm1_over(scale: ArrayLike, value: ArrayLike) -> Array:
    """(exp(scale * value) - 1) / scale, the inverse of `log1p_over`."""
    safe = jnp.where(scale == 0, 1, scale)
    return jnp.where(scale == 0, value, jnp.expm1(safe * value) / safe)


def times(matrix: Array, vector: Array) -> Array:
    """`matrix @ vector`. Under `vmap`, a small one fuses with its neighbours only as a sum."""
    if vector.shape[-1] <= 8:
        return (matrix * vector).sum(-1)
    return jnp.matmul(matrix, vector, precision="highest")


def dot(first: Array, second: Array) -> Array:
    """The product of two vectors. Under `vmap`, XLA reduces a short last axis very slowly."""
    if len(first) <= 8:
        return real(sum(first[index] * second[index] for index in range(len(first))))
    return jnp.matmul(first, second, precision="highest")
