"""Moves of whole tables in the Chinese restaurant franchise (Teh et al. 2006; Wang and Blei 2012).

A group's rows at one table hold each other in their cluster. Given the tables, the top level is an
ordinary Dirichlet process mixture whose rows are the tables, and its moves serve.
"""

from collections.abc import Iterable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.components.base import Conjugate
from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, require_size, static
from dpjax.core.variates import choose, open_uniform
from dpjax.data.rows import Rows
from dpjax.mixture import Mixture
from dpjax.moves.base import Move, MoveInfo, needs, needs_conjugate
from dpjax.moves.split_merge import SplitMerge
from dpjax.moves.state import ChainState
from dpjax.moves.weight_update import WeightUpdate
from dpjax.weights.base import UrnState
from dpjax.weights.hierarchical.base import descending
from dpjax.weights.hierarchical.dirichlet import HierarchicalDirichlet


class FranchiseMoves(Move):
    """Seat each group's rows at tables, draw each table's cluster, and split or merge clusters.

    It needs `HierarchicalDirichlet` weights and conjugate components. The rate is that of the
    split-merge proposals, which have the limit in float32 of `SplitMerge`.

    Args:
        num_proposals: to split or merge, each time that the move is made.
    """

    num_proposals: int = static(default=1)

    integrates_out: ClassVar = "weights", "atoms"
    _settles_weights: ClassVar = True

    def __post_init__(self) -> None:
        require_size("num_proposals", self.num_proposals)
        super().__post_init__()

    def step(
        self, key: Array, state: ChainState, model: Mixture, data: Rows
    ) -> tuple[ChainState, MoveInfo]:
        seat_key, dish_key, split_key, top_key = jax.random.split(key, 4)
        weights: Any = model.weights.given(state.weights.values)
        components, log_top = model.components.given(state.component_values), state.weights.log_top
        groups = jax.vmap(weights._group)(data.x)
        opening = jnp.where(
            groups < weights.num_groups,
            weights.concentration * jnp.exp(log_top)[state.labels],
            jnp.inf,
        )
        tables, firsts = seated(
            seat_key, groups * state.capacity + state.labels, data.mask, opening
        )
        places = jnp.arange(len(data), dtype=jnp.int32)
        units = Rows(places, None, places <= tables.max(), places)

        log_fits = components.log_likelihoods(state.atoms, data)
        log_fits = jax.vmap(lambda each: jax.ops.segment_sum(each, tables, len(data)))(log_fits)
        dishes = choose(open_uniform(dish_key, (len(data),)), log_top[:, None] + log_fits)
        dishes = jnp.where(units.mask, jnp.where(dishes < 0, state.labels[firsts], dishes), -1)

        top = model.replace(
            weights=weights._top(), components=_Tables.of(components, data, tables, firsts)
        )
        above = state.replace(
            labels=dishes, weights=UrnState({}, real(0), log_top), component_values={}
        )
        above, info = SplitMerge(num_proposals=self.num_proposals)._on_units(
            split_key, above, top, units, data
        )
        above, _ = WeightUpdate().step(top_key, above, top, units)
        # Moves that pick components by their place must learn from it nothing but the top weights.
        ranked = descending(above.weights.log_weights)
        dishes = jnp.argsort(ranked).astype(jnp.int32)[above.labels]
        return state.replace(
            labels=jnp.where(data.mask, dishes[tables], -1),
            weights=state.weights.replace(log_top=above.weights.log_weights[ranked]),
        ), info

    def requirements_on(self, model: Mixture) -> Iterable[Requirement]:
        met = isinstance(model.weights, HierarchicalDirichlet)
        yield needs(self, model.weights, met, "HierarchicalDirichlet weights")
        yield needs_conjugate(self, model)


def seated(key: Array, cells: Array, mask: Array, opening: Array) -> tuple[Array, Array]:
    """A Chinese restaurant process among the rows [N] of each cell, with their `opening` weights.

    Returns:
        Each row's table, or -1; and each table's first row. Tables are in the order of those rows,
        which says nothing of their cells.
    """
    places = jnp.arange(len(cells), dtype=jnp.int32)
    ordered, rows = lax.sort((jnp.where(mask, cells, -1), places), num_keys=1, is_stable=True)
    earlier = places - lax.cummax(jnp.where(ordered != jnp.roll(ordered, 1), places, 0))
    # A row opens a table, or else copies one of the earlier rows of its cell.
    back = jnp.floor(open_uniform(key, places.shape) * (earlier + opening[rows]))
    parents = jnp.where(back < earlier, places - 1 - back.astype(jnp.int32), places)
    roots = lax.while_loop(lambda up: jnp.any(up != up[up]), lambda up: up[up], parents)
    openers = jnp.zeros_like(places).at[rows].set(rows[roots])
    opens = mask & (openers == places)
    numbers = jnp.cumsum(opens, dtype=jnp.int32) - 1
    firsts = (
        jnp.zeros_like(places).at[jnp.where(opens, numbers, len(cells))].set(places, mode="drop")
    )
    return jnp.where(mask, numbers[openers], -1), firsts


class _Tables(Conjugate):
    """Components whose y is a table's number, as far as a split-merge move asks.

    Attributes:
        totals: each table's sum of `inner.row_statistics`.
    """

    inner: Any
    rows: Rows
    tables: Array
    firsts: Array
    totals: Array

    _is_saved: ClassVar = False

    @classmethod
    def of(cls, inner: Any, rows: Rows, tables: Array, firsts: Array) -> Self:
        each = jax.vmap(inner.row_statistics, out_axes=1)(rows.y, rows.x)
        totals = jax.vmap(lambda each: jax.ops.segment_sum(each, tables, len(rows)))(each)
        return cls(inner, rows, tables, firsts, totals.T)

    def statistics(self, y: Array, x: Any) -> Array:
        return self.totals[y]

    def no_statistics(self) -> Array:
        return jnp.zeros_like(self.totals[0])

    def posterior(self, statistics: Array) -> tuple[Array, Array]:
        return statistics, self.log_marginal(statistics)

    def log_marginal(self, statistics: Array) -> Array:
        return self.inner.log_marginal(self.inner.unpack_statistics(statistics))

    def log_predictive(self, posterior: tuple[Array, Array], y: Array, x: Any) -> Array:
        return self.log_marginal(posterior[0] + self.totals[y]) - posterior[1]

    def statistics_origin(self, y: Array) -> Array:
        return self.inner.statistics_origin(self.rows.at(self.firsts[y])[0])

    def with_origin(self, origin: Array) -> Self:
        return self.of(self.inner.with_origin(origin), self.rows, self.tables, self.firsts)
