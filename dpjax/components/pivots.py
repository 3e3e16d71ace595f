"""Sufficient statistics about a point in the cluster, for components whose rows are points."""

import copy
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.components.base import Conjugate
from dpjax.core.numerics import real
from dpjax.data.rows import Rows


class Pivoted(Conjugate):
    """Components whose statistics have their prior `mean` as origin, unless `with_origin` moved it.

    A moved copy is for use on the spot: the origin is no field, so it does not pass through `jit`.
    """

    _moved_origin: ClassVar[Array | None] = None

    @property
    def _takes_pivots(self) -> bool:
        """False in a subclass, whose own formulas may assume the usual origin."""
        raise NotImplementedError

    def statistics_origin(self, y: Any) -> Array:
        if not self._takes_pivots:
            return super().statistics_origin(y)
        return jnp.where(jnp.isnan(real(y)), self._origin, y).ravel()

    def _pivots(self, rows: Rows, labels: Array, num_slots: int) -> Array:
        if not self._takes_pivots:
            return super()._pivots(rows, labels, num_slots)
        # Column by column, since any one row may have gaps.
        y = real(rows.y)
        largest = jax.ops.segment_max(jnp.where(jnp.isnan(y), -jnp.inf, y), labels, num_slots)
        return jax.vmap(self.statistics_origin)(jnp.where(largest > -jnp.inf, largest, jnp.nan))

    def with_origin(self, pivot: Array) -> Self:
        if not self._takes_pivots:
            return self
        moved = copy.copy(self)
        moved._assign(_moved_origin=pivot.reshape(self.row_shape or ()))
        return moved

    @property
    def _origin(self) -> Any:
        return vars(self)["mean"] if self._moved_origin is None else self._moved_origin

    def _gap(self, count: Array) -> Any:
        """The prior mean, as seen from the origin of the statistics of `count` rows."""
        if self._moved_origin is None:
            return jnp.zeros(self.row_shape or (), float)
        # An empty cluster's pivot means nothing, and may be far enough to overflow.
        return jnp.where(count > 0, vars(self)["mean"] - self._moved_origin, 0)
