"""Collapsed Gibbs sampling (Neal 2000, algorithm 3; Favaro and Teh 2013 for normalized weights)."""

from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from dpjax.components.statistics import origins_of
from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement
from dpjax.core.variates import choose, open_uniform
from dpjax.data.rows import Rows
from dpjax.mixture import Mixture
from dpjax.moves.base import Move, MoveInfo, needs_conjugate
from dpjax.moves.partitions import PartitionPrior, needs_partition_prior, partition_prior
from dpjax.moves.state import ChainState

_HELD_SWEEPS = 5


class CollapsedAssignment(Move):
    """Draw one label at a time, with the weights and atoms integrated out.

    It needs conjugate components, and urn weights, `BetaSticks` or `SpatialGamma`, whose regions it
    sums out too. Only `BetaSticks` are truncated; for the others, `overflow` counts rows that found
    no empty component. It leaves the labels alone in the first five sweeps of warm-up.
    """

    reads: ClassVar = "labels", "weights"
    integrates_out: ClassVar = "weights", "atoms"
    redraws: ClassVar = ("labels",)

    def step(
        self, key: Array, state: ChainState, model: Mixture, data: Rows
    ) -> tuple[ChainState, MoveInfo]:
        latent_key, label_key, settle_key = jax.random.split(key, 3)
        kind, weights = partition_prior(model.weights), model.weights
        latents = kind.with_new_latents(latent_key, weights, state.weights, state.labels, data.x)
        prior, components = kind(weights, latents), model.components.given(state.component_values)
        labels, crowded = assign_in_turn(
            label_key, prior, components, data, state.labels, state.capacity
        )
        # Until the base measure's scale has been learned, narrow neighbours could merge, and single
        # rows would take hundreds of sweeps to part them.
        is_held = state.sweep < jnp.minimum(_HELD_SWEEPS, state.num_warmup)
        labels = jnp.where(is_held, state.labels, labels)
        settled = prior.settled(settle_key, labels, data.x, jnp.arange(state.capacity))
        info = MoveInfo(overflow=crowded + prior.overflow(labels))
        return state.replace(labels=labels, weights=settled), info

    def requirements_on(self, model: Mixture) -> Iterable[Requirement]:
        yield needs_partition_prior(self, model.weights)
        yield from partition_prior(model.weights).requirements(model.weights)
        yield needs_conjugate(self, model)

    def capacity(self, model: Mixture, num_rows: int) -> int:
        return partition_prior(model.weights).capacity(model.weights, num_rows)

    def tolerance(self, model: Mixture, num_rows: int) -> float:
        return partition_prior(model.weights).tolerance(model.weights, num_rows)


def assign_in_turn(
    key: Array,
    prior: PartitionPrior,
    components: Any,
    rows: Rows,
    labels: Array,
    capacity: int,
    power: Any = 1.0,
) -> tuple[Array, Array]:
    """One pass over the rows. Only the two clusters that a row's move touches are recomputed.

    The target is the posterior raised to `power`.
    """
    empty, unravel_posterior = ravel_pytree(components.posterior(components.no_statistics()))
    split = jax.eval_shape(components.row_statistics, *rows.at(jnp.int32(0))).size

    def statistics(origin: Array, y: Any, x: Any) -> Array:
        own = components.with_origin(origin).row_statistics(y, x)
        return jnp.concatenate([own, prior.row_statistics(x)])

    def describe(total: Array, origin: Array) -> Array:
        """A cluster as one vector, so that a move is a single write."""
        # An emptied component must not keep the rounding of the rows that it held.
        total = jnp.where(total[0] > 0, total, 0)
        sums = components.unpack_statistics(total[:split])
        posterior = ravel_pytree(components.with_origin(origin).posterior(sums))[0]
        return jnp.concatenate([total, origin, posterior, prior.describe(total[split:])])

    origins = origins_of(components, rows, labels, capacity)
    totals = rows.replace(y=(origins[labels], rows.y)).totals(
        lambda row, x: statistics(row[0], row[1], x), labels, capacity
    )
    width = totals.shape[1]
    begin = width + origins.shape[1]
    end = begin + len(empty)

    def moved(table: Array, label: Array, sign: Array, y: Any, x: Any) -> Array:
        total, origin = table[label, :width], table[label, width:begin]
        origin = jnp.where(total[0] > 0, origin, components.statistics_origin(y))
        change = jnp.where(sign == 0, 0, sign * statistics(origin, y, x))
        return table.at[label].set(describe(total + change, origin), mode="promise_in_bounds")

    def assign(table: Any, row: Any) -> tuple[Any, Any]:
        y, x, present, old, uniform = row
        table = moved(table, old, -real(present), y, x)
        log_priors, crowded = prior.log_priors(table[:, 0], table[:, end:], x)
        fits = jax.vmap(lambda each: components.log_predictive(unravel_posterior(each), y, x))(
            table[:, begin:end]
        )
        new = choose(uniform, power * (log_priors + fits))
        new = jnp.where(new < 0, old, new)
        return moved(table, new, real(present), y, x), (new, present & crowded)

    uniforms = open_uniform(key, (len(rows),))
    inputs: Any = rows.y, rows.x, rows.mask, jnp.maximum(labels, 0), uniforms
    labels, crowded = lax.scan(assign, jax.vmap(describe)(totals, origins), inputs)[1]
    return jnp.where(rows.mask, labels, -1), crowded.sum()
