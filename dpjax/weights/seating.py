"""The protocols through which samplers seat rows when the weights are not truncated."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array


@dataclasses.dataclass
class Seating:
    """The prior of a partition, with the weights integrated out. As it stands, it is an urn's.

    A row joins a cluster of m rows with weight m - `discount`, or opens one with `opening_weight`
    of the number of clusters. Weights that depend on x multiply both by a reach.
    """

    discount: Any
    opening_weight: Callable[[Array], Any]

    reserved: ClassVar[int] = 0
    """How many slots besides the last may not hold a cluster."""

    def tally(self, x: Any) -> Array:
        """A vector for one row. A cluster's reach depends on the sum over its rows."""
        return jnp.zeros(0, float)

    def describe(self, tally: Array) -> Array:
        """What `log_reach` needs of a cluster, which may be empty, as a vector."""
        return tally

    def log_reach(self, descriptions: Array, x: Any) -> Any:
        """For K clusters and one row."""
        return 0.0

    def log_split(self, sides: Array, x: Any) -> Any:
        """What the reaches add to the log prior of two sets of rows [2, N] apart, not together."""
        return 0.0

    def log_affinity(self, x: Any, others: Any) -> Array | None:
        """For proposals: how well rows at `others` suit a cluster at x; None if all alike."""
        return None

    def settled(self, key: Array, state: Any, labels: Array, x: Any, slots: Array) -> Any:
        """The weights' state, fit for `update` after the clusters in `slots` have changed."""
        return state
