"""The unit normal's tails and intervals, in forms that keep their digits in float32."""

import math

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfc, ndtri

from dpjax.core.numerics import epsilon


def far_tail() -> float:
    """Beyond this many standard deviations, a small part of the normal's tail would underflow."""
    return 11.0 if epsilon() > 1e-10 else 36.0


def normal_cdf(value: Array) -> Array:
    """As `ndtr`, which takes twice as long since it also evaluates `erf`."""
    return erfc(-value / math.sqrt(2)) / 2


def log_normal_tails(value: Array) -> tuple[Array, Array]:
    """log Phi(value) and log Phi(-value), in far less code than two calls of `log_ndtr`."""
    tail, square = normal_cdf(-jnp.abs(value)), jnp.maximum(value**2, far_tail() ** 2)
    series = -(square + jnp.log(2 * math.pi * square)) / 2 - (1 - 2.5 / square) / square
    near = jnp.abs(value) < far_tail()
    # The inner choice keeps gradients finite where the tail underflows.
    small, large = jnp.where(near, jnp.log(jnp.where(near, tail, 1)), series), jnp.log1p(-tail)
    return jnp.where(value < 0, small, large), jnp.where(value < 0, large, small)


def tail_distance(log_tail: Array) -> Array:
    """The b with log Phi(-b) = `log_tail`, however small the tail."""
    square = leading = -2 * log_tail
    for _ in range(3):
        square = leading - jnp.log(2 * math.pi * square) - 2 / square
    return jnp.where(leading < far_tail() ** 2, -ndtri(jnp.exp(log_tail)), jnp.sqrt(square))


def log_normal_interval(low: Array, width: Array, high: Array) -> Array:
    """log(Phi(high) - Phi(low)). The `width` comes apart, since the ends may round together."""
    low, high, _ = _mirrored(low, high)
    below, through = log_normal_tails(low)[0], log_normal_tails(high)[0]
    middle = (low + high) / 2
    is_narrow = width * (1 + jnp.abs(middle)) < 8 * epsilon() ** (1 / 3)
    narrow = jnp.log(width) - (middle**2 + math.log(2 * math.pi)) / 2
    wide = through + jnp.log(-jnp.expm1(below - through))
    return jnp.where(is_narrow, narrow, jnp.where(through > -jnp.inf, wide, -jnp.inf))


def truncated_normal(uniform: Array, low: Array, high: Array) -> Array:
    """A unit normal between `low` and `high`, from an open uniform."""
    low, high, sign = _mirrored(low, high)
    below, through = log_normal_tails(low)[0], log_normal_tails(high)[0]
    log_share = jnp.logaddexp(below + jnp.log1p(-uniform), through + jnp.log(uniform))
    return sign * jnp.clip(-tail_distance(jnp.minimum(log_share, -epsilon())), low, high)


def _mirrored(low: Array, high: Array) -> tuple[Array, Array, Array]:
    """The interval or its mirror image, whichever lies lower; and -1 where it is the latter."""
    is_high = low + high > 0
    return jnp.where(is_high, -high, low), jnp.where(is_high, -low, high), 1 - 2.0 * is_high
