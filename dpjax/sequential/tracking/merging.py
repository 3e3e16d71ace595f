"""Fit a posterior into a fixed buffer by merging neighbouring atoms."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.lanes import only_where, when
from dpjax.core.numerics import from_ordered, to_ordered
from dpjax.sequential.process import DirichletProcess

_TAIL_SHARE = 0.25
"""Of the atoms kept, the share spread evenly in the log of the tail's weight, not in the weight."""


def fitted(process: DirichletProcess, capacity: int) -> DirichletProcess:
    """The process in a buffer of `capacity`, with room to spare if atoms had to be merged."""
    process = process._with(_importance=None, _thinning=None)
    if len(process.weights) <= capacity:
        return process._resized(capacity)
    crowded = process.num_atoms > capacity
    # Three quarters of these go to the body. Vectors cost more to merge, so they do it less often.
    count = capacity // 2 if process.sample_shape else 5 * capacity // 8
    return when(crowded, functools.partial(_merged, crowded, count), process)._resized(capacity)


def _merged(needed: Array, count: int, process: DirichletProcess) -> DirichletProcess:
    """Move all weight to `count` of the atoms, and record the largest change in any CDF."""
    plan = functools.partial(_plan, count)
    picks, owners, misplaced = only_where(needed, plan, process.atoms, process.weights)
    # Summing here, outside the plan, keeps the weights differentiable.
    weights = jax.ops.segment_sum(process.weights, owners, count)
    merged = process._with(
        atoms=process.atoms[picks],
        weights=weights,
        num_atoms=jnp.int32(count),
        misplaced_weight=process.misplaced_weight + misplaced,
    )
    return merged._resized(len(process.weights))


def _plan(count: int, atoms: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Choose `count` atoms, more densely toward the ends; every other joins a near one.

    Returns:
        Their indices [count], each atom's place among them [K], and the weight misplaced.
    """
    places = jnp.arange(len(weights), dtype=jnp.int32)
    columns = jnp.where(weights > 0, atoms.reshape(len(weights), -1).T, jnp.inf)
    values, ranks = jax.vmap(_ranked)(columns)
    gather = jax.vmap(lambda ranks, terms: jax.ops.segment_sum(terms, ranks, len(terms)), (0, None))
    masses = gather(ranks, weights)
    # Each end has its own sum, to keep its digits.
    beyond = jnp.stack([lax.cumsum(masses, 1), lax.cumsum(masses, 1, reverse=True)], axis=1)
    last = jnp.maximum(jnp.sum(weights > 0) - 1, 0)

    if atoms.ndim == 1:
        kept = values[0, _chosen(count, masses[0], beyond[0].min(0), last)]
        picks = jnp.zeros_like(places).at[ranks[0]].max(places)[jnp.searchsorted(values[0], kept)]
        # Nearness in value keeps equal samples together, so that counts lose nothing.
        lower, upper = kept[:-1], kept[1:]
        middles = lower / 2 + upper / 2
        ends = jnp.searchsorted(values[0], jnp.where(middles < upper, middles, lower), side="right")
        positions = ranks[0]
    else:
        order, depths = _in_layers(
            jnp.take_along_axis(beyond, ranks[:, None], 2), ranks[0], weights
        )
        chosen = _chosen(count, weights[order], depths[order], last)
        picks, ends = order[chosen], (chosen[:-1] + chosen[1:]) // 2 + 1
        positions = jnp.zeros_like(places).at[order].set(places)
    owners = jnp.cumsum(jnp.zeros_like(places).at[ends].add(1, mode="drop"))[positions]

    change = weights.at[picks].add(-jax.ops.segment_sum(weights, owners, count))
    return picks, owners, jnp.abs(jnp.cumsum(gather(ranks, change), axis=1)).max()


def _ranked(values: Array) -> tuple[Array, Array]:
    """`values` sorted, and each one's first place among them, which ties share."""
    # On the CPU, sorting integers alone is four times as fast as sorting them with their places.
    codes = to_ordered(values)
    ordered = lax.sort(codes, is_stable=False)
    return from_ordered(ordered), jnp.searchsorted(ordered, codes)


def _chosen(count: int, weights: Array, depths: Array, last: Array) -> Array:
    """`count` rising places up to `last`, given the weight from each to the nearest end."""
    # Half a sample sets the scale below which an end is resolved no further.
    in_tails = weights / (jnp.maximum(depths, weights) - weights / 2 + 0.5)
    in_tails *= weights.sum() / jnp.maximum(in_tails.sum(), jnp.finfo(weights.dtype).tiny)
    through = jnp.cumsum((1 - _TAIL_SHARE) * weights + _TAIL_SHARE * in_tails)
    chosen = jnp.searchsorted(through, (jnp.arange(count) + 0.5) / count * through[last])
    return lax.cummax(jnp.minimum(chosen, last))


def _in_layers(beyond: Array, ranks: Array, weights: Array) -> tuple[Array, Array]:
    """An order [K] in which neighbouring vectors may merge, and each vector's depth.

    One that is far out in any coordinate goes with those about as far out in the same direction.
    Within such a layer, and among all the rest, the first coordinate sets the order.

    Args:
        beyond: the weight at or below each vector, and at or above it, by coordinate; [D, 2, K].
        ranks: by the first coordinate.
    """
    directions = beyond.reshape(-1, len(weights))
    depths = directions.min(0)
    # The layers halve in weight, and together hold at most a quarter of it.
    _, octaves = jnp.frexp(depths * (4 * len(directions)) / weights.sum())
    layers = jnp.where(octaves > 0, 0, (octaves - 1) * len(directions) + directions.argmin(0))
    # Turning back at each layer's end keeps neighbours near where two layers meet.
    keys = jnp.where(layers % 2, -ranks, ranks), jnp.where(weights > 0, layers, 1)
    return jnp.lexsort(keys), depths
