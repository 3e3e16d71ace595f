"""Special functions in forms that keep their digits in float32."""

import functools
import math
import operator
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dpjax.core.numerics import epsilon, real

matmul = functools.partial(jnp.matmul, precision="highest")
"""A GPU's default product rounds its factors to three digits."""

_STIRLING = 1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360


def log_rising(start: ArrayLike, steps: ArrayLike) -> Array:
    """log Gamma(start + steps) - log Gamma(start), where both of those arguments are positive."""
    return _log_rising(real(start), real(steps))


@jax.jit
def _log_rising(start: Array, steps: Array) -> Array:
    start, steps = jnp.broadcast_arrays(start, steps)
    end, shift = start + steps, _shift()
    small = jnp.minimum(start, end) < shift
    low, high = (jnp.where(small, each + shift, each) for each in (start, end))
    series = (low - 0.5) * jnp.log1p(steps / low) + steps * (jnp.log(high) - 1)
    ratios = [(end + i) / (start + i) for i in range(1, shift)]
    # One product of them all could overflow.
    passed = jnp.log(end) - jnp.log(start) + jnp.log(ratios[0])
    passed += jnp.log(functools.reduce(operator.mul, ratios[1:]))
    return series + (_correction(high) - _correction(low)) - jnp.where(small, passed, 0)


@jax.jit
def log_gamma_function(value: ArrayLike) -> Array:
    """For positive values. JAX's needs a sine for negative ones, which a CPU cannot vectorize."""
    value, shift = real(value), _shift()
    small, bounded = value < shift, jnp.minimum(value, shift)
    passed = functools.reduce(operator.mul, (bounded + i for i in range(shift)))
    value = jnp.where(small, value + shift, value)
    series = (value - 0.5) * jnp.log(value) - value + math.log(2 * math.pi) / 2
    return series + _correction(value) - jnp.where(small, jnp.log(passed), 0)


def _shift() -> int:
    """From here on, Stirling's series is as exact as the working precision."""
    return 4 if epsilon() > 1e-10 else 10


def _correction(value: Array) -> Array:
    inverse, terms = 1 / value, _STIRLING[: 3 if epsilon() > 1e-10 else None]
    total: Any = terms[-1]
    for term in terms[-2::-1]:
        total = term + inverse**2 * total
    return inverse * total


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


def squared_length(lower: Array, vector: Array, most_unrolled: int = 4) -> Array:
    """Of `lower @ vector`, for a lower triangle [D, D, ...] and a vector [D, ...].

    Written out term by term it is one kernel, ten times as fast as sums over such short axes.
    """
    if len(vector) > most_unrolled:
        return jnp.sum(times(lower, vector) ** 2)
    entries = jnp.unstack(vector)
    rows = (
        zip(jnp.unstack(row[: index + 1]), entries, strict=False) for index, row in enumerate(lower)
    )
    return _total(_total(weight * entry for weight, entry in row) ** 2 for row in rows)


def _total(terms: Iterable[Array]) -> Array:
    return functools.reduce(operator.add, terms)


def dot(first: Array, second: Array) -> Array:
    """The product of two vectors. Under `vmap`, XLA reduces a short last axis very slowly."""
    if len(first) <= 8:
        return real(sum(first[index] * second[index] for index in range(len(first))))
    return jnp.matmul(first, second, precision="highest")
