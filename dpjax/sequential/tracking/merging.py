"""Fit a posterior into a fixed buffer by merging neighbouring atoms."""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.lanes import max_over_lanes, only_where, select
from dpjax.core.numerics import from_ordered, to_ordered
from dpjax.core.ordering import IN_RANGE, bisect, ranked, running_sums, take, totals
from dpjax.sequential.process import DirichletProcess

_TAIL_SHARE = 0.25
"""Of the atoms kept, the share spread evenly in the log of the tail's weight, not in the weight."""


class _Plan(NamedTuple):
    """The atoms kept and their new weights [count], and each atom's place among them [K]."""

    picks: Array
    weights: Array
    owners: Array
    misplaced: Array

    @classmethod
    def of(cls, weights: Array, picks: Array, owners: Array, ranks: Array) -> Self:
        """With the most weight that crosses any point of any coordinate, by their ranks [D, K]."""
        merged = totals(weights, owners, len(picks))
        change = weights.at[picks].add(-merged, **IN_RANGE)
        crossing = lax.map(lambda ranks: running_sums(totals(change, ranks, len(change))), ranks)
        # The CPU finds the largest of these far sooner as integers.
        return cls(picks, merged, owners, from_ordered(to_ordered(jnp.abs(crossing)).max()))


def fitted(process: DirichletProcess, capacity: int) -> DirichletProcess:
    """The process in a buffer of `capacity`, with room to spare if atoms had to be merged."""
    process = process._with(_importance=None, _thinning=None)
    if len(process.weights) <= capacity:
        return process._resized(capacity)
    crowded = process.num_atoms > capacity
    # Three quarters of these go to the body. Vectors cost more to merge, so they do it less often.
    count = capacity // 2 if process.sample_shape else 5 * capacity // 8

    def merged() -> DirichletProcess:
        smaller = _merged(crowded, count, process)._resized(capacity)
        return select(crowded, smaller, process._resized(capacity))

    return lax.cond(max_over_lanes(crowded), merged, lambda: process._resized(capacity))


def _merged(needed: Array, count: int, process: DirichletProcess) -> DirichletProcess:
    """Move all weight to `count` of the atoms, and record the largest change in any CDF."""
    planner = functools.partial(_plan_vectors if process.sample_shape else _plan_scalars, count)
    plan = only_where(needed, planner, process.atoms, process.weights)
    return process._with(
        atoms=take(process.atoms, plan.picks),
        weights=_pooled(process.weights, plan),
        num_atoms=jnp.int32(count),
        misplaced_weight=process.misplaced_weight + plan.misplaced,
    )


@jax.custom_jvp
def _pooled(weights: Array, plan: _Plan) -> Array:
    """The plan's weights, as a differentiable function of the `weights` that it summed."""
    return plan.weights


@_pooled.defjvp
def _pooled_jvp(primals: tuple[Array, _Plan], tangents: tuple[Array, Any]) -> tuple[Array, Array]:
    plan = primals[1]
    return _pooled(*primals), totals(tangents[0], plan.owners, len(plan.picks))


class _Line(NamedTuple):
    """The atoms sorted by one coordinate, with those of no weight last; each field is [K].

    Attributes:
        firsts: the first place of each place's ties.
        ranks: the same for each atom.
        masses: the weight of each value, at its first place.
        below, above: the weight at or beyond each place. Each has its own sum, to keep its digits.
    """

    firsts: Array
    ranks: Array
    masses: Array
    below: Array
    above: Array

    @classmethod
    def of(cls, values: Array, weights: Array) -> Self:
        ranks, firsts = ranked(to_ordered(values), weights > 0)
        masses = totals(weights, ranks, len(weights))
        return cls(firsts, ranks, masses, running_sums(masses), running_sums(masses[::-1])[::-1])


def _plan_scalars(count: int, atoms: Array, weights: Array) -> _Plan:
    """Choose `count` atoms, more densely toward the ends; every other joins the nearest."""
    line, size = _Line.of(atoms, weights), len(weights)
    places = jnp.arange(size, dtype=jnp.int32)
    depths, num_live = jnp.minimum(line.below, line.above), jnp.sum(weights > 0, dtype=jnp.int32)
    chosen = take(line.firsts, _chosen(count, line.masses, depths, num_live))
    latest = jnp.zeros_like(places).at[line.ranks].max(places, **IN_RANGE)
    picks = take(latest, chosen)

    # Nearness in value keeps equal samples together, so that counts lose nothing.
    values = take(atoms, take(latest, line.firsts))
    kept = take(atoms, picks)
    lower, upper = kept[:-1], kept[1:]
    middles = lower / 2 + upper / 2
    borders = jnp.where(middles < upper, middles, lower)

    def is_within(places: Array) -> Array:
        return (places < num_live) & (take(values, places) <= borders)

    span = jnp.diff(chosen, append=num_live).max()
    ends = bisect(is_within, chosen[:-1], span)
    marks = totals(jnp.ones(count - 1, float), ends, size + 1)[:size]
    owners = take(running_sums(marks), line.ranks).astype(jnp.int32)
    return _Plan.of(weights, picks, owners, line.ranks[None])


def _plan_vectors(count: int, atoms: Array, weights: Array) -> _Plan:
    """Choose `count` atoms, more densely far out; every other joins a near one in its layer."""
    places = jnp.arange(len(weights), dtype=jnp.int32)
    lines = lax.map(lambda column: _Line.of(column, weights), atoms.T)
    beyond = jnp.take_along_axis(jnp.stack([lines.below, lines.above], 1), lines.ranks[:, None], 2)
    order, depths = _in_layers(beyond, lines.ranks[0], weights)
    chosen = _chosen(count, weights[order], depths[order], jnp.sum(weights > 0))
    picks, ends = order[chosen], (chosen[:-1] + chosen[1:]) // 2 + 1
    positions = jnp.zeros_like(places).at[order].set(places)
    owners = jnp.cumsum(jnp.zeros_like(places).at[ends].add(1, mode="drop"))[positions]
    return _Plan.of(weights, picks, owners, lines.ranks)


def _chosen(count: int, weights: Array, depths: Array, num_live: Array) -> Array:
    """`count` rising places below `num_live`, given the weight from each to the nearest end."""
    # Half a sample sets the scale below which an end is resolved no further.
    in_tails = weights / (jnp.maximum(depths, weights) - weights / 2 + 0.5)
    in_tails *= weights.sum() / jnp.maximum(in_tails.sum(), jnp.finfo(weights.dtype).tiny)
    through = running_sums((1 - _TAIL_SHARE) * weights + _TAIL_SHARE * in_tails)
    last = jnp.maximum(num_live - 1, 0).astype(jnp.int32)
    wanted = (jnp.arange(count, dtype=float) + 0.5) / count * through[last]
    start = jnp.zeros(count, jnp.int32)
    return jnp.minimum(bisect(lambda places: take(through, places) < wanted, start, last), last)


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
