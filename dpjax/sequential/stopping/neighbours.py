"""For each new sample, the nearest earlier one strictly above it, and its ties.

That is all Algorithm 1 needs of the data. Values are ordered unsigned codes (`to_ordered`), so
`other - code - 1` wraps around for anything at or below `code`, and one running minimum finds the
nearest value above. Three searches give the same answer at different sizes.
"""

from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.lanes import max_over_lanes
from dpjax.core.numerics import to_ordered

Total = TypeVar("Total")

CHUNK = 32
"""XLA's CPU backend fuses a reduction of up to this many terms, and materializes longer ones."""

SHORT_BLOCK = 128


def top_code() -> Array:
    """The code of infinity, which also pads buffers."""
    return to_ordered(jnp.asarray(jnp.inf, float))


def find_neighbours(
    kept: Array, num_kept: Array, codes: Array, start: Array, size: int, room: Array
) -> tuple[Array, Array]:
    """Neighbours of `codes[start : start + size]` among `kept` and the codes before each.

    Args:
        kept: vertices from earlier intervals, padded with `top_code`; a multiple of `CHUNK` long.
        num_kept: how many of them are real.
        codes: the interval's samples.
        room: how many answers are wanted. Padding is all ties, which are costly to count.

    Returns:
        The code next above (`top_code` if none) and the number of ties, each of shape [size].
    """
    if size == 1:
        return _one(kept, codes, start)
    if size <= SHORT_BLOCK and size % CHUNK == 0:
        return _pairwise(kept, num_kept, codes, start, size, room)
    above, ties = _by_sorting(jnp.concatenate([kept, codes]))
    offset = len(kept) + start
    return lax.dynamic_slice(above, (offset,), (size,)), lax.dynamic_slice(ties, (offset,), (size,))


def _one(kept: Array, codes: Array, start: Array) -> tuple[Array, Array]:
    code = codes[start]
    earlier = jnp.concatenate([kept, jnp.where(jnp.arange(len(codes)) < start, codes, top_code())])
    above = jnp.where(earlier > code, earlier, top_code()).min()
    return above[None], jnp.sum(earlier == code, dtype=jnp.int32)[None]


def _pairwise(
    kept: Array, num_kept: Array, codes: Array, start: Array, size: int, room: Array
) -> tuple[Array, Array]:
    """Compare the block with everything earlier, then go back over the few samples that tied."""
    block = lax.dynamic_slice(codes, (start,), (size,))
    chunks_kept = max_over_lanes((num_kept + CHUNK - 1) // CHUNK)

    def sweep(combine: Callable[[Total, Array], Total], total: Total, places: Array) -> Total:
        """Fold in each chunk of the codes that come before `places` in the block."""

        def chunk(source: Array, index: Array) -> Array:
            return lax.dynamic_slice(source, (index * CHUNK,), (CHUNK,))

        def own(index: Array, total: Total) -> Total:
            earlier = index * CHUNK + jnp.arange(CHUNK, dtype=jnp.int32) < places[:, None]
            return combine(total, jnp.where(earlier, chunk(block, index), top_code()))

        if len(kept):
            total = lax.fori_loop(0, chunks_kept, lambda i, t: combine(t, chunk(kept, i)), total)
        total = lax.fori_loop(0, start // CHUNK, lambda i, t: combine(t, chunk(codes, i)), total)
        return lax.fori_loop(jnp.int32(0), jnp.int32(size // CHUNK), own, total)

    def nearer(gaps: Array, old: Array) -> Array:
        # With the chunk's axis first, its minimum needs no shuffling within a vector.
        return jnp.minimum(gaps, (jnp.atleast_2d(old).T - block).min(0))

    places = jnp.arange(size, dtype=jnp.int32)
    gaps = sweep(nearer, top_code() - block, places)

    # A gap of zero marks a tie. Each round settles one in each of eight columns, a vector's worth.
    grid = places.reshape(-1, 8)
    pending = (gaps == 0) & (places < room)

    def settle(found: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        pending, gaps, ties = found
        chosen = jnp.where(pending, grid, size - 1).min(0)
        tied = block[chosen]

        def combine(total: tuple[Array, Array], old: Array) -> tuple[Array, Array]:
            gap, count = total
            equal = jnp.sum(old == tied[:, None], axis=1, dtype=jnp.int32)
            return jnp.minimum(gap, (old - tied[:, None] - 1).min(1)), count + equal

        gap, count = sweep(combine, (top_code() - tied - 1, jnp.zeros(8, jnp.int32)), chosen)
        hit = pending & (grid == chosen)
        return pending & ~hit, jnp.where(hit, gap + 1, gaps), jnp.where(hit, count, ties)

    found = pending.reshape(-1, 8), gaps.reshape(-1, 8), jnp.zeros_like(grid)
    _, gaps, ties = lax.while_loop(lambda found: max_over_lanes(found[0]), settle, found)
    return block + gaps.reshape(size), ties.reshape(size)


def _by_sorting(codes: Array) -> tuple[Array, Array]:
    """Sort once, then skip to each value's first right-hand neighbour of earlier arrival.

    A stable sort puts equal values in order of arrival, so that neighbour is strictly larger.
    """
    size = len(codes)
    places = jnp.arange(size, dtype=jnp.int32)
    ordered, arrival = lax.sort((codes, places), num_keys=1, is_stable=True)

    # A tree of range minima: level k holds the earliest arrival in each aligned run of 2^k places.
    depth = size.bit_length()
    levels = [jnp.pad(arrival, (0, 2**depth - size), constant_values=-1)]
    for _ in range(depth - 1):
        levels.append(levels[-1].reshape(-1, 2).min(1))
    heap = jnp.concatenate([jnp.full(2, -1, jnp.int32), *reversed(levels)])

    def climb(_: int, node: Array) -> Array:
        # Move to the next run on the right, as high in the tree as it goes.
        return jnp.where(heap[node] < arrival, node, jnp.where(node & 1, (node + 1) >> 1, node + 1))

    def descend(_: int, node: Array) -> Array:
        left = jnp.minimum(2 * node, len(heap) - 2)
        return jnp.where(node >= 2**depth, node, left + (heap[left] >= arrival))

    node = lax.fori_loop(0, 2 * depth, climb, 2**depth + places + 1)
    found = lax.fori_loop(0, depth, descend, node) - 2**depth
    above = jnp.append(ordered, top_code())[jnp.minimum(found, size)]

    opens_run = (places == 0) | (ordered != jnp.roll(ordered, 1))
    ties = places - lax.cummax(jnp.where(opens_run, places, 0))
    rank = jnp.zeros_like(places).at[arrival].set(places, unique_indices=True)
    return above[rank], ties[rank]
