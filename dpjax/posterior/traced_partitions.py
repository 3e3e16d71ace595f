"""The search of `partitions` and the pairs' probabilities, in fixed shapes for compiled code.

A masked row has the label -1 throughout. Draws are visited in turn, so memory follows the rows.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.numerics import epsilon, real
from dpjax.data.rows import cluster_sizes
from dpjax.posterior.partitions import CANDIDATES, ROUNDS, Cost, cost_of, evenly

_SPARE_CLUSTERS = 16
_MOST_ENTRIES, _FEWEST_DRAWS = 2**24, 64


@jax.jit(static_argnums=(1, 2))
def best_partition(draws: Array, loss: str, capacity: int) -> Array:
    """Labels [N], largest cluster first, against `draws` [S, N] of labels below `capacity`."""
    cost, num_rows = cost_of(loss), draws.shape[1]
    # Binder's loss can split off a cluster in every round; the other seldom adds any to a draw's.
    spare = capacity + ROUNDS if loss == "binder" else _SPARE_CLUSTERS
    width = min(capacity + spare, max(num_rows, capacity))
    most = max(_MOST_ENTRIES // (max(num_rows, capacity) * width), _FEWEST_DRAWS)
    draws = evenly(draws, most).astype(jnp.int32)
    expected_loss = functools.partial(_expected_loss, draws, cost, (capacity, width))

    def best_of(options: Array) -> tuple[Array, Array]:
        losses = lax.map(expected_loss, options)
        return _by_size(options[jnp.argmin(losses)], width), losses.min()

    def improve(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        best, lowest, rounds_left = carry
        found, value = best_of(_neighbours(draws, cost, (capacity, width), best))
        helps = value < lowest - 4 * epsilon() * jnp.abs(lowest)
        return jnp.where(helps, found, best), value, jnp.where(helps, rounds_left - 1, 0)

    best, lowest = best_of(evenly(draws, CANDIDATES))
    start = best, lowest, ROUNDS + best.max() + 1
    return lax.while_loop(lambda carry: carry[2] > 0, improve, start)[0]


@jax.jit
def co_clustering(draws: Array) -> Array:
    """The share [R, R] of `draws` [S, R] in which two rows have one label."""

    def add(counts: Array, draw: Array) -> tuple[Array, None]:
        return counts + ((draw[:, None] == draw) & (draw[:, None] >= 0)).astype(jnp.int32), None

    counts, _ = lax.scan(add, jnp.zeros((draws.shape[1],) * 2, jnp.int32), draws)
    return counts.astype(jnp.float32) / len(draws)


def _contingency(labels: Array, draw: Array, shape: tuple[int, int]) -> Array:
    """How many rows each of a draw's components shares with each cluster, shape [K, C]."""
    return real(jnp.zeros(shape, jnp.int32).at[draw, labels].add((labels >= 0).astype(jnp.int32)))


def _expected_loss(draws: Array, cost: Cost, shape: tuple[int, int], labels: Array) -> Array:
    def overlap(draw: Array) -> Array:
        # Each row takes its share of its cell's cost, since most cells are empty.
        cells = jnp.maximum(_contingency(labels, draw, shape)[draw, labels], 1)
        return jnp.where(labels >= 0, cost(cells) / cells, 0).sum()

    return cost(real(cluster_sizes(labels, shape[1]))).sum() - 2 * lax.map(overlap, draws).mean()


def _by_size(labels: Array, width: int) -> Array:
    ranks = jnp.argsort(jnp.argsort(-cluster_sizes(labels, width))).astype(jnp.int32)
    return jnp.where(labels >= 0, ranks[labels], -1)


def _neighbours(draws: Array, cost: Cost, shape: tuple[int, int], labels: Array) -> Array:
    """Shape [4, N]: the best merge; and all the moves that help alone, a quarter of them or one."""
    present, clusters = labels >= 0, jnp.arange(shape[1], dtype=jnp.int32)

    def changes_in(others: Array, own: Array) -> Array:
        """What moving each row, or its share of merging its cell, adds to the cost, [2, N, C]."""
        own = jnp.maximum(own, 1)[:, None]
        moving = (cost(others + 1) - cost(others)) + (cost(own - 1) - cost(own))
        return jnp.stack([moving, (cost(own + others) - cost(own) - cost(others)) / own])

    def add(total: Array, draw: Array) -> tuple[Array, None]:
        table = _contingency(labels, draw, shape)
        return total + changes_in(table[draw], table[draw, labels]), None

    sizes = real(cluster_sizes(labels, shape[1]))
    alone = changes_in(jnp.broadcast_to(sizes, (len(labels), shape[1])), sizes[labels])
    changes = alone - 2 * lax.scan(add, jnp.zeros_like(alone), draws)[0] / len(draws)
    moves, merges = jnp.where(present[:, None] & (labels[:, None] != clusters), changes, 0)

    merges = jax.ops.segment_sum(merges, labels, shape[1])
    kept, merged = jnp.unravel_index(jnp.argmin(merges), merges.shape)
    targets, gains = clusters[moves.argmin(1)], moves.min(1)
    ranks, count = jnp.argsort(jnp.argsort(gains)), jnp.sum(gains < 0)
    counts = jnp.stack([count, -(-count // 4), jnp.minimum(count, 1)])
    moved = jnp.where(ranks < counts[:, None], targets, labels)
    return jnp.vstack([jnp.where(labels == merged, clusters[kept], labels), moved])
