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

_RAISE, _MOST_RAISES = 0.25, 16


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
    """Whether each boundary [B] opens a stretch of the best segmentation.

    That is the most probable one, unless it has fewer changes than are credible: a faint change's
    probability is spread over many places, so the single likeliest segmentation leaves it out.
    Then the prior odds are raised until there are enough.
    """
    fewest = _fewest_credible(table, log_odds, last)

    def too_few(carry: tuple[Array, Array]) -> Array:
        return (carry[1].sum() < fewest) & (carry[0] <= _MOST_RAISES)

    def again(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        return carry[0] + 1, _most_probable(table, log_odds + _RAISE * carry[0], last)

    return lax.while_loop(too_few, again, (jnp.int32(0), jnp.zeros(len(table), bool)))[1]


def _fewest_credible(table: Array, log_odds: Array, last: Array) -> Array:
    """The posterior's 5% quantile of the number of stretches, from its mean and variance."""
    sums = _forward(logsumexp, table, log_odds, last)

    def extend(end: Array, moments: tuple[Array, Array]) -> tuple[Array, Array]:
        (means, variances), starts = moments, jax.nn.softmax(sums + table[end])
        mean = (starts * means).sum()
        variance = (starts * (variances + (means - mean) ** 2)).sum()
        return means.at[end].set(mean + 1), variances.at[end].set(variance)

    means, variances = lax.fori_loop(1, last + 1, extend, (jnp.zeros_like(sums),) * 2)
    return jnp.maximum(jnp.round(means[last] - 1.645 * jnp.sqrt(variances[last])), 1)


def _most_probable(table: Array, log_odds: Array, last: Array) -> Array:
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
