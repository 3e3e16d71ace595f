"""Samplers that seat all rows at once, given the weights and atoms."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.components import Conjugate
from dpjax.components.base import refresh_empty
from dpjax.core.status import Status, flag
from dpjax.core.variates import choose, open_uniform
from dpjax.data.rows import Rows, cluster_sizes, in_chunks
from dpjax.inference.mixtures.collapsed import seat_in_turn
from dpjax.inference.mixtures.gibbs import (
    FEW_ROWS,
    ChainState,
    Gibbs,
    completed,
    refresh,
    seats_quickly,
)
from dpjax.inference.mixtures.method import Info
from dpjax.inference.mixtures.renewing import seat_after_renewals
from dpjax.inference.mixtures.restricted import refine
from dpjax.inference.mixtures.trading import seat_after_trades
from dpjax.mixture import Mixture
from dpjax.weights import Dependent, Urn
from dpjax.weights.base import Restrictable
from dpjax.weights.dependent import LOG_FLOOR
from dpjax.weights.localized import Localized

_PILOT_ROWS, _PILOT_SWEEPS, _PILOT_POWER = 512, 150, 1.2
_MANY_ROWS, _TRADES = 1000, 12
_RENEWALS, _MOST_RENEWING_ROWS = 32, 2**17


class Blocked(Gibbs):
    """Blocked Gibbs sampling (Ishwaran and James 2001), for any weights and components.

    The last slot stands for all the clusters beyond the capacity. `overflow` counts its rows.
    `SpatialGamma` weights are not truncated: for them it is 1 if a large jump had no slot.
    """

    def _tolerance(self, model: Mixture, num_rows: int) -> float:
        return model.weights.tolerated_overflow(num_rows)

    def _slots_wanted(self, model: Mixture, num_rows: int) -> int:
        return model.weights.slots_needed(num_rows, self._tolerance(model, num_rows) / 4)

    def _start(self, key: Array, model: Mixture, rows: Rows) -> ChainState:
        """Fit a subsample; the first sweep seats every row by that fit.

        On many rows this sampler empties a spare cluster very slowly, so it must start with few.
        The pilot's target is slightly sharpened, which starves a cluster that only repeats another.
        """
        pick_key, seed_key, pilot_key, atom_key = jax.random.split(key, 4)
        # A subsample would leave some x with no cluster in reach.
        is_local = isinstance(model.weights, Localized)
        picks = open_uniform(pick_key, (min(len(rows), _PILOT_ROWS),))
        few = rows if is_local else rows.subsample(picks)
        state = super()._start(seed_key, model, few)
        state, few = completed(jax.random.fold_in(key, 4), state, model, few)
        if seats_quickly(model) and len(rows) > FEW_ROWS:

            def sweep(index: Array, labels: Array) -> Array:
                step_key, moved = jax.random.fold_in(pilot_key, index), state.replace(labels=labels)
                return seat_in_turn(step_key, moved, model, few, _PILOT_POWER)[0]

            labels = lax.fori_loop(0, _PILOT_SWEEPS, sweep, state.labels)
            weights = model.weights.start(seed_key, labels, few.x, state.capacity)
            state = state.replace(labels=labels, weights=weights)

        components = model.components.given(state.component_values)
        sizes, atoms = cluster_sizes(state.labels, state.capacity), state.atoms

        def improve(index: Any, atoms: Any) -> Any:
            step_key = jax.random.fold_in(atom_key, index)
            return components.update(step_key, atoms, few, state.labels, sizes)

        if isinstance(components, Conjugate):
            atoms = improve(0, atoms)
        else:
            atoms = lax.fori_loop(
                0, 50, improve, refresh_empty(seed_key, components, atoms, 0 * sizes)
            )
        labels = state.labels if is_local else jnp.where(rows.mask, jnp.int32(0), -1)
        return state.replace(labels=labels, atoms=atoms)

    def _step(self, key: Array, state: ChainState, model: Mixture, rows: Rows) -> tuple[Any, Info]:
        if not isinstance(model.weights, Dependent):
            return super()._step(key, state, model, rows)
        share = _share_admitted(state, len(rows))
        rows = rows.replace(mask=rows.mask & (_scatter(len(rows)) <= share))
        state, info = super()._step(key, state, model, rows)
        return state, info._replace(overflow=jnp.where(share < 1, 0, info.overflow))

    def _seat(
        self, key: Array, state: ChainState, model: Mixture, rows: Rows
    ) -> tuple[ChainState, Array]:
        if isinstance(model.weights, Localized):
            return _seat_locally(key, state, model, rows, slices=False)
        prior, (key, refine_key) = model.weights, jax.random.split(key)
        if isinstance(prior, Dependent):
            state = _seat_by_covariates(key, state, model, rows)
        elif count := self._trades(model, len(rows)):
            state = seat_after_trades(key, state, model, rows, count)
        elif rows.x is not None and (count := self._renewals(model, len(rows))):
            state = seat_after_renewals(key, state, model, rows, count)
        else:
            log_weights = functools.partial(prior.log_weights, state.weights)
            labels = seat_together(key, state, model, rows, lambda x, _: log_weights(x))
            state = state.replace(labels=labels)
        in_last = jnp.sum(state.labels == state.capacity - 1)
        # Without covariates a whole sweep costs little more than a round.
        if (
            rows.x is not None
            and isinstance(prior, Restrictable)
            and isinstance(model.components, Conjugate)
        ):
            state = refine(refine_key, state, prior, model.components, rows)
        return state, in_last + prior._overflow(state.weights, len(rows))

    def _trades(self, model: Mixture, num_rows: int) -> int:
        """How many moves on overlapping clusters precede the seating."""
        return _TRADES * (self._sums_out(model, num_rows) and model.components._is_location_scale)

    def _renewals(self, model: Mixture, num_rows: int) -> int:
        """How many moves on small clusters precede the seating of rows with covariates."""
        # On more rows, float32 would blur the acceptance ratio by over 0.01.
        is_suited = num_rows <= _MOST_RENEWING_ROWS and isinstance(model.components, Conjugate)
        return _RENEWALS * (is_suited and self._sums_out(model, num_rows))

    def _sums_out(self, model: Mixture, num_rows: int) -> bool:
        assert self.capacity is not None
        # The moves hold every slot's density at every row, and write out a term for each slot.
        is_worth = num_rows >= _MANY_ROWS and self.capacity <= min(64, 2**25 // num_rows)
        return is_worth and isinstance(model.weights, Urn)


def _seat_by_covariates(key: Array, state: ChainState, model: Any, rows: Rows) -> ChainState:
    log_fits = model.components.given(state.component_values).log_likelihoods(state.atoms, rows)
    # A cluster that formed in the last slot could never leave it, so at first none may.
    is_early = 2 * state.sweep < state.num_warmup
    log_fits = log_fits.at[-1].add(jnp.where(is_early, LOG_FLOOR / 4, 0))
    weights, order, labels = model.weights._reseat(key, state.weights, log_fits, rows)
    # Atoms of bounded support may take some sweeps to cover every row.
    is_lost = (rows.mask & ~(log_fits.max(0) > -jnp.inf)).any() & (state.sweep >= 50)
    return state.replace(
        # A row that no slot can reach goes to the last, where the overflow shows it.
        labels=jnp.where(rows.mask, labels % state.capacity, -1),
        atoms=jax.tree.map(lambda leaf: leaf[order], state.atoms),
        weights=weights,
        status=state.status | flag(is_lost, Status.NUMERICAL),
    )


def _seat_locally(
    key: Array, state: ChainState, model: Any, rows: Rows, slices: bool
) -> tuple[ChainState, Array]:
    components = model.components.given(state.component_values)

    def log_fit(slots: Array) -> Array:
        own = jax.tree.map(lambda leaf: leaf[slots], state.atoms)
        return jax.vmap(components.log_prob)(own, rows.y, rows.x)

    weights, labels, inexact = model.weights._reseat(
        key, state.weights, state.labels, rows.x, log_fit, slices
    )
    return state.replace(labels=labels, weights=weights), inexact


def _share_admitted(state: ChainState, num_rows: int) -> Array:
    """The share of the rows that a sweep sees. It rises to 1 over the first half of warm-up.

    Many rows pin a stick's place and reach, so a chain must find its way while they are few.
    """
    remaining = 1 - (2 * state.sweep + 1) / jnp.maximum(state.num_warmup, 1)
    return min(FEW_ROWS / num_rows, 1.0) ** jnp.maximum(remaining, 0)


def _scatter(count: int) -> np.ndarray:
    """Numbers in [0, 1) that spread evenly over any run of rows."""
    return np.arange(count) * (5**0.5 - 1) / 2 % 1


class Slice(Blocked):
    """The slice sampler (Walker 2007; Griffin and Walker 2011), for urn or `SpatialGamma` weights.

    Each row draws a level below its cluster's weight and may move to any atom above it. A sweep is
    exact unless an atom beyond the capacity might lie above some level; `overflow` is then 1. The
    capacity needed has a heavy tail if the discount is positive, and no mean from 1/2 on.
    """

    def _tolerance(self, model: Mixture, num_rows: int) -> float:
        return 0.01

    def _require_support(self, model: Mixture) -> None:
        super()._require_support(model)
        self._integrable(model)

    def _slots_wanted(self, model: Mixture, num_rows: int) -> int:
        return self._integrable(model)._slots_for_slices(num_rows)

    def _start(self, key: Array, model: Mixture, rows: Rows) -> ChainState:
        start_key, seat_key, refresh_key = jax.random.split(key, 3)
        state = super()._start(start_key, model, rows)
        if isinstance(model.weights, Localized):
            return state
        state, rows = completed(jax.random.fold_in(key, 3), state, model, rows)
        return refresh(refresh_key, super()._seat(seat_key, state, model, rows)[0], model, rows)

    def _seat(
        self, key: Array, state: ChainState, model: Any, rows: Rows
    ) -> tuple[ChainState, Array]:
        if isinstance(model.weights, Localized):
            return _seat_locally(key, state, model, rows, slices=True)
        weight_key, level_key, seat_key = jax.random.split(key, 3)
        sizes = cluster_sizes(state.labels, state.capacity).astype(float)
        urn = model.weights.given(state.weights.values)
        log_weights, log_bound = urn._draw_for_slices(weight_key, sizes, state.weights.latent)
        levels = log_weights[state.labels] + jnp.log(open_uniform(level_key, (len(rows),)))
        labels = seat_together(
            seat_key,
            state,
            model,
            rows,
            lambda _, level: jnp.where(log_weights >= level, 0.0, -jnp.inf),
            levels,
        )
        inexact = jnp.any(rows.mask & (levels < log_bound)) | (sizes[-1] > 0)
        return state.replace(labels=labels), inexact


def seat_together(
    key: Array,
    state: ChainState,
    model: Mixture,
    rows: Rows,
    log_prior: Callable[[Any, Any], Array],
    extras: Array | None = None,
) -> Array:
    """Labels [N] in proportion to `log_prior(x, extra)` [K] and the likelihood, laid out [K, N]."""
    components = model.components.given(state.component_values)

    def seat(chunk: Any) -> Array:
        y, x, extra, uniforms = chunk
        log_fits = components.log_likelihoods(state.atoms, rows.replace(y=y, x=x))
        priors = jax.vmap(log_prior, out_axes=1, axis_size=len(uniforms))(x, extra)
        return choose(uniforms, priors + log_fits)

    size = (
        max(2**16 // state.capacity, 256)
        if jax.default_backend() == "cpu"
        else 2**26 // state.capacity
    )
    chunks = in_chunks((rows.y, rows.x, extras, open_uniform(key, (len(rows),))), size)
    labels = lax.map(seat, chunks).reshape(-1)[: len(rows)]
    return jnp.where(rows.mask & (labels >= 0), labels, state.labels)
