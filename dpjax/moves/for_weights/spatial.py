"""What the moves do with `SpatialGamma` weights."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.numerics import real
from dpjax.core.pytree import is_concrete
from dpjax.data.rows import cluster_sizes
from dpjax.moves.base import MoveInfo
from dpjax.moves.for_weights.spatial_partition import SpatialPartition
from dpjax.moves.for_weights.spatial_walk import update_hyperparameters
from dpjax.moves.seeding import least_capacity, possible_labels
from dpjax.moves.spatial import index_counts
from dpjax.moves.weight_update import start_weights, update_weights
from dpjax.weights.spatial.measure import (
    FRESH_COMPONENTS,
    FRESH_JUMPS,
    SpatialState,
    count_table,
)
from dpjax.weights.spatial.process import SpatialGamma, extent


@possible_labels.register(SpatialGamma)
def _possible_labels(weights: SpatialGamma, labels: Array, x: Any, capacity: int) -> Array:
    """Each block of indices is split by `labels`, as far as half the capacity allows."""
    blocks = weights.layout._blocks(real(weights.given(weights.central_values()).window))
    each = jnp.maximum((capacity - FRESH_COMPONENTS - 1) // (2 * blocks.max() + 2), 1)
    crossed = FRESH_COMPONENTS + blocks[weights._index(x)] * each + labels % each
    return jnp.where(labels < 0, -1, jnp.minimum(crossed, capacity - 2))


@least_capacity.register(SpatialGamma)
def _least_capacity(weights: SpatialGamma) -> int:
    blocks = int(extent.lower(weights).compile()(weights)[0]) if is_concrete(weights) else 1
    return FRESH_COMPONENTS + 1 + blocks


@start_weights.register(SpatialGamma)
def _start(weights: SpatialGamma, key: Array, labels: Array, x: Any, capacity: int) -> SpatialState:
    values, log_counts = weights.central_values(), jnp.log(real(index_counts(weights, labels, x)))
    part, indices = weights.given(values), jnp.arange(capacity, dtype=jnp.int32)
    log_sizes = jnp.log(real(cluster_sizes(labels, capacity)))
    lives = weights.layout._lives(
        part._regions(), 0 * indices, part._window, jnp.zeros((2, capacity), float)
    )
    state = SpatialState(
        values,
        log_counts,
        0 * indices,
        log_sizes,
        log_sizes,
        lives,
        jnp.full_like(log_counts, -5),
        real(-jnp.inf),
        jnp.ones((2, FRESH_JUMPS), float),
    )
    prior = SpatialPartition(weights, state)
    state = prior.settled(key, labels, x, indices)
    return state.replace(log_jumps=log_sizes - prior.log_tilts[state.regions])


@update_weights.register(SpatialGamma)
def _update(
    weights: SpatialGamma, key: Array, state: SpatialState, labels: Array, sizes: Array, x: Any
) -> tuple[SpatialState, Array, MoveInfo]:
    """The hyperparameters, the clusters' regions and then all jumps, given u and the partition."""
    value_key, jump_key = jax.random.split(key)
    order = jnp.roll(jnp.argsort(-sizes), FRESH_COMPONENTS).astype(jnp.int32)
    table = count_table(labels, weights._index(x), len(sizes), weights.layout.count)
    values, log_latents, log_sums, current, info = update_hyperparameters(
        value_key, weights, state, table
    )
    drawn = weights._drawn(jump_key, values, log_latents, log_sums, current[order], sizes[order])
    # Only a start with too few components can leave a cluster that no region covers.
    return (
        drawn.replace(log_bound=jnp.where(current.min() < 0, jnp.inf, drawn.log_bound)),
        order,
        info,
    )
