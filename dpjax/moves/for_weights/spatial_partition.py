"""The prior of a partition under a spatial normalized measure, with the jumps integrated out."""

from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp

from dpjax.core.numerics import real
from dpjax.core.problems import Option, Problem
from dpjax.core.pytree import Requirement
from dpjax.core.variates import choose, open_uniform
from dpjax.moves.partitions import Restaurant, partition_prior
from dpjax.moves.spatial import index_counts, with_new_latents
from dpjax.weights.spatial.measure import (
    FRESH_COMPONENTS,
    SpatialState,
    count_table,
)
from dpjax.weights.spatial.process import SpatialGamma

_MOST_CELLS = 2**20


class SpatialPartition(Restaurant):
    """Given u, a cluster of n rows weighs the sum of mass * tilt ** (discount - n) over regions."""

    reserved: ClassVar = FRESH_COMPONENTS

    @classmethod
    def requirements(cls, weights: SpatialGamma) -> Iterable[Requirement]:
        regions = jax.eval_shape(lambda part: part.given(part.central_values())._regions(), weights)
        yield (
            len(regions.masses) * weights.layout.count <= _MOST_CELLS,
            Problem(
                f"the collapsed method sums over regions for every row, so regions times "
                f"indices may be at most {_MOST_CELLS:,}; got {len(regions.masses):,} "
                f"times {weights.layout.count:,}",
                "use ",
                Option("method", "blocked"),
                ", which samples the same posterior",
            ),
        )

    @classmethod
    def with_new_latents(cls, key: Array, weights: Any, state: Any, labels: Array, x: Any) -> Any:
        return with_new_latents(key, weights, state, index_counts(weights, labels, x))

    def __init__(self, weights: SpatialGamma, state: SpatialState) -> None:
        super().__init__(weights, state)
        self.layout, self.regions = weights.layout, self.weights._regions()
        self.log_tilts = jax.nn.softplus(self.regions.log_sum_by_region(state.log_latents))
        # Built here, it stays out of the loop over rows; XLA drops it if that loop is absent.
        self._cover = real(self.regions.cover)
        # At a small mass the tilts span too many orders of magnitude for one common scale.
        self._log_opening = self.regions.log_sum_by_index(
            jnp.log(self.regions.masses) + (self.discount - 1) * self.log_tilts
        )

    def row_statistics(self, x: Array) -> Array:
        return real(self.weights._index(x)[0] == jnp.arange(self.layout.count))

    def describe(self, counts: Array) -> Array:
        log_terms = self._log_terms(counts)
        log_joined = log_terms - self.log_tilts
        shares = jnp.exp(log_joined - log_joined.max())
        log_sums = jnp.log(jnp.matmul(shares, self._cover, precision="highest")) + log_joined.max()
        return jnp.where(counts.sum() > 0, log_sums - logsumexp(log_terms), self._log_opening)

    def opening_weight(self, num_clusters: Array) -> float:
        return 1.0

    def log_priors(self, sizes: Array, descriptions: Array, x: Any) -> tuple[Array, Array]:
        log_priors, crowded = super().log_priors(sizes, descriptions, x)
        return log_priors + descriptions[:, self.weights._index(x)[0]], crowded

    def log_split(
        self, key: Array, merged: Array, pair: Array, sides: Array, x: Any
    ) -> tuple[Array, Array]:
        ratio, vacant = super().log_split(key, merged, pair, sides, x)
        labels = jnp.where(sides.any(0), sides[1].astype(jnp.int32), -1)
        counts = count_table(labels, self.weights._index(x), 2, self.layout.count)
        counts = jnp.concatenate([counts, counts.sum(0, keepdims=True)])
        first, second, both = logsumexp(jax.vmap(self._log_terms)(counts), axis=1)
        return ratio + first + second - both, vacant

    def log_affinity(self, x: Array, others: Array) -> Array:
        """The log of the mass that they share, kept finite."""
        covering = self.regions.covering(self.weights._index(x)[0])
        log_masses = jnp.where(covering, jnp.log(self.regions.masses), -jnp.inf)
        log_shared = jnp.maximum(self.regions.log_sum_by_index(log_masses), -50)
        return log_shared[self.weights._index(others)]

    def settled(self, key: Array, labels: Array, x: Array, changed: Array) -> SpatialState:
        """With those clusters' regions drawn afresh."""
        state, index = self.state, self.weights._index(x)
        counts = count_table(labels, index, len(state.regions), self.layout.count)[changed]
        drawn = lax.map(
            lambda each: choose(each[0], self._log_terms(each[1])),
            (open_uniform(key, changed.shape), counts),
        )
        return state.replace(regions=state.regions.at[changed].set(jnp.maximum(drawn, 0)))

    def overflow(self, labels: Array) -> Array:
        return self.state.log_bound == jnp.inf

    def _log_terms(self, counts: Array) -> Array:
        everywhere = jnp.arange(len(self.log_tilts))[None]
        log_terms = jnp.log(self.regions.masses) + (self.discount - counts.sum()) * self.log_tilts
        return jnp.where(self.regions.holds(everywhere, counts[None] > 0)[0], log_terms, -jnp.inf)


partition_prior.register(SpatialGamma, lambda _: SpatialPartition)
