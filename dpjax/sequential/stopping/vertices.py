"""The partition vertices that outlive an interval, and their thinning (Algorithm 2)."""

import functools
from typing import Self

import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.lanes import max_over_lanes
from dpjax.core.numerics import real, to_ordered
from dpjax.core.ordering import merged_at
from dpjax.core.pytree import Pytree
from dpjax.core.status import Status, flag
from dpjax.sequential.stopping.neighbours import CHUNK, top_code

_STRETCH = 256
"""Thinning fills this many places at a time, so that it costs nothing for unused room."""


class Vertices(Pytree):
    """Ordered codes of sample values: `count` real ones, rising, then `top_code` as padding."""

    codes: Array
    count: Array

    @classmethod
    def of(cls, values: Array, live: Array, spare: int) -> Self:
        """The `live` ones of `values` [K], with room for `spare` more."""
        codes = jnp.sort(jnp.where(live, to_ordered(values), top_code()))
        # Saved states have lengths that are rounded up in this way.
        padding = spare + -(len(values) + spare) % CHUNK
        padded = jnp.concatenate([codes, jnp.full(padding, top_code())])
        return cls(padded, jnp.sum(live, dtype=jnp.int32))

    def thinned(self, values: Array, live: Array, fraction: Array) -> tuple[Self, Array]:
        """Add the `live` ones of `values`, then keep k = floor(fraction M) of all M vertices.

        Those kept have the ranks floor((i + 1/2) M / k). Returns the vertices and a status.
        """
        capacity = len(self.codes)
        new = jnp.where(live, to_ordered(values), top_code())
        counts = self.count, jnp.sum(live, dtype=jnp.int32)
        total = counts[0] + counts[1]
        wanted = jnp.floor(fraction * real(total)).astype(jnp.int32)
        count, size = jnp.minimum(wanted, capacity), min(capacity, _STRETCH)
        new = _sorted(new, live)

        def choose(index: Array, codes: Array) -> Array:
            start = jnp.minimum(index * size, capacity - size)
            places = start + jnp.arange(size, dtype=jnp.int32)
            ranks = _scaled(2 * jnp.minimum(places, count) + 1, total, 2 * jnp.maximum(count, 1))
            chosen = jnp.where(
                places < count, merged_at(self.codes, new, counts, ranks), top_code()
            )
            return lax.dynamic_update_slice(codes, chosen, (start,), allow_negative_indices=False)

        codes = jnp.full(capacity, top_code())
        if capacity:
            codes = lax.fori_loop(jnp.int32(0), max_over_lanes(-(-count // size)), choose, codes)
        return self.replace(codes=codes, count=count), flag(wanted > capacity, Status.VERTICES_FULL)


def _sorted(codes: Array, live: Array) -> Array:
    """`codes`, which are `top_code` where not `live`, sorted little further than the last live."""
    if not len(codes):
        return top_code()[None]

    def sort(size: int) -> Array:
        return lax.dynamic_update_slice(codes, lax.sort(codes[:size], is_stable=False), (0,))

    sizes = sorted({min(size, len(codes)) for size in (384, 1536, len(codes))})
    used = max_over_lanes(jnp.where(live, jnp.arange(1, len(live) + 1, dtype=jnp.int32), 0))
    tier = jnp.sum(used > jnp.asarray(sizes, jnp.int32))
    return lax.switch(tier, [functools.partial(sort, size) for size in sizes])


def _scaled(numbers: Array, numerator: Array, denominator: Array) -> Array:
    """floor(numbers * numerator / denominator), exactly, though the product may overflow int32."""
    inverse = 1 / real(denominator)
    guess = (real(numbers) * (real(numerator) * inverse)).astype(jnp.int32)

    def remainder(quotient: Array) -> Array:
        # Both products may wrap around, but their difference is small and so comes out right.
        return numbers * numerator - quotient * denominator

    nearest = guess + jnp.floor(real(remainder(guess)) * inverse + 0.5).astype(jnp.int32)
    return nearest - (remainder(nearest) < 0).astype(jnp.int32)
