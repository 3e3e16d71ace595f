"""Fit a posterior into a fixed buffer by merging neighbouring atoms."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.lanes import only_where, when
from dpjax.sequential.process import DirichletProcess
from dpjax.sequential.rule import coordinate


def fitted(process: DirichletProcess, capacity: int) -> DirichletProcess:
    """The process in a buffer of `capacity`, half of it left free if atoms had to be merged."""
    if len(process.weights) <= capacity:
        return process._resized(capacity)
    crowded = process.num_atoms > capacity
    return when(crowded, functools.partial(_merged, crowded, capacity // 2), process)._resized(
        capacity
    )


def _merged(needed: Array, count: int, process: DirichletProcess) -> DirichletProcess:
    """Move all weight to `count` of the atoms, and record the largest change in any CDF."""
    plan = functools.partial(_plan, count)
    picks, owners, misplaced = only_where(needed, plan, process.atoms, process.weights)
    # Summing here, outside the plan, keeps the weights differentiable.
    weights = jax.ops.segment_sum(process.weights, owners, count)
    merged = process.replace(
        atoms=process.atoms[picks],
        weights=weights,
        num_atoms=jnp.int32(count),
        misplaced_weight=process.misplaced_weight + misplaced,
    )
    return merged._resized(len(process.weights))


def _plan(count: int, atoms: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Choose the atoms at `count` evenly spaced quantiles; every other joins the nearest.

    Returns:
        Their indices [count], each atom's place among them [K], and the weight misplaced.
    """
    places = jnp.arange(len(weights), dtype=jnp.int32)
    values = jnp.where(weights > 0, coordinate(atoms, 0), jnp.inf)
    values, order = lax.sort((values, places), num_keys=1)
    through = jnp.cumsum(weights[order])
    last = jnp.maximum(jnp.sum(weights > 0) - 1, 0)
    ranks = jnp.searchsorted(through, (jnp.arange(count) + 0.5) / count * through[last])
    ranks = lax.cummax(jnp.minimum(ranks, last))
    if atoms.ndim == 1:
        # Nearness in value keeps equal samples together, so that counts lose nothing.
        lower, upper = values[ranks[:-1]], values[ranks[1:]]
        middles = lower / 2 + upper / 2
        ends = jnp.searchsorted(values, jnp.where(middles < upper, middles, lower), side="right")
    else:
        # Vectors that tie in one coordinate still differ in the others.
        ends = (ranks[:-1] + ranks[1:]) // 2 + 1
    sorted_owners = jnp.cumsum(jnp.zeros_like(places).at[ends].add(1, mode="drop"))
    owners = jnp.zeros_like(places).at[order].set(sorted_owners.astype(places.dtype))
    picks = order[ranks]

    change = weights.at[picks].add(-jax.ops.segment_sum(weights, owners, count))
    if atoms.ndim == 1:
        return picks, owners, _largest_gap(values, change[order])
    gaps = jax.vmap(lambda column: _largest_gap(*lax.sort((column, change), num_keys=1)), 1)(atoms)
    return picks, owners, gaps.max()


def _largest_gap(values: Array, change: Array) -> Array:
    """The largest cumulative `change`, read at the end of each run of sorted `values`."""
    return jnp.where(values != jnp.roll(values, -1), jnp.abs(jnp.cumsum(change)), 0).max()
