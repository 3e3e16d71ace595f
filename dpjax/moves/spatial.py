"""Moves of all the rows at once under a spatial normalized measure.

Each is a Gibbs or Metropolis step among a finite set of jumps, chosen in a way that the step cannot
affect. Rows in other jumps keep their labels, so the infinitely many others need no truncation.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.lanes import max_over_lanes
from dpjax.core.numerics import epsilon
from dpjax.core.pytree import Requirement, static
from dpjax.core.variates import log_gamma, open_uniform
from dpjax.data.rows import Rows, cluster_sizes
from dpjax.mixture import Mixture
from dpjax.moves.base import Move, MoveInfo, needs, pooled
from dpjax.moves.spatial_stretch import stretch_jumps
from dpjax.moves.state import ChainState
from dpjax.weights.spatial.layouts import Layout
from dpjax.weights.spatial.measure import (
    LEAST_SCALED,
    SpatialState,
    count_table,
)
from dpjax.weights.spatial.process import SpatialGamma
from dpjax.weights.spatial.regions import Regions

_ANCHORS_AN_INDEX, _FEWEST_ANCHORS, _MOST_ANCHORED = 1.5, 16, 0.25


LogFit = Callable[[Array], Array]
"""From a component for each row [N], the rows' log likelihoods under those atoms."""


class SpatialAssignment(Move):
    """Draw the labels under `SpatialGamma` weights, and then move and resize some clusters.

    In a plane it also walks on a learned mass, and stretches the clusters' log jumps to match.
    Nothing is truncated: `overflow` is 1 if a jump that the move needed had no component.

    Args:
        slices: whether rows move among the jumps above random levels, or among all large ones.
    """

    slices: bool = static(default=False)

    integrates_out: ClassVar = ("weights",)
    redraws: ClassVar = ("labels",)

    def step(
        self, key: Array, state: ChainState, model: Any, data: Rows
    ) -> tuple[ChainState, MoveInfo]:
        label_key, shift_key, latent_key = jax.random.split(key, 3)
        components = model.components.given(state.component_values)
        part, index = model.weights.given(state.weights.values), model.weights._index(data.x)

        def log_fit(labels: Array) -> Array:
            own = jax.tree.map(lambda leaf: leaf[labels], state.atoms)
            return jax.vmap(components.log_prob)(own, data.y, data.x)

        regions, assign = part._regions(), _assign_by_slices if self.slices else _assign_in_large
        labels, inexact = assign(label_key, regions, state.weights, state.labels, index, log_fit)
        measure, labels, info = _shift_jumps(
            shift_key, part.layout, regions, part.discount, state.weights, labels, index, log_fit
        )
        counts = index_counts(part, labels, data.x)
        measure = with_new_latents(latent_key, part, measure, counts)
        if (steps := part.layout._effort.stretches) and "mass" in measure.values:
            key, sizes = jax.random.fold_in(key, 2**31), cluster_sizes(labels, state.capacity)
            measure, stretched = stretch_jumps(key, model.weights, measure, sizes, counts, steps)
            info = pooled(info, stretched)
        return state.replace(labels=labels, weights=measure), info._replace(overflow=inexact)

    def requirements_on(self, model: Mixture) -> Iterable[Requirement]:
        met = isinstance(model.weights, SpatialGamma)
        yield needs(self, model.weights, met, "SpatialGamma weights")

    def capacity(self, model: Any, num_rows: int) -> int:
        enough = model.weights.slots_needed(num_rows, 0)
        if not self.slices:
            return enough
        return min(model.weights._capacity_above(num_rows, 1e-3 / enough), 16 * enough)

    def tolerance(self, model: Mixture, num_rows: int) -> float:
        return 0.01


def index_counts(weights: SpatialGamma, labels: Array, x: Array) -> Array:
    """The rows [T] at each index."""
    return cluster_sizes(jnp.where(labels < 0, -1, weights._index(x)), weights.layout.count)


def with_new_latents(
    key: Array, weights: SpatialGamma, state: SpatialState, counts: Array
) -> SpatialState:
    """u given the measure, and the rows [T] at each index."""
    log_totals = state.log_totals(weights.given(state.values)._regions())
    return state.replace(log_latents=log_gamma(key, counts) - log_totals)


