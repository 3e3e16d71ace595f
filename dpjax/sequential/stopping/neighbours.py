"""For each new sample, the nearest earlier one strictly above it, and its ties.

That is all Algorithm 1 needs of the data. Values are ordered unsigned codes (`to_ordered`), so
`other - code` wraps around for anything below `code`, and one running minimum finds the nearest
value above. Three searches of an interval's own samples give the same answer at different sizes.
Vertices from earlier intervals are sorted, and so are bisected.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.lanes import max_over_lanes
from dpjax.core.numerics import from_ordered, real, to_ordered
from dpjax.core.ordering import bisect, take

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
        kept: vertices from earlier intervals, sorted and padded with `top_code`.
        num_kept: how many of them are real.
        codes: the interval's samples.
        room: how many answers are wanted. Padding is all ties, which are costly to count.

    Returns:
        The code next above (`top_code` if none) and the number of ties, each of shape [size].
    """
    if size == 1:
        above, ties = _one(codes, start)
    elif size <= SHORT_BLOCK and size % CHUNK == 0:
        above, ties = _pairwise(codes, start, size, room)
    else:
        above, ties = (lax.dynamic_slice(each, (start,), (size,)) for each in _by_sorting(codes))
    if not len(kept):
        return above, ties
    return _with_kept(
        above, ties, kept, num_kept, lax.dynamic_slice(codes, (start,), (size,)), room
    )


def _with_kept(
    above: Array, ties: Array, kept: Array, num_kept: Array, block: Array, room: Array
) -> tuple[Array, Array]:
    """The neighbours found so far for a `block` of codes, allowing for the `kept` ones too."""
    size = len(block)
    zeros = jnp.zeros(size, jnp.int32)

    def num_kept_that(holds: Callable[[Array, Array], Array]) -> Array:
        found = bisect(lambda places: holds(take(kept, places), block), zeros, num_kept)
        return jnp.minimum(found, num_kept)

    through = num_kept_that(lax.le)
    tied = (jnp.arange(size, dtype=jnp.int32) < room) & (take(kept, through - 1) == block)

    def joined(extra: Array) -> tuple[Array, Array]:
        nearest = jnp.where(through < num_kept, take(kept, through), top_code())
        return jnp.minimum(above, nearest), ties + extra

    return lax.cond(
        max_over_lanes(tied), lambda: joined(through - num_kept_that(lax.lt)), lambda: joined(zeros)
    )


def _one(codes: Array, start: Array) -> tuple[Array, Array]:
    code = codes[start]
    earlier = jnp.where(jnp.arange(len(codes), dtype=jnp.int32) < start, codes, top_code())
    above = jnp.where(earlier > code, earlier, top_code()).min()
    return above[None], jnp.sum(earlier == code, dtype=jnp.int32)[None]


def _pairwise(codes: Array, start: Array, size: int, room: Array) -> tuple[Array, Array]:
    """Compare the block with everything earlier, then go back over the few samples that tied."""
    block = lax.dynamic_slice(codes, (start,), (size,))
    places = jnp.arange(size, dtype=jnp.int32)
    above = _lowest_earlier(codes, start, size)

    def first_tied(above: Array) -> Array:
        tied = (above == block) & (places < room)
        return jnp.where(tied, places, size).reshape(-1, 8).min(0)

    # Each round settles one tie in each of eight columns, a vector's worth.
    def settle(found: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        chosen, above, ties = found
        tied = block.at[chosen].get(mode="clip")

        def combine(own: bool, index: Array, total: tuple[Array, Array]) -> tuple[Array, Array]:
            old, (gap, count) = _chunk(codes, index)[None], total
            if own:
                offsets = index * CHUNK - start + jnp.arange(CHUNK, dtype=jnp.int32)
                old = jnp.where(offsets[None] < chosen[:, None], old, top_code())
            equal = jnp.sum(old == tied[:, None], axis=1, dtype=jnp.int32)
            return jnp.minimum(gap, (old - tied[:, None] - 1).min(1)), count + equal

        total, first = (top_code() - tied - 1, jnp.zeros(8, jnp.int32)), start // CHUNK
        total = lax.fori_loop(jnp.int32(0), first, functools.partial(combine, False), total)
        last = first + size // CHUNK
        gap, count = lax.fori_loop(first, last, functools.partial(combine, True), total)
        above = above.at[chosen].set(tied + gap + 1, mode="drop")
        return first_tied(above), above, ties.at[chosen].set(count, mode="drop")

    found = first_tied(above), above, jnp.zeros_like(places)
    return lax.while_loop(lambda found: max_over_lanes(found[0] < size), settle, found)[1:]


def _lowest_earlier(codes: Array, start: Array, size: int) -> Array:
    """For each of a block's codes, the lowest earlier one at or above it, or else `top_code`."""
    # Most CPUs have a vector minimum for 32-bit integers, but at 64 bits only for floats.
    wide = codes.dtype.itemsize == 8
    keys, top = (from_ordered(codes), real(jnp.inf)) if wide else (codes, top_code())
    lowest, highest = (-np.inf, np.inf) if wide else (np.uint32(0), ~np.uint32(0))
    block = lax.dynamic_slice(keys, (start,), (size,))
    places = jnp.arange(size, dtype=jnp.int32)

    def merit(others: Array, keys: Array) -> Array:
        return jnp.where(others >= keys, others, top) if wide else others - keys

    def lesser(first: Array, second: Array) -> Array:
        # For floats `minimum` is several instructions, because it must pass NaN on.
        return lax.select(first < second, first, second) if wide else lax.min(first, second)

    def best_in(index: Array) -> Array:
        # With the chunk's axis first, its minimum needs no shuffling within a vector.
        merits = merit(_chunk(keys, index)[:, None], block[None])
        return lax.reduce(merits, highest, lesser, (0,))

    def before(index: Array, best: Array) -> Array:
        return jnp.minimum(best, best_in(index))

    def within(index: Array, best: Array) -> Array:
        floor = jnp.where(start + places >= (index + 1) * CHUNK, lowest, highest)
        return jnp.minimum(best, jnp.maximum(best_in(index), floor))

    first = start // CHUNK
    best = lax.fori_loop(jnp.int32(0), first, before, merit(top, block))
    best = lax.fori_loop(first, first + size // CHUNK - 1, within, best)
    # What is left for each is its own chunk, which shifted copies cover without a mask.
    padded = jnp.concatenate([jnp.where(first > 0, _chunk(keys, first - 1), top), block])
    for offset in range(1, CHUNK):
        best = lesser(best, merit(lax.slice(padded, (offset,), (offset + size,)), block))
    return to_ordered(best) if wide else block + best


def _chunk(values: Array, index: Array) -> Array:
    return lax.dynamic_slice(values, (index * CHUNK,), (CHUNK,), allow_negative_indices=False)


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
