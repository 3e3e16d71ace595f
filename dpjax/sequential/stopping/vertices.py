"""The partition vertices that outlive an interval, and their thinning (Algorithm 2)."""

import functools
from typing import Self

import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.lanes import max_over_lanes
from dpjax.core.numerics import real, to_ordered
from dpjax.core.pytree import Pytree
from dpjax.core.status import Status, flag
from dpjax.sequential.stopping.neighbours import CHUNK, top_code


class Vertices(Pytree):
    """Ordered codes of sample values: `count` real ones, then `top_code` as padding."""

    codes: Array
    count: Array

    @classmethod
    def of(cls, values: Array, live: Array, spare: int) -> Self:
        """The `live` ones of `values` [K], with room for `spare` more."""
        codes = jnp.sort(jnp.where(live, to_ordered(values), top_code()))
        padding = spare + -(len(values) + spare) % CHUNK
        padded = jnp.concatenate([codes, jnp.full(padding, top_code())])
        return cls(padded, jnp.sum(live, dtype=jnp.int32))

    def thinned(self, values: Array, live: Array, fraction: Array) -> tuple[Self, Array]:
        """Add the `live` ones of `values`, then keep k = floor(fraction M) of all M vertices.

        Those kept have the ranks floor((i + 1/2) M / k). Returns the vertices and a status.
        """
        capacity = len(self.codes)
        new = jnp.where(live, to_ordered(values), top_code())
        pool = jnp.concatenate([self.codes, jnp.full(len(new), top_code())])
        pool = lax.dynamic_update_slice(pool, new, (self.count,))
        total = self.count + jnp.sum(live, dtype=jnp.int32)
        wanted = jnp.floor(fraction * real(total)).astype(jnp.int32)
        count = jnp.minimum(wanted, capacity)

        def choose(size: int) -> Array:
            places = jnp.arange(min(size, capacity), dtype=jnp.int32)
            ordered = lax.sort(pool[:size], is_stable=False)
            chosen = ordered[_scaled(2 * places + 1, total, 2 * jnp.maximum(count, 1))]
            chosen = jnp.where(places < count, chosen, top_code())
            return jnp.concatenate([chosen, jnp.full(capacity - len(places), top_code())])

        # Sorting is most of Algorithm 2's cost, so sort little more than the part in use.
        sizes = sorted({min(size, len(pool)) for size in (1536, 6144, len(pool))})
        used = self.count + jnp.where(live, jnp.arange(len(live)) + 1, 0).max(initial=0)
        tier = max_over_lanes(jnp.sum(used > jnp.asarray(sizes)))
        codes = lax.switch(tier, [functools.partial(choose, size) for size in sizes])
        return self.replace(codes=codes, count=count), flag(wanted > capacity, Status.VERTICES_FULL)


def _scaled(numbers: Array, numerator: Array, denominator: Array) -> Array:
    """floor(numbers * numerator / denominator), exactly, though the product may overflow int32."""
    guess = (real(numbers) * (real(numerator) / real(denominator))).astype(jnp.int32)
    # Both products may wrap around, but their difference is small and so comes out right.
    return guess + (numbers * numerator - guess * denominator) // denominator
