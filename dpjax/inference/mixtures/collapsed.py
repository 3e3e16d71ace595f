"""Collapsed Gibbs sampling (Neal 2000, algorithm 3; Favaro and Teh 2013 for normalized weights)."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from dpjax.core.numerics import real
from dpjax.core.variates import choose, open_uniform
from dpjax.data.rows import Rows
from dpjax.inference.mixtures.gibbs import ChainState, Gibbs
from dpjax.mixture import Mixture


class Collapsed(Gibbs):
    """Seat one row at a time, with the weights and atoms integrated out. Nothing is truncated.

    It needs urn or `SpatialGamma` weights, whose regions it sums out too, and conjugate components.
    `overflow` counts rows that found no empty slot.
    """

    def _require_support(self, model: Mixture) -> None:
        super()._require_support(model)
        self._integrable(model)._require_seating_in_turn()
        self._require_conjugate(model)

    def _slots_wanted(self, model: Mixture, num_rows: int) -> int:
        return self._integrable(model)._slots_in_turn(num_rows)

    def _seat(
        self, key: Array, state: ChainState, model: Mixture, rows: Rows
    ) -> tuple[ChainState, Array]:
        prior = self._integrable(model)
        latent_key, seat_key, settle_key = jax.random.split(key, 3)
        weights = prior._redraw_latents(latent_key, state.weights, state.labels, rows.x)
        labels, crowded = seat_in_turn(seat_key, state.replace(weights=weights), model, rows)
        slots = jnp.arange(state.capacity)
        weights = prior._seating(weights).settled(settle_key, weights, labels, rows.x, slots)
        crowded += prior._overflow(weights, len(rows))
        return state.replace(labels=labels, weights=weights), crowded


def seat_in_turn(
    key: Array, state: ChainState, model: Any, rows: Rows, power: Any = 1.0
) -> tuple[Array, Array]:
    """One pass over the rows. Only the two clusters that a move touches are recomputed.

    The target is the posterior raised to `power`.
    """
    seating = model.weights._seating(state.weights)
    components = model.components.given(state.component_values)
    empty, unravel_posterior = ravel_pytree(components.posterior(components.no_statistics()))
    split = 1 + len(ravel_pytree(components.no_statistics())[0])

    def tally(pivot: Array, y: Any, x: Any) -> Array:
        return jnp.concatenate(
            [components.with_origin(pivot).row_statistics(y, x), seating.tally(x)]
        )

    def describe(total: Array, pivot: Array) -> Array:
        """A cluster as one vector, so that a move is a single write."""
        # An emptied slot must not keep the rounding of the rows that it held.
        total = jnp.where(total[0] > 0, total, 0)
        posterior = components.with_origin(pivot).posterior(
            components.unpack_statistics(total[:split])
        )
        parts = total, pivot, ravel_pytree(posterior)[0], seating.describe(total[split:])
        return jnp.concatenate(parts)

    pivots = components._pivots(rows, state.labels, state.capacity)
    totals = rows.replace(y=(pivots[state.labels], rows.y)).totals(
        lambda row, x: tally(row[0], row[1], x), state.labels, state.capacity
    )
    width = totals.shape[1]
    begin = width + pivots.shape[1]
    end = begin + len(empty)

    def moved(table: Array, slot: Array, sign: Array, y: Any, x: Any) -> Array:
        total, pivot = table[slot, :width], table[slot, width:begin]
        pivot = jnp.where(total[0] > 0, pivot, components.statistics_origin(y))
        changed = describe(total + jnp.where(sign == 0, 0, sign * tally(pivot, y, x)), pivot)
        return table.at[slot].set(changed, mode="promise_in_bounds")

    def seat(table: Any, row: Any) -> tuple[Any, Any]:
        y, x, present, old, uniform = row
        table = moved(table, old, -real(present), y, x)
        sizes, slots = table[:, 0], jnp.arange(len(table))
        vacant = jnp.where(sizes == 0, slots, len(table)).min()
        clusters = jnp.sum(sizes > 0)
        if seating.reserved:
            vacant = jnp.where(clusters < len(table) - 1 - seating.reserved, vacant, len(table))
        opening = seating.opening_weight(clusters)
        priors = jnp.where(
            sizes > 0, sizes - seating.discount, jnp.where(slots == vacant, opening, 0)
        )
        fits = jax.vmap(lambda each: components.log_predictive(unravel_posterior(each), y, x))(
            table[:, begin:end]
        )
        fits += seating.log_reach(table[:, end:], x)
        new = choose(uniform, power * (jnp.log(priors) + fits))
        new = jnp.where(new < 0, old, new)
        return moved(table, new, real(present), y, x), (new, present & (vacant == len(table)))

    table = jax.vmap(describe)(totals, pivots)
    inputs: Any = (
        rows.y,
        rows.x,
        rows.mask,
        jnp.maximum(state.labels, 0),
        open_uniform(key, (len(rows),)),
    )
    labels, crowded = jax.lax.scan(seat, table, inputs)[1]
    return jnp.where(rows.mask, labels, -1), crowded.sum()
