"""Groups that share their clusters: what the hierarchical processes have in common."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln

from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree, Requirement, is_concrete, require_size, static
from dpjax.core.special import log_rising
from dpjax.data.rows import cluster_sizes
from dpjax.distributions.learnable import Values
from dpjax.weights.base import Restrictable, UrnState
from dpjax.weights.dependent import Dependent
from dpjax.weights.pitman_yor import PitmanYor

MOST_GROUPS = 2**13

_UNPACKED_GROUPS, _REDRAWN_GROUPS, _MOST_PASSES = 256, 32, 8
_STEPS_A_NAT, _NO_WEIGHT = 2**10, 2**16 - 1


class HierarchyState(Pytree):
    """One draw of a hierarchy's weights. Read a group's with the weights' `log_weights`.

    Attributes:
        values: the learned settings.
        log_top: the shared log weights [K], in descending order but for the last.
        groups: each group's log weights [G, K]; beyond 256 groups, packed in 16 bits.
        log_strengths: with a discount, each group's weight [G] for opening a table; else None.
    """

    values: Values
    log_top: Array
    groups: Array
    log_strengths: Array | None


class Hierarchical(Dependent, Restrictable):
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
        own = _unpacked(jnp.asarray(state.groups)[jnp.minimum(group, self.num_groups - 1)])
        return jnp.where(group < self.num_groups, own, state.log_top)

    def sample_state(self, key: Array, capacity: int) -> HierarchyState:
        top_key, strength_key, group_key = jax.random.split(key, 3)
        values, log_top = self._sample_top(top_key, capacity)
        nobody = jnp.zeros((self.num_groups, capacity), jnp.int32)
        log_strengths = self.given(values)._draw_strengths(strength_key, nobody)
        return self._draw(group_key, values, log_top, log_strengths, nobody, nobody)

    def start(self, key: Array, labels: Array, x: Any, capacity: int) -> HierarchyState:
        """Every group begins at the rows' overall shares, so that none starts out on its own."""
        sizes = cluster_sizes(labels, capacity) + 1 / capacity
        log_top = jnp.log(real(sizes / sizes.sum()))
        groups = _packed(jnp.broadcast_to(log_top, (self.num_groups, capacity)))
        return HierarchyState(self.central_values(), log_top, groups, None)

    def update(
        self, key: Array, state: HierarchyState, labels: Array, sizes: Array, x: Any
    ) -> tuple[HierarchyState, Array]:
        """Tables, settings and top weights with the groups' weights summed out; then those."""
        counts = self._counts(labels, jax.vmap(self._group)(x), len(sizes))
        # A row in no known group is a group, and so a table, by itself.
        strays, urn = sizes - counts.sum(0), self._top()

        def one_pass(index: Array, carry: Any) -> Any:
            (values, log_top, log_strengths, _), order = carry
            keys, part = jax.random.split(jax.random.fold_in(key, index), 4), self.given(values)
            seated, log_priors = counts[:, order], part._log_priors(log_top, log_strengths)
            tables = part._draw_tables(keys[0], log_priors, seated, len(labels))
            top = UrnState({name: values[f"top_{name}"] for name in urn.priors}, real(0), log_top)
            top, moves = urn.update(keys[1], top, labels, tables.sum(0) + strays[order], None)
            shared = {f"top_{name}": value for name, value in top.values.items()}
            own = {name: value for name, value in values.items() if name not in shared}
            own = self.given(shared)._update_settings(keys[2], own, seated, tables, len(labels))
            log_strengths = self.given(own)._draw_strengths(keys[3], tables)
            # Moves that pick slots by their place must learn from it nothing but the top weights.
            ranked = _descending(top.log_weights)
            drawn = own | shared, top.log_weights[ranked], log_strengths, tables[:, moves[ranked]]
            return drawn, order[moves[ranked]]

        # Tables and settings hold each other back, and for few groups a pass costs little.
        passes = min(2 + 4 * len(labels) // counts.size, _MOST_PASSES)
        start = state.values, state.log_top, state.log_strengths, counts
        drawn, order = lax.fori_loop(
            0, passes, one_pass, (start, jnp.arange(len(sizes), dtype="i4"))
        )
        values, log_top, log_strengths, tables = drawn
        group_key = jax.random.fold_in(key, passes)
        return self._draw(
            group_key, values, log_top, log_strengths, tables, counts[:, order]
        ), order

    def _restricted(
        self, key: Array, state: HierarchyState, slots: Array, labels: Array, x: Any
    ) -> Callable[[Array, Array], tuple[HierarchyState, Array]]:
        """Only the groups with the most rows here are redrawn; a small one has no far way to walk.

        The state is left as it is, since `update` does not read the groups' weights.
        """
        groups, count = jax.vmap(self._group)(x), min(self.num_groups, _REDRAWN_GROUPS)
        among = jnp.where((labels == slots[:, None]).any(0), groups, -1)
        largest = lax.top_k(cluster_sizes(among, self.num_groups), count)[1]
        ranks = jnp.full(self.num_groups + 1, -1).at[largest].set(jnp.arange(count))[groups]
        held = jnp.vstack([_unpacked(state.groups), state.log_top])[:, slots].T[:, groups]
        part = self.given(state.values)
        log_priors = part._log_priors(state.log_top, state.log_strengths)[largest][:, slots].T

        def redraw(key: Array, places: Array) -> tuple[HierarchyState, Array]:
            table_key, mass_key = jax.random.split(key)
            cells = jnp.where((places < 0) | (ranks < 0), -1, places * count + ranks)
            counts = cluster_sizes(cells, log_priors.size).reshape(log_priors.shape)
            tables = part._draw_tables(table_key, log_priors, counts, len(places))
            log_masses = part._draw_masses(mass_key, log_priors, counts, tables)
            return state, jnp.where(ranks < 0, held, log_masses[:, ranks])

        return redraw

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

    def _log_unassigned(self, state: HierarchyState) -> Array:
        """The top weight, which is the mean of a group's."""
        return state.log_top[..., -1]

    def _top(self) -> PitmanYor:
        """The urn of tables."""
        raise NotImplementedError

    def _within(self) -> PitmanYor:
        """The urn that seats one group's rows at tables."""
        raise NotImplementedError

    def _draw_tables(self, key: Array, log_priors: Array, counts: Array, most: int) -> Array:
        """For a matrix of cells, each a group's slot, with at most `most` rows in all."""
        raise NotImplementedError

    def _update_settings(
        self, key: Array, values: Values, counts: Array, tables: Array, most: int
    ) -> Values:
        """The groups' settings given the tables, where the top's are numbers."""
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
        return HierarchyState(values, log_top, _packed(jax.nn.log_softmax(masses)), log_strengths)

    def _sample_top(self, key: Array, capacity: int) -> tuple[Values, Array]:
        value_key, stick_key = jax.random.split(key)
        values = self.draw_values(value_key)
        log_top = self.given(values)._top().sample_log_weights(stick_key, capacity)
        return values, log_top[_descending(log_top)]

    def _group(self, x: Array) -> Array:
        """One row's group, or `num_groups` for a new one."""
        code = jnp.ravel(x)[self.column or 0]
        known = (code >= 0) & (code < self.num_groups) & (code == jnp.floor(code))
        return jnp.where(known, code, self.num_groups).astype(jnp.int32)

    def _counts(self, labels: Array, groups: Array, capacity: int) -> Array:
        """The rows [G, K] that each known group has in each slot."""
        cells = jnp.where(labels < 0, -1, groups * capacity + labels)
        return cluster_sizes(cells, self.num_groups * capacity).reshape(-1, capacity)


def distinct(counts: Array, most: int) -> tuple[Array, Array]:
    """The values among `counts` [G], which add up to at most `most`, and how often each occurs.

    Thousands of groups have few distinct sizes, so a likelihood need not visit them all.
    """
    size = min(len(counts), math.isqrt(2 * most) + 1)
    values, times = jnp.unique(counts, return_counts=True, size=size, fill_value=0)
    return real(jnp.maximum(values, 1)), real(times)


def log_arrivals(concentration: Array, sizes: Array, times: Array) -> Array:
    """Over groups, the sum of log((a + 1) ... (a + size - 1) / (size - 1)!) at concentration a."""
    # As in `PitmanYor`: rising from the larger end keeps float32's digits.
    small, large = jnp.minimum(sizes, concentration + 1), jnp.maximum(sizes, concentration + 1)
    return jnp.sum(times * (log_rising(large, small - 1) - gammaln(small)))


def _descending(log_top: Array) -> Array:
    return jnp.append(jnp.argsort(-log_top[:-1]), len(log_top) - 1).astype(jnp.int32)


def _packed(log_weights: Array) -> Array:
    """Many groups' weights [G, K] are most of a fit's memory, so they are rounded to 0.05%."""
    if len(log_weights) <= _UNPACKED_GROUPS:
        return log_weights
    return jnp.minimum(jnp.round(-_STEPS_A_NAT * log_weights), _NO_WEIGHT).astype(jnp.uint16)


def _unpacked(stored: Array) -> Array:
    if stored.dtype != jnp.uint16:
        return stored
    return jax.nn.log_softmax(
        jnp.where(stored < _NO_WEIGHT, -real(stored) / _STEPS_A_NAT, -jnp.inf)
    )