def _assign_in_large(
    key: Array, regions: Regions, state: SpatialState, labels: Array, index: Array, log_fit: LogFit
) -> tuple[Array, Array]:
    """New labels for the rows in large jumps, and whether a large jump had no component."""
    large = state.log_scaled > math.log(LEAST_SCALED)
    alive = regions.covers(state.regions) & large[:, None]
    drawn, _ = _assign_among(key, alive, index, lambda own: state.log_jumps[own] + log_fit(own))
    moves = (labels >= 0) & large[labels] & (drawn >= 0)
    return jnp.where(moves, drawn, labels), state.log_bound > math.log(LEAST_SCALED)


def _assign_by_slices(
    key: Array, regions: Regions, state: SpatialState, labels: Array, index: Array, log_fit: LogFit
) -> tuple[Array, Array]:
    """Griffin and Walker's (2011) step. Levels lie below the scaled jumps, which come in order."""
    level_key, label_key = jax.random.split(key)
    levels = state.log_scaled[labels] + jnp.log(open_uniform(level_key, labels.shape))
    lowest = jnp.where(labels >= 0, levels, jnp.inf).min()
    alive = regions.covers(state.regions) & (state.log_scaled >= lowest)[:, None]

    def log_weight(own: Array) -> Array:
        log_weights = state.log_jumps[own] - state.log_scaled[own] + log_fit(own)
        return jnp.where(state.log_scaled[own] >= levels, log_weights, -jnp.inf)

    drawn, _ = _assign_among(label_key, alive, index, log_weight)
    return jnp.where((labels >= 0) & (drawn >= 0), drawn, labels), lowest < state.log_bound


