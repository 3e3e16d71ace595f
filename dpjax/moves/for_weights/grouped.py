"""What the moves do with `GroupedDirichlet` weights."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from dpjax.core.numerics import real
from dpjax.core.special import log_rising
from dpjax.data.rows import cluster_sizes
from dpjax.moves.base import NO_PROPOSALS, MoveInfo
from dpjax.moves.weight_update import start_weights, update_weights
from dpjax.weights.grouped import GroupedDirichlet, GroupedState


@start_weights.register(GroupedDirichlet)
def _start(
    weights: GroupedDirichlet, key: Array, labels: Array, x: Any, capacity: int
) -> GroupedState:
    return weights._draw(key, weights.central_values(), _counts(weights, labels, x, capacity))


@update_weights.register(GroupedDirichlet)
def _update(
    weights: GroupedDirichlet, key: Array, state: GroupedState, labels: Array, sizes: Array, x: Any
) -> tuple[GroupedState, Array, MoveInfo]:
    """Each group's weights given its unordered partition, whatever its clusters' labels are.

    Sorting by the components' total sizes keeps the last one free for as long as any component is.
    """
    value_key, weight_key = jax.random.split(key)
    order = jnp.argsort(-sizes).astype(jnp.int32)
    counts = _counts(weights, labels, x, len(sizes))[:, order]
    rows, clusters = counts.sum(1), jnp.sum(counts > 0, axis=1)

    def log_likelihood(part: GroupedDirichlet) -> Array:
        each = part._concentrations()
        # As in `PitmanYor`: rising from the larger end keeps float32's digits.
        small, large = jnp.minimum(rows, each + 1), jnp.maximum(rows, each + 1)
        terms = (clusters - 1) * jnp.log(each) - log_rising(large, small - 1) + gammaln(small)
        return jnp.where(rows > 0, terms, 0).sum()

    values = weights.update_values(value_key, state.values, log_likelihood)
    return weights._draw(weight_key, values, counts), order, NO_PROPOSALS


def _counts(weights: GroupedDirichlet, labels: Array, x: Array, capacity: int) -> Array:
    """The rows [G, K] that each group has in each component."""
    cells = jnp.where(labels < 0, -1, jax.vmap(weights.groups.index)(x) * capacity + labels)
    return real(cluster_sizes(cells, weights.groups.count * capacity)).reshape(-1, capacity)
