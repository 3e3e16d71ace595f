"""Groups that share their clusters: what the hierarchical processes have in common."""

import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree, Requirement, is_concrete, require_size, static
from dpjax.distributions.learnable import Values
from dpjax.weights.dependent import Dependent
from dpjax.weights.pitman_yor import PitmanYor

MOST_GROUPS = 2**13

_UNPACKED_GROUPS = 256
_STEPS_A_NAT, _NO_WEIGHT = 2**10, 2**16 - 1


class HierarchyState(Pytree):
    """One draw of a hierarchy's weights. Read a group's with the weights' `log_weights`.

    Attributes:
        values: the learned hyperparameters.
        log_top: the shared log weights [K], in descending order but for the last.
        groups: each group's log weights [G, K]; beyond 256 groups, packed in 16 bits.
        log_strengths: with a discount, each group's weight [G] for opening a table; else None.
    """

    values: Values
    log_top: Array
    groups: Array
    log_strengths: Array | None


class Hierarchical(Dependent):
    """Top weights that all groups share, and each group's own weights scattered around them.

    A group's rows sit at tables, and each table draws its cluster from the top weights. Given how
    many tables each cluster has, the top level is an ordinary urn whose rows are the tables.

    Args:
        num_groups: x is a row's group, 0 to `num_groups` - 1. Any other x stands for a new group,
            whose predictive weights are the top ones.
        concentration: the larger it is, the more alike the groups are.
        top_concentration: the larger it is, the more clusters there are.
        column: where x has several columns for the components' sake, the one with the group.
            The components read the others.
    """

    num_groups: int = static()
    concentration: Any = 1.0
    top_concentration: Any = 1.0
    column: int | None = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._assign(num_groups=require_size("num_groups", self.num_groups, high=MOST_GROUPS))
        if self.column is not None:
            self._assign(column=require_size("column", self.column, low=0))
        super().__post_init__()
        if any(map(self._shape_of, self.domains)):
            raise ValueError(f"{type(self).__name__} takes single numbers; vmap over several")

    def covariate_requirements(self, x: Any) -> Iterable[Requirement]:
        shape = getattr(x, "shape", None)
        if self.column is None:
            yield (
                shape is not None and shape[1:] in ((), (1,)),
                f"{type(self).__name__} needs each row's group as x, of shape [rows]; got {shape}",
            )
        else:
            yield (
                shape is not None and len(shape) == 2 and self.column < shape[1],
                f"x must be a table with each row's group in column {self.column}; got {shape}",
            )

    @property
    def group_column(self) -> int | None:
        return self.column or 0

    def fit_requirements(self, x: Any) -> Iterable[Requirement]:
        if is_concrete(x):
            codes = np.asarray(x).reshape(len(x), -1)[:, self.column or 0]
            known = np.isin(codes, np.arange(self.num_groups))
            yield (
                known,
                f"row {np.argmin(known)} of x is in none of the model's {self.num_groups} groups; "
                "build a preset from the x that it is fitted to, or number the groups from 0",
            )

    def log_weights(self, state: HierarchyState, x: Any) -> Array:
        group = self._group(x)
        own = unpacked(jnp.asarray(state.groups)[jnp.minimum(group, self.num_groups - 1)])
        return jnp.where(group < self.num_groups, own, state.log_top)

    def sample_state(self, key: Array, capacity: int) -> HierarchyState:
        top_key, strength_key, group_key = jax.random.split(key, 3)
        values, log_top = self._sample_top(top_key, capacity)
        nobody = jnp.zeros((self.num_groups, capacity), jnp.int32)
        log_strengths = self.given(values)._draw_strengths(strength_key, nobody)
        return self._draw(group_key, values, log_top, log_strengths, nobody, nobody)

    def grown(self, state: HierarchyState, capacity: int) -> HierarchyState:
        def widened(logs: Array) -> Array:
            nothing = _NO_WEIGHT if logs.dtype == jnp.uint16 else -jnp.inf
            spare = jnp.full((*logs.shape[:-1], capacity - logs.shape[-1]), nothing, logs.dtype)
            return jnp.concatenate([logs[..., :-1], spare, logs[..., -1:]], axis=-1)

        return state.replace(log_top=widened(state.log_top), groups=widened(state.groups))

    def slots_needed(self, num_rows: int, leftover_rows: float) -> int:
        """For groups of one size, which have the most tables."""
        if (part := self._typical()) is None:
            return super().slots_needed(num_rows, leftover_rows)
        count = min(self.num_groups, num_rows)
        tables = count * part._within().expected_clusters(math.ceil(num_rows / count))
        return part._top().slots_needed(math.ceil(tables), leftover_rows)

    def tolerated_overflow(self, num_rows: int) -> float:
        return 0.25

    def _top(self) -> PitmanYor:
        """The urn of tables."""
        raise NotImplementedError

    def _within(self) -> PitmanYor:
        """The urn that seats one group's rows at tables."""
        raise NotImplementedError

    def _draw_masses(self, key: Array, log_priors: Array, counts: Array, tables: Array) -> Array:
        """The cells' log weights, on a scale that each group's cells share."""
        raise NotImplementedError

    def _draw_strengths(self, key: Array, tables: Array) -> Array | None:
        """The state's `log_strengths`, given the tables [G, K]."""
        return None

    def _log_priors(self, log_top: Array, log_strengths: Array | None) -> Array:
        """Each cell's log weight [G, K] for opening a table."""
        if log_strengths is None:
            log_strengths = jnp.full(self.num_groups, jnp.log(self.concentration))
        return log_strengths[:, None] + log_top

    def _draw(
        self,
        key: Array,
        values: Values,
        log_top: Array,
        log_strengths: Array | None,
        tables: Array,
        counts: Array,
    ) -> HierarchyState:
        part = self.given(values)
        masses = part._draw_masses(key, part._log_priors(log_top, log_strengths), counts, tables)
        return HierarchyState(values, log_top, packed(jax.nn.log_softmax(masses)), log_strengths)

    def _sample_top(self, key: Array, capacity: int) -> tuple[Values, Array]:
        value_key, stick_key = jax.random.split(key)
        values = self.draw_values(value_key)
        log_top = self.given(values)._top().sample_log_weights(stick_key, capacity)
        return values, log_top[descending(log_top)]

    def _group(self, x: Array) -> Array:
        """One row's group, or `num_groups` for a new one."""
        code = jnp.ravel(x)[self.column or 0]
        known = (code >= 0) & (code < self.num_groups) & (code == jnp.floor(code))
        return jnp.where(known, code, self.num_groups).astype(jnp.int32)


def descending(log_top: Array) -> Array:
    return jnp.append(jnp.argsort(-log_top[:-1]), len(log_top) - 1).astype(jnp.int32)


def packed(log_weights: Array) -> Array:
    """Many groups' weights [G, K] are most of a fit's memory, so they are rounded to 0.05%."""
    if len(log_weights) <= _UNPACKED_GROUPS:
        return log_weights
    return jnp.minimum(jnp.round(-_STEPS_A_NAT * log_weights), _NO_WEIGHT).astype(jnp.uint16)


def unpacked(stored: Array) -> Array:
    if stored.dtype != jnp.uint16:
        return stored
    return jax.nn.log_softmax(
        jnp.where(stored < _NO_WEIGHT, -real(stored) / _STEPS_A_NAT, -jnp.inf)
    )
