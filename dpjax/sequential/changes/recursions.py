"""Sum and maximize over all ways to cut a series at given boundaries (Fearnhead 2006)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import logsumexp

from dpjax.core.lanes import max_over_lanes

Evidence = Callable[[Array], Array]
"""From the counts [C, 2, NUM_CELLS, S] of S stretches, their log marginal likelihoods [S]."""

CHUNK = 64


def evidence_table(evidence: Evidence, before: Array, last: Array) -> Array:
    """Entry [t, s] is for the stretch from boundary s to t; -inf unless s < t <= `last`.

    Args:
        before: the counts before each of B boundaries, shape [C, 2, NUM_CELLS, B]; `CHUNK`
            divides B.
    """
    size = before.shape[-1]

    def fill_row(end: Array, table: Array) -> Array:
        through = lax.dynamic_slice_in_dim(before, end, 1, -1)

        def fill(chunk: Array, row: Array) -> Array:
            earlier = lax.dynamic_slice_in_dim(before, chunk * CHUNK, CHUNK, -1)
            values = evidence(jnp.maximum(through - earlier, 0))
            return lax.dynamic_update_slice_in_dim(row, values, chunk * CHUNK, 0)

        row = lax.fori_loop(0, (end + CHUNK - 1) // CHUNK, fill, jnp.zeros(size, float))
        return table.at[end].set(jnp.where((jnp.arange(size) < end) & (end <= last), row, -jnp.inf))

    empty = jnp.full((size, size), -jnp.inf, float)
    return lax.fori_loop(1, max_over_lanes(last) + 1, fill_row, empty)


def chances(table: Array, log_odds: Array, last: Array) -> Array:
    """The posterior probability [B] of a change at each boundary, given prior odds [B]."""
    sums = _forward(logsumexp, table, log_odds, last)

    def hand_back(turn: Array, chances: Array) -> Array:
        end = last - turn
        return chances + chances[end] * jax.nn.softmax(sums + table[end])

    ending = jnp.zeros_like(sums).at[last].set(1)
    return jnp.minimum(lax.fori_loop(0, last, hand_back, ending), 1)


def best_cuts(table: Array, log_odds: Array, last: Array) -> Array:
    """Whether each boundary [B] opens a stretch of the most probable segmentation."""
    bests = _forward(jnp.max, table, log_odds, last)

    def step_back(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        end, cuts = carry
        start = jnp.argmax(bests + table[end]).astype(end.dtype)
        return start, cuts.at[start].set(True)

    return lax.while_loop(lambda c: c[0] > 0, step_back, (last, jnp.zeros(len(table), bool)))[1]


def _forward(reduce: Callable[[Array], Array], table: Array, log_odds: Array, last: Array) -> Array:
    """The log weight [B] of all, or of the best, segmentations that end at each boundary."""

    def extend(end: Array, weights: Array) -> Array:
        return weights.at[end].set(reduce(weights + table[end]) + log_odds[end])

    return lax.fori_loop(1, last, extend, jnp.zeros(len(table), float))
