"""For each new sample, the nearest earlier one strictly above it, and its ties.

That is all Algorithm 1 needs of the data. Values are ordered unsigned codes (`to_ordered`), so
`other - code - 1` wraps around for anything at or below `code`, and one running minimum finds the
nearest value above. Three searches give the same answer at different sizes.
"""

import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.lanes import max_over_lanes
from dpjax.core.numerics import to_ordered

CHUNK = 32
"""XLA's CPU backend fuses a reduction of up to this many terms, and materializes longer ones."""

SHORT_BLOCK = 128


def top_code() -> Array:
    """The code of infinity, which also pads buffers."""
    return to_ordered(jnp.asarray(jnp.inf, float))


def find_neighbours(
    kept: Array, num_kept: Array, codes: Array, start: Array, size: int
) -> tuple[Array, Array]:
    """Neighbours of `codes[start : start + size]` among `kept` and the codes before each.

    Args:
        kept: vertices from earlier intervals, padded with `top_code`; a multiple of `CHUNK` long.
        num_kept: how many of them are real.
        codes: the interval's samples.

    Returns:
        The code next above (`top_code` if none) and the number of ties, each of shape [size].
    """
    if size == 1:
        return _one(kept, codes, start)
    if size <= SHORT_BLOCK and size % CHUNK == 0:
        return _pairwise(kept, num_kept, codes, start, size)
    above, ties = _by_sorting(jnp.concatenate([kept, codes]))
    offset = len(kept) + start
    return lax.dynamic_slice(above, (offset,), (size,)), lax.dynamic_slice(ties, (offset,), (size,))


def _one(kept: Array, codes: Array, start: Array) -> tuple[Array, Array]:
    code = codes[start]
    earlier = jnp.concatenate([kept, jnp.where(jnp.arange(len(codes)) < start, codes, top_code())])
    above = jnp.where(earlier > code, earlier, top_code()).min()
    return above[None], jnp.sum(earlier == code, dtype=jnp.int32)[None]


def _pairwise(
    kept: Array, num_kept: Array, codes: Array, start: Array, size: int
) -> tuple[Array, Array]:
    block = lax.dynamic_slice(codes, (start,), (size,))
    # A short interval's buffer is sliced a chunk at a time, so blocks start on chunk boundaries.
    chunks_before = start // CHUNK
    chunks_kept = max_over_lanes((num_kept + CHUNK - 1) // CHUNK)

    def sweep(combine, initial: Array) -> Array:  # type: ignore[no-untyped-def]
        def over(source: Array, count: Array, total: Array) -> Array:
            def visit(index: Array, total: Array) -> Array:
                chunk = lax.dynamic_slice(source, (index * CHUNK,), (CHUNK,))
                return combine(total, chunk[:, None])

            return lax.fori_loop(0, count, visit, total) if len(source) else total

        total = over(codes, chunks_before, over(kept, chunks_kept, initial))

        def visit_own(index: Array, total: Array) -> Array:
            chunk = lax.dynamic_slice(block, (index * CHUNK,), (CHUNK,))
            earlier = (index * CHUNK + jnp.arange(CHUNK))[:, None] < jnp.arange(size)
            return combine(total, jnp.where(earlier, chunk[:, None], top_code()))

        return lax.fori_loop(0, size // CHUNK, visit_own, total)

    first = block + 1
    gap = sweep(lambda gap, others: jnp.minimum(gap, (others - first).min(0)), top_code() - first)
    ties = sweep(
        lambda ties, others: ties + jnp.sum(others == block, axis=0, dtype=jnp.int32),
        jnp.zeros(size, jnp.int32),
    )
    return first + gap, ties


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
