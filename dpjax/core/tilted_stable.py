"""Exact draws of a generalized gamma process's mass: exponentially tilted stable variates.

Kanter (1975) writes a stable variate through an angle and an exponential. Tilting couples the two,
but their density stays below a half-normal in the angle times a log-concave factor in the other.
So one rejection step serves every tilt, at a cost that is bounded, as in Devroye (2009).
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import erf, erfinv

from dpjax.core.lanes import max_over_lanes
from dpjax.core.numerics import epsilon
from dpjax.core.variates import open_uniform

LEAST_INDEX = 1e-10
"""It stands in for an index of 0, where the law is gamma."""

_QUEUE, _FEWEST_LANES = 16, 32


def log_tilted_stable(key: Array, log_mean: Array, index: Array) -> Array:
    """Logs of draws X with log E exp(-s X) = -mean ((1 + s) ** index - 1) / index.

    Args:
        log_mean: in any shape; minus infinity gives minus infinity.
        index: one number in [0, 1).
    """
    index, size = jnp.where(index < 1, jnp.maximum(index, LEAST_INDEX), jnp.nan), log_mean.size
    # Each lane works through a queue of draws, so that few wait on the unluckiest one.
    lanes = jnp.arange(max(size // _QUEUE, min(size, _FEWEST_LANES)))

    def attempt(carry: Any) -> Any:
        round_, places, draws = carry
        wanted = log_mean.ravel()[jnp.minimum(places, size - 1)]
        uniforms = open_uniform(jax.random.fold_in(key, round_), (4, len(lanes)))
        proposals = _untilted(uniforms, wanted, index), _enveloped(uniforms, wanted, index)
        value, log_chance = jnp.where(wanted < jnp.log(index), *map(jnp.stack, proposals))
        # Beyond this mean the spread is lost in the log's rounding. NaN must end the loop too.
        settled = ~(wanted + index < -2 * math.log(epsilon()))
        done = settled | (jnp.log(uniforms[3]) < log_chance)
        draws = draws.at[places].set(value, mode="drop", unique_indices=True)
        return round_ + 1, places + done * len(lanes), draws

    start = jnp.int32(0), lanes, jnp.zeros(size, float)
    draws = lax.while_loop(lambda carry: max_over_lanes(carry[1] < size), attempt, start)[2]
    return draws.reshape(log_mean.shape)


def _log_zolotarev(angle: Array, index: Array) -> Array:
    """The log of Zolotarev's function over its value at 0, with digits to spare at small index."""
    part, rest = index * angle, (1 - index) * angle
    sines = jnp.log1p(-2 * jnp.sin(part / 2) ** 2 - jnp.sin(part) / jnp.tan(angle))
    ratio = jnp.sin(part) / part * rest / jnp.sin(rest)
    product, step = index * (1 - index), (1 - index * (1 - index)) * angle**2
    series = product * angle**2 * (1 / 2 + step / 36 + step**2 / 405)
    return jnp.where(angle < 0.1, series, index * jnp.log(ratio) + sines - jnp.log1p(-index))


def _untilted(uniforms: Array, log_mean: Array, index: Array) -> tuple[Array, Array]:
    """A stable proposal's log, and its log chance of acceptance; for a mean below the index."""
    log_scale = log_mean + _log_zolotarev(jnp.pi * uniforms[0], index)
    odds = (1 - index) / index
    value = log_scale + odds * (log_scale + jnp.log(odds) - jnp.log(-jnp.log(uniforms[1])))
    return value, -jnp.exp(value)


def _enveloped(uniforms: Array, log_mean: Array, index: Array) -> tuple[Array, Array]:
    """The same for larger means.

    With z for Zolotarev's function, X = mean z (1 + s / odds) ** -odds, where the angle and s have
    a density in proportion to z exp(-mean z / index - z cost(s)).
    """
    mean, odds = jnp.exp(log_mean), (1 - index) / index
    rate = jnp.sqrt(jnp.maximum(mean - index, 0) * (1 - index) / 2)
    rate = jnp.where(rate < 1e-3, 0, rate)
    angle = jnp.where(
        rate > 0, erfinv(uniforms[0] * erf(rate * jnp.pi)) / rate, jnp.pi * uniforms[0]
    )

    def log_factor(shift: Array) -> Array:
        return -odds * jnp.log1p(shift / odds)

    def cost(shift: Array) -> Array:
        return mean * (shift + jnp.expm1(log_factor(shift)))

    # The envelope of exp(-cost) is flat between two tangents, which touch where the cost is near 1.
    reach = jnp.sqrt(2 * (1 - index) / mean) + 1 / mean
    left = odds * jnp.expm1(-jnp.log1p(reach) / odds)
    left_tail = 1 / (mean * jnp.expm1(jnp.log1p(reach) / (1 - index)))
    right_tail = -1 / (mean * jnp.expm1(log_factor(reach) / (1 - index)))
    low, high = left + mean * (left + reach) * left_tail, reach - cost(reach) * right_tail
    place = low - left_tail + uniforms[1] * (left_tail + high - low + right_tail)
    depth = jnp.where((place < low) | (place > high), -jnp.log(uniforms[2]), 0)
    shift = jnp.clip(place, low, high) + depth * jnp.where(place < low, -left_tail, right_tail)

    log_z = _log_zolotarev(angle, index)
    log_chance = log_z - mean / index * jnp.expm1(log_z) + (rate * angle) ** 2
    log_chance += depth - jnp.exp(log_z) * cost(shift)
    return log_mean + log_z + log_factor(shift), jnp.where(shift > -odds, log_chance, -jnp.inf)
