"""Gamma draws for large tables in which most shapes are small."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.lanes import max_over_lanes
from dpjax.core.variates import log_gamma, open_uniform

_CHUNK = 4096


def sparse_log_gamma(key: Array, shapes: Array) -> Array:
    """As `log_gamma` for a vector, at a fraction of the cost if most `shapes` are far below 1.

    Those get one try of Ahrens and Dieter's (1974) method GS, which then seldom fails. Only the
    failures and the larger shapes go on to `log_gamma`.
    """
    first_key, rest_key = jax.random.split(key)
    count, size = len(shapes), min(len(shapes), _CHUNK)
    place, test = open_uniform(first_key, (2, count))
    whole = 1 + shapes / math.e
    in_tail = place * whole > 1
    logs = jnp.log(jnp.where(in_tail, (1 - place) * whole / shapes, place * whole))
    logs = jnp.where(in_tail, jnp.log(-logs), logs / shapes)
    log_chance = jnp.where(in_tail, (shapes - 1) * logs, -jnp.exp(logs))
    pending = ~((shapes >= 0) & (shapes < 1) & (jnp.log(test) < log_chance))

    ranks = jnp.cumsum(pending, dtype=jnp.int32)
    queue = jnp.full(count + size, count, jnp.int32)
    queue = queue.at[jnp.where(pending, ranks - 1, len(queue))].set(
        jnp.arange(count, dtype="int32")
    )

    def redraw(turn: Array, logs: Array) -> Array:
        cells = lax.dynamic_slice_in_dim(queue, turn * size, size)
        draws = log_gamma(jax.random.fold_in(rest_key, turn), shapes[cells])
        return logs.at[cells].set(draws, mode="drop")

    return lax.fori_loop(jnp.int32(0), -(-max_over_lanes(ranks[-1]) // size), redraw, logs)
