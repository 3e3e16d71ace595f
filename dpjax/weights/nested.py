"""Sticks whose atoms are Dirichlet processes (Dunson and Park 2008)."""

from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.pytree import Pytree, Requirement, require_size, static
from dpjax.core.sticks import draw_sticks, log_stick_weights
from dpjax.distributions.learnable import POSITIVE, Values
from dpjax.weights.dependent import Dependent
from dpjax.weights.sticks import Sticks


class NestedState(Pytree):
    """The `outer` sticks' state, and the `logits` [sticks, width - 1] of the inner ones."""

    outer: Any
    own_values: Values
    logits: Array
    capacity: int = static()

    @property
    def values(self) -> Values:
        return self.outer.values | self.own_values

    @property
    def log_inner(self) -> Array:
        """Each atom's log share of its stick, shape [sticks, width]."""
        log_sigmoid = jax.nn.log_sigmoid
        return jax.vmap(log_stick_weights)(log_sigmoid(self.logits), log_sigmoid(-self.logits))


class Nested(Dependent):
    """Each stick of `outer` shares its weight among the atoms of a Dirichlet process of its own.

    Component k * `width` + m is atom m of stick k. The very last takes what the sticks leave.

    Args:
        outer: the `Sticks` weights.
        atom_concentration: that of the inner processes; a distribution here is its prior.
        width: the atoms of each. The last stands for all the rest, and counts as unassigned mass:
            on average (a / (1 + a)) ** (`width` - 1) at concentration a.
    """

    outer: Sticks
    atom_concentration: Any = 0.5
    width: int = static(default=8)

    domains: ClassVar = {"atom_concentration": POSITIVE}

    def __post_init__(self) -> None:
        if not isinstance(self.outer, Sticks):
            raise TypeError("Nested takes KernelSticks, LocalDirichlet or ProbitSticks")
        require_size("width", self.width, low=2, high=64)
        super().__post_init__()

    def covariate_requirements(self, x: Any) -> Iterable[Requirement] | None:
        return self.outer.covariate_requirements(x)

    def fit_requirements(self, x: Any) -> Iterable[Requirement]:
        return self.outer.fit_requirements(x)

    def sample_state(self, key: Array, capacity: int) -> NestedState:
        outer_key, value_key, stick_key = jax.random.split(key, 3)
        count, values = self._num_sticks(capacity), self.draw_values(value_key)
        ones = jnp.ones((count, self.width - 1), float)
        logits = draw_sticks(stick_key, ones, self.given(values).atom_concentration)
        return NestedState(self.outer.sample_state(outer_key, count + 1), values, logits, capacity)

    def log_weights(self, state: NestedState, x: Any) -> Array:
        outer = self.outer.log_weights(state.outer, x)
        inner = (outer[:-1, None] + state.log_inner).ravel()
        spare = jnp.full(state.capacity - 1 - len(inner), -jnp.inf, inner.dtype)
        return jnp.concatenate([inner, spare, outer[-1:]])

    def unassigned_mass(self, state: NestedState, x: Any) -> Array:
        outer = self.outer.log_weights(state.outer, x)
        return jnp.exp(outer[-1]) + jnp.exp(outer[:-1] + state.log_inner[:, -1]).sum()

    def grown(self, state: NestedState, capacity: int) -> NestedState:
        count = self._num_sticks(capacity)
        logits = jnp.pad(state.logits, ((0, count - len(state.logits)), (0, 0)))
        outer = self.outer.grown(state.outer, count + 1)
        return NestedState(outer, state.own_values, logits, capacity)

    def slots_needed(self, num_rows: int, leftover_rows: float) -> int:
        return self.width * self.outer.slots_needed(num_rows, leftover_rows)

    def _num_sticks(self, capacity: int) -> int:
        if capacity <= self.width:
            raise ValueError(
                f"these Nested weights need a capacity above their width, {self.width}"
            )
        return (capacity - 1) // self.width

    def _by_stick(self, by_component: Array) -> Array:
        """[K, ...] as [sticks, width, ...], without the components that belong to no stick."""
        count = self._num_sticks(len(by_component))
        return by_component[: count * self.width].reshape(
            count, self.width, *by_component.shape[1:]
        )
