"""The prior of the labels with the weights integrated out, as collapsed moves need it."""

import functools
from collections.abc import Iterable
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement
from dpjax.core.special import log_gamma_function, log_rising
from dpjax.moves.base import Move, is_registered, needs
from dpjax.weights.base import Weights


class PartitionPrior:
    """The law of one more row's label, and of a split, given the other labels.

    Attributes:
        discount: what proposals take off a cluster's size, as its weight for one more row.
    """

    discount: Any = 0.0

    @classmethod
    def requirements(cls, weights: Any) -> Iterable[Requirement]:
        """Conditions under which moving one row at a time is quick enough."""
        return ()

    @classmethod
    def capacity(cls, weights: Any, num_rows: int) -> int:
        """A truncation level for moving one row at a time."""
        return weights.slots_needed(num_rows, num_rows)

    @classmethod
    def tolerance(cls, weights: Any, num_rows: int) -> float:
        return 0.0

    @classmethod
    def with_new_latents(cls, key: Array, weights: Any, state: Any, labels: Array, x: Any) -> Any:
        """Update what this prior holds fixed, unless `WeightUpdate` does."""
        return state

    def __init__(self, weights: Any, state: Any) -> None:
        self.weights, self.state = weights.given(state.values), state

    def log_priors(self, sizes: Array, descriptions: Array, x: Any) -> tuple[Array, Array]:
        """For a row at x: each component's log weight [K], and whether none is free to open."""
        raise NotImplementedError

    def log_split(
        self, key: Array, merged: Array, pair: Array, sides: Array, x: Any
    ) -> tuple[Array, Array]:
        """The log prior of two sets of rows apart, over together; NaN if there is no room for that.

        Args:
            merged: the sizes [K] when the sets are together, in the first of the components `pair`.
            sides: the sets, shape [2, N].

        Returns:
            That ratio, and the component to which a split sends the second set.
        """
        raise NotImplementedError

    def row_statistics(self, x: Any) -> Array:
        """A vector for one row. A cluster's prior may depend on the sum over its rows."""
        return jnp.zeros(0, float)

    def describe(self, statistics: Array) -> Array:
        """What `log_priors` needs of a cluster, which may be empty, as a vector."""
        return statistics

    def log_affinity(self, x: Any, others: Any) -> Array | None:
        """For proposals: how well rows at `others` suit a cluster at x; None if all alike."""
        return None

    def settled(self, key: Array, labels: Array, x: Any, changed: Array) -> Any:
        """The weights' state, fit for `WeightUpdate` after some components' rows have changed."""
        return self.state

    def overflow(self, labels: Array) -> Any:
        """What the truncation costs, beyond rows that found no component free."""
        return 0


@functools.singledispatch
def partition_prior(weights: Weights) -> type[PartitionPrior]:
    """The kind of `PartitionPrior` that these weights have, if they integrate out."""
    raise NotImplementedError


def needs_partition_prior(move: Move, weights: Weights) -> Requirement:
    wanted = "urn weights, BetaSticks or SpatialGamma"
    return needs(move, weights, is_registered(partition_prior, weights), wanted)


class Restaurant(PartitionPrior):
    """A row joins a cluster of m rows with weight m - `discount`, or else opens a new one."""

    reserved: ClassVar[int] = 0
    """How many components besides the last may not hold a cluster."""

    def __init__(self, weights: Any, state: Any) -> None:
        super().__init__(weights, state)
        self.discount = self.weights.discount

    def opening_weight(self, num_clusters: Array) -> Any:
        raise NotImplementedError

    def log_priors(self, sizes: Array, descriptions: Array, x: Any) -> tuple[Array, Array]:
        indices, capacity, clusters = jnp.arange(len(sizes)), len(sizes), jnp.sum(sizes > 0)
        vacant = jnp.where(sizes == 0, indices, capacity).min()
        if self.reserved:
            vacant = jnp.where(clusters < capacity - 1 - self.reserved, vacant, capacity)
        opening = jnp.where(indices == vacant, self.opening_weight(clusters), 0)
        return jnp.log(jnp.where(sizes > 0, sizes - self.discount, opening)), vacant == capacity

    def log_split(
        self, key: Array, merged: Array, pair: Array, sides: Array, x: Any
    ) -> tuple[Array, Array]:
        sizes, clusters = real(sides.sum(1)), jnp.sum(merged > 0)
        small, large = sizes.min(), sizes.max()
        ratio = jnp.log(self.opening_weight(clusters)) - log_rising(large - self.discount, small)
        ratio += log_gamma_function(small - self.discount) - log_gamma_function(1.0 - self.discount)
        # The last component holds the leftover mass, so no split or its reverse may need it.
        has_room = clusters + 1 < len(merged) - self.reserved
        return jnp.where(has_room, ratio, jnp.nan), jnp.argmin(merged).astype(jnp.int32)
