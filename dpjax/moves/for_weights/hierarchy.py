"""What the moves do with hierarchical weights: tables, hyperparameters, and then the weights."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.numerics import real
from dpjax.core.special import log_gamma_function, log_rising
from dpjax.core.tables import draw_tables
from dpjax.data.rows import cluster_sizes
from dpjax.distributions.learnable import Values
from dpjax.moves.base import NO_PROPOSALS, MoveInfo
from dpjax.moves.restricted import Redraw, restricted_update
from dpjax.moves.weight_update import start_weights, update_weights
from dpjax.weights.base import UrnState
from dpjax.weights.hierarchical.base import (
    Hierarchical,
    HierarchyState,
    descending,
    packed,
    unpacked,
)

REDRAWN_GROUPS, _MOST_PASSES = 32, 8


@start_weights.register(Hierarchical)
def start_hierarchy(
    weights: Hierarchical, key: Array, labels: Array, x: Any, capacity: int
) -> HierarchyState:
    """Every group begins at the rows' overall shares, so that none starts out on its own."""
    sizes = cluster_sizes(labels, capacity) + 1 / capacity
    log_top = jnp.log(real(sizes / sizes.sum()))
    groups = packed(jnp.broadcast_to(log_top, (weights.num_groups, capacity)))
    return HierarchyState(weights.central_values(), log_top, groups, None)


@update_weights.register(Hierarchical)
def _update(
    weights: Hierarchical, key: Array, state: HierarchyState, labels: Array, sizes: Array, x: Any
) -> tuple[HierarchyState, Array, MoveInfo]:
    """Tables, hyperparameters and top weights with the groups' weights summed out; then those."""
    counts = _counts(weights, labels, jax.vmap(weights._group)(x), len(sizes))
    # A row in no known group is a group, and so a table, by itself.
    strays, urn = sizes - counts.sum(0), weights._top()

    def one_pass(index: Array, carry: Any) -> Any:
        (values, log_top, log_strengths, _), order, so_far = carry
        keys, part = jax.random.split(jax.random.fold_in(key, index), 4), weights.given(values)
        sorted_counts, log_priors = counts[:, order], part._log_priors(log_top, log_strengths)
        tables = draw_cell_tables(part, keys[0], log_priors, sorted_counts, len(labels))
        top = UrnState({name: values[f"top_{name}"] for name in urn.priors}, real(0), log_top)
        top, moves, _ = update_weights(
            urn, keys[1], top, labels, tables.sum(0) + strays[order], None
        )
        shared = {f"top_{name}": value for name, value in top.values.items()}
        own = {name: value for name, value in values.items() if name not in shared}
        own, info = update_group_level(
            weights.given(shared), keys[2], own, sorted_counts, tables, len(labels)
        )
        log_strengths = weights.given(own)._draw_strengths(keys[3], tables)
        # Moves that pick components by their place must learn from it nothing but the top weights.
        ranked = descending(top.log_weights)
        drawn = own | shared, top.log_weights[ranked], log_strengths, tables[:, moves[ranked]]
        return drawn, order[moves[ranked]], so_far + jnp.array(info[:2], jnp.int32)

    # Tables and hyperparameters hold each other back, and for few groups a pass costs little.
    passes = min(2 + 4 * len(labels) // counts.size, _MOST_PASSES)
    start = state.values, state.log_top, state.log_strengths, counts
    drawn, order, counted = lax.fori_loop(
        0, passes, one_pass, (start, jnp.arange(len(sizes), dtype="i4"), jnp.zeros(2, jnp.int32))
    )
    values, log_top, log_strengths, tables = drawn
    group_key = jax.random.fold_in(key, passes)
    state = weights._draw(group_key, values, log_top, log_strengths, tables, counts[:, order])
    return state, order, MoveInfo(*counted)


@restricted_update.register(Hierarchical)
def _restricted(
    weights: Hierarchical, key: Array, state: HierarchyState, chosen: Array, labels: Array, x: Any
) -> Redraw:
    """Only the groups with the most rows here are redrawn; a small one has no far way to walk.

    The state is left as it is, since the update does not read the groups' weights.
    """
    groups, count = jax.vmap(weights._group)(x), min(weights.num_groups, REDRAWN_GROUPS)
    among = jnp.where((labels == chosen[:, None]).any(0), groups, -1)
    largest = lax.top_k(cluster_sizes(among, weights.num_groups), count)[1]
    ranks = jnp.full(weights.num_groups + 1, -1).at[largest].set(jnp.arange(count))[groups]
    held = jnp.vstack([unpacked(state.groups), state.log_top])[:, chosen].T[:, groups]
    part = weights.given(state.values)
    log_priors = part._log_priors(state.log_top, state.log_strengths)[largest][:, chosen].T

    def redraw(key: Array, places: Array) -> tuple[HierarchyState, Array]:
        table_key, mass_key = jax.random.split(key)
        cells = jnp.where((places < 0) | (ranks < 0), -1, places * count + ranks)
        counts = cluster_sizes(cells, log_priors.size).reshape(log_priors.shape)
        tables = draw_cell_tables(part, table_key, log_priors, counts, len(places))
        log_masses = part._draw_masses(mass_key, log_priors, counts, tables)
        return state, jnp.where(ranks < 0, held, log_masses[:, ranks])

    return redraw


@functools.singledispatch
def draw_cell_tables(
    weights: Hierarchical, key: Array, log_priors: Array, counts: Array, most: int
) -> Array:
    """For a matrix of cells, each a group's component, with at most `most` rows in all."""
    return draw_tables(key, counts, jnp.exp(log_priors), most)


@functools.singledispatch
def update_group_level(
    weights: Hierarchical, key: Array, values: Values, counts: Array, tables: Array, most: int
) -> tuple[Values, MoveInfo]:
    """The groups' hyperparameters given the tables, where the top's are numbers."""
    sizes, extra = distinct(counts.sum(1), most), tables.sum() - counts.any(1).sum()

    def log_likelihood(part: Hierarchical) -> Array:
        return extra * jnp.log(part.concentration) - log_arrivals(part.concentration, *sizes)

    return weights.update_values(key, values, log_likelihood), NO_PROPOSALS


def _counts(weights: Hierarchical, labels: Array, groups: Array, capacity: int) -> Array:
    """The rows [G, K] that each known group has in each component."""
    cells = jnp.where(labels < 0, -1, groups * capacity + labels)
    return cluster_sizes(cells, weights.num_groups * capacity).reshape(-1, capacity)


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
    return jnp.sum(times * (log_rising(large, small - 1) - log_gamma_function(small)))
