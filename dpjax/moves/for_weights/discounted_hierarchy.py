"""What a discount changes in the update of hierarchical weights."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.discounted_tables import draw_discounted_tables, log_seatings
from dpjax.core.numerics import real
from dpjax.core.special import log_rising
from dpjax.core.tilted_stable import LEAST_INDEX
from dpjax.distributions.learnable import Values
from dpjax.moves.base import NO_PROPOSALS, MoveInfo
from dpjax.moves.for_weights.hierarchy import (
    distinct,
    draw_cell_tables,
    log_arrivals,
    start_hierarchy,
    update_group_level,
)
from dpjax.moves.walking import walk
from dpjax.moves.weight_update import start_weights
from dpjax.weights.hierarchical.base import HierarchyState
from dpjax.weights.hierarchical.pitman_yor import HierarchicalPitmanYor


@start_weights.register(HierarchicalPitmanYor)
def _start(
    weights: HierarchicalPitmanYor, key: Array, labels: Array, x: Any, capacity: int
) -> HierarchyState:
    state = start_hierarchy(weights, key, labels, x, capacity)
    part = weights.given(state.values)
    strength = real(part.concentration + part.discount)
    return state.replace(log_strengths=jnp.full(weights.num_groups, jnp.log(strength)))


@draw_cell_tables.register(HierarchicalPitmanYor)
def _draw_tables(
    weights: HierarchicalPitmanYor, key: Array, log_priors: Array, counts: Array, most: int
) -> Array:
    cells, sizes = _crowded(counts, most)
    tables = draw_discounted_tables(
        key, sizes, jnp.exp(log_priors[cells]), real(weights.discount), most
    )
    return jnp.minimum(counts, 1).at[cells].set(tables, mode="drop")


@update_group_level.register(HierarchicalPitmanYor)
def _update_group_level(
    weights: HierarchicalPitmanYor,
    key: Array,
    values: Values,
    counts: Array,
    tables: Array,
    most: int,
) -> tuple[Values, MoveInfo]:
    walk_key, lattice_key = jax.random.split(key)
    rows, (opened, times) = distinct(counts.sum(1), most), distinct(tables.sum(1), most)
    cells, sizes = _crowded(counts, most)
    crowded_tables = tables.at[cells].get(mode="fill", fill_value=0)

    def log_openings(part: HierarchicalPitmanYor) -> Array:
        step = jnp.maximum(part.discount, LEAST_INDEX)
        each = log_rising(part.concentration / step + 1, opened - 1)
        each += (opened - 1) * jnp.log(step)
        return jnp.sum(times * each) - log_arrivals(part.concentration, *rows)

    def evaluate(discount: Values) -> tuple[Array, None]:
        part = weights.given(values | discount)
        seatings = log_seatings(sizes, crowded_tables, part.discount, most)
        return log_openings(part) + seatings.sum(), None

    # Every discount tried needs its own Stirling numbers, so it gets a walk, not a lattice.
    discount: Values = {}
    info = NO_PROPOSALS
    if "discount" in values:
        prior = {"discount": weights.priors["discount"]}
        discount, _, info = walk(walk_key, prior, values, evaluate, (), 0.2, least_steps=3)
    rest = {name: value for name, value in values.items() if name != "discount"}
    return discount | weights.given(discount).update_values(lattice_key, rest, log_openings), info


def _crowded(counts: Array, most: int) -> tuple[tuple[Array, ...], Array]:
    """The cells of `counts` [G, K] that could have several tables, and their counts; then zeros."""
    size = min(counts.size, most // 2 + 1)
    cells = jnp.nonzero(counts > 1, size=size, fill_value=counts.shape)
    return cells, counts.at[cells].get(mode="fill", fill_value=0)