def _shift_jumps(
    key: Array,
    layout: Layout,
    regions: Regions,
    discount: Array,
    state: SpatialState,
    labels: Array,
    index: Array,
    log_fit: LogFit,
) -> tuple[SpatialState, Array, MoveInfo]:
    """Move and resize clusters with u and most labels summed out; u must be redrawn afterwards.

    Given either, a cluster can hardly gain or lose an index at which it would have many rows. The
    clusters are those of some random rows, which keep their labels. Proposals that touch different
    indices are independent, so a pass tries many at once.
    """
    anchor_key, pass_key, label_key = jax.random.split(key, 3)
    capacity, count, effort = len(state.regions), layout.count, layout._effort
    counts = cluster_sizes(jnp.where(labels >= 0, index, -1), count)
    shares = jnp.maximum(_ANCHORS_AN_INDEX / counts, _FEWEST_ANCHORS / counts.sum())
    uniforms = open_uniform(anchor_key, (len(labels) + capacity,))
    thinning = effort.thinning ** open_uniform(jax.random.fold_in(anchor_key, 1), ())
    anchored = uniforms[capacity:] * thinning < jnp.minimum(shares, _MOST_ANCHORED)[index]
    pinned = count_table(jnp.where(anchored, labels, -1), index, capacity, count)
    anchors = pinned.sum(1)
    free = (labels >= 0) & ~anchored & (anchors[labels] > 0)
    queue = jnp.argsort(jnp.where(anchors > 0, uniforms[:capacity], 2))
    waiting, places = jnp.sum(anchors > 0), jnp.arange(min(effort.width, capacity))

    def assign(current: Array, log_jumps: Array) -> tuple[Array, Array]:
        alive = regions.covers(current) & (anchors > 0)[:, None]
        return _assign_among(label_key, alive, index, lambda own: log_jumps[own] + log_fit(own))

    def one_pass(turn: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        current, log_jumps, log_totals, log_densities, counted = carry
        uniforms = open_uniform(jax.random.fold_in(pass_key, turn), (5, len(places)))
        members = queue[(turn * len(places) + places) % jnp.maximum(waiting, 1)]
        old, log_old, resizes = current[members], log_jumps[members], uniforms[2] < 0.25
        new = jnp.where(resizes, old, layout._nearby(regions, old, uniforms[:2]))
        steps = (2 * uniforms[0] - 1) * 4 * 0.03 ** uniforms[3]
        log_new = log_old + jnp.where(resizes, steps, 0)
        possible = regions.holds(new[:, None], pinned[members] > 0)[:, 0] & (
            regions.masses[new] > 0
        )
        possible &= places < waiting
        before = jnp.where(regions.covers(old), log_old[:, None], -jnp.inf)
        after = jnp.where(regions.covers(new), log_new[:, None], -jnp.inf)
        touched = (before != after) & possible[:, None]
        # An index goes to the first proposal that touches it, which a reversal does not change.
        owners = jnp.argmax(touched, axis=0)
        possible &= ~jnp.any(touched & (owners != places[:, None]), axis=1)
        before, after = (each[owners, jnp.arange(count)] for each in (before, after))

        by_index = _log_change(before - log_totals, after - log_totals)
        log_shares = log_fit(members[owners][index]) - log_densities
        by_row = _log_change(before[index] + log_shares, after[index] + log_shares)
        by_row = jnp.where(free, by_row, 0)
        gains = jax.ops.segment_sum(by_row, index, count) - counts * by_index
        gains = jnp.where(counts > 0, gains, 0)
        log_ratio = jnp.where(touched, gains, 0).sum(1) + _log_prior_ratio(
            regions.masses[new] / regions.masses[old], log_old, log_new, anchors[members] - discount
        )
        accepted = possible & (jnp.log(uniforms[4]) < log_ratio)
        changed = accepted[owners] & touched.any(0)
        members = jnp.where(accepted, members, capacity)
        return (
            current.at[members].set(new, mode="drop"),
            log_jumps.at[members].set(log_new, mode="drop"),
            log_totals + jnp.where(changed, by_index, 0),
            log_densities + jnp.where(changed[index], by_row, 0),
            counted + jnp.stack([accepted, places < waiting]).sum(1, dtype=jnp.int32),
        )

    start = state.regions, state.log_jumps
    carry = (*start, state.log_totals(regions), assign(*start)[1], jnp.zeros(2, jnp.int32))
    current, log_jumps, _, _, counted = lax.fori_loop(0, effort.passes, one_pass, carry)
    drawn, _ = assign(current, log_jumps)
    labels = jnp.where(free & (drawn >= 0), drawn, labels)
    return state.replace(regions=current, log_jumps=log_jumps), labels, MoveInfo(*counted)


def _log_prior_ratio(masses: Array, log_old: Array, log_new: Array, powers: Array) -> Array:
    return jnp.log(masses) + powers * (log_new - log_old) + jnp.exp(log_old) - jnp.exp(log_new)


def _log_change(log_before: Array, log_after: Array) -> Array:
    """The log of the factor by which a sum grows when one term's share changes.

    It is NaN, which rejects the move, where either the move or its reverse would cancel badly.
    """
    change = jnp.log1p(jnp.exp(log_after) - jnp.exp(log_before))
    return jnp.where(jnp.abs(change) < -0.45 * math.log(epsilon()), change, jnp.nan)


def _assign_among(
    key: Array, alive: Array, index: Array, log_weight: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """For each row, a component `alive` [K, T] at its index or else -1, and the log total weight.

    Few clusters are alive at once, so each turn takes every index's next one.
    """
    capacity = len(alive)
    numbers = jnp.where(alive, jnp.arange(capacity, dtype=jnp.int32)[:, None], capacity)

    def visit(turn: Array, carry: Any) -> Any:
        members, chosen, best, log_totals = carry
        members = jnp.where(numbers > members, numbers, capacity).min(0)
        own = members[index]
        log_weights = log_weight(jnp.minimum(own, capacity - 1))
        log_weights = jnp.where((own < capacity) & ~jnp.isnan(log_weights), log_weights, -jnp.inf)
        waits = -jnp.log(open_uniform(jax.random.fold_in(key, turn), own.shape))
        scores = log_weights - jnp.log(waits)
        chosen = jnp.where(scores > best, own, chosen)
        return members, chosen, jnp.maximum(scores, best), jnp.logaddexp(log_totals, log_weights)

    nothing = jnp.full(len(index), -jnp.inf, float)
    start = jnp.full(alive.shape[1], -1, jnp.int32), jnp.full_like(index, -1), nothing, nothing
    turns = max_over_lanes(alive.sum(0, dtype=jnp.int32))
    _, chosen, _, log_totals = lax.fori_loop(jnp.int32(0), turns, visit, start)
    return chosen, log_totals
