"""Sufficient statistics about a point in the cluster, for components whose rows are points."""

import copy
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array

from dpjax.components.base import Conjugate
from dpjax.core.numerics import real


class Pivoted(Conjugate):
    """Components whose statistics have their prior `mean` as origin, unless `with_origin` moved it.

    A moved copy is for use on the spot: the origin is no field, so it does not pass through `jit`.
    """

    _moved_origin: ClassVar[Array | None] = None

    @property
    def _moves_origin(self) -> bool:
        """False in a subclass, whose own formulas may assume the usual origin."""
        raise NotImplementedError

    def statistics_origin(self, y: Any) -> Array:
        if not self._moves_origin:
            return super().statistics_origin(y)
        return jnp.where(jnp.isnan(real(y)), self._origin, y).ravel()

    def with_origin(self, origin: Array) -> Self:
        if not self._moves_origin:
            return self
        moved = copy.copy(self)
        moved._assign(_moved_origin=origin.reshape(self.row_shape or ()))
        return moved

    @property
    def _origin(self) -> Any:
        return vars(self)["mean"] if self._moved_origin is None else self._moved_origin

    def _gap(self, count: Array) -> Any:
        """The prior mean, as seen from the origin of the statistics of `count` rows."""
        if self._moved_origin is None:
            return jnp.zeros(self.row_shape or (), float)
        # An empty cluster's origin means nothing, and may be far enough to overflow.
        return jnp.where(count > 0, vars(self)["mean"] - self._moved_origin, 0)
