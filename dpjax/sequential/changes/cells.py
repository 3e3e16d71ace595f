"""The nested cells in which samples are counted.

They depend on the samples' values and not on their order, so they favour no place for a change.
"""

import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.numerics import real, to_ordered
from dpjax.core.ordering import ranked, take, totals

DEPTH = 5
NUM_CELLS = 2**DEPTH

_TAIL = 0.01
_NUM_REFINEMENTS = 3


def level_scores(values: Array, present: Array) -> Array:
    """A bounded, rising function of the `present` ones of `values` [N]; 0 for the others.

    It adds half of a value's rank, as a share, to its place between the 1% and 99% quantiles.
    Ranks tame heavy tails, and places keep the gaps between levels that ranks would close.
    """
    # Zeros of either sign are one value.
    ranks, _ = ranked(to_ordered(jnp.where(values == 0, 0, values)), present)
    count = jnp.maximum(present.sum(), 1)
    ties = take(totals(present.astype(ranks.dtype), ranks, len(values) + 1), ranks)
    below, through = ranks / count, (ranks + ties) / count
    low = jnp.where(present & (through > _TAIL), values, jnp.inf).min() / 2
    high = jnp.where(present & (below < 1 - _TAIL), values, -jnp.inf).max() / 2
    places = (jnp.clip(values / 2, low, high) - low) / jnp.where(high > low, high - low, 1)
    return jnp.where(present, places + (below + through) / 4, 0)


def with_spread(scores: Array, present: Array) -> Array:
    """Two views [2, N] of `scores` [N]: themselves, and their distances from the present mean."""
    centre = jnp.where(present, scores, 0).sum() / jnp.maximum(present.sum(), 1)
    return jnp.stack([scores, jnp.abs(scores - centre)])


def cells_of(views: Array, present: Array) -> Array:
    """Each score's cell [2, N], after `DEPTH` rounds of splitting every cell by two-means.

    Cells 2k and 2k + 1 are the halves of one from the round before. Equal scores share a cell.
    """
    weights = real(present)

    def split(scores: Array, cells: Array) -> Array:
        def refine(turn: Array, borders: Array) -> Array:
            gaps = scores - take(borders, cells)
            # The first turn finds each cell's mean, by leaving one half empty.
            halves = 2 * cells + ((gaps > 0) & (turn > 0))
            sizes = totals(weights, halves, NUM_CELLS).reshape(-1, 2)
            sums = totals(weights * gaps, halves, NUM_CELLS).reshape(-1, 2)
            shifts = (sums / jnp.maximum(sizes, 1)).sum(1)
            return borders + shifts / jnp.maximum((sizes > 0).sum(1), 1)

        borders = lax.fori_loop(0, 1 + _NUM_REFINEMENTS, refine, jnp.zeros(NUM_CELLS // 2, float))
        return 2 * cells + (scores > take(borders, cells))

    def divide(scores: Array) -> Array:
        whole = jnp.zeros(len(scores), jnp.int32)
        return lax.fori_loop(0, DEPTH, lambda _, cells: split(scores, cells), whole)

    return lax.map(divide, views)


def counts_before(cells: Array, weights: Array, positions: Array, length: int) -> Array:
    """The weight in each cell before each position, shape [length + 1, 2, NUM_CELLS].

    Args:
        cells: shape [2, N].
        weights, positions: each sample's, shape [N]; positions lie below `length`.
    """
    places = (positions * 2 + jnp.arange(2)[:, None]) * NUM_CELLS + cells
    counts = totals(jnp.tile(weights, 2), places.ravel(), length * 2 * NUM_CELLS)

    def add(total: Array, row: Array) -> tuple[Array, Array]:
        return total + row, total

    # On the CPU a scan over rows is far quicker than `cumsum` along the leading axis.
    rows = jnp.pad(counts.reshape(length, 2, NUM_CELLS), [(0, 1), (0, 0), (0, 0)])
    return lax.scan(add, jnp.zeros_like(rows[0]), rows)[1]
