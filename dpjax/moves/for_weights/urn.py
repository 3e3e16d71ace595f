"""What the moves do with urn weights.

The weights are drawn given the unordered partition, with the components sorted by size. That puts
the labels in their best order at every sweep, which stepwise label swaps only approach.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.numerics import real
from dpjax.core.variates import log_gamma, open_uniform
from dpjax.data.rows import cluster_sizes
from dpjax.distributions.learnable import lattice_update
from dpjax.moves.base import NO_PROPOSALS, MoveInfo
from dpjax.moves.partitions import Restaurant, partition_prior
from dpjax.moves.restricted import Redraw, choose_components, restricted_update
from dpjax.moves.slices import draw_for_slices, without_leftover
from dpjax.moves.weight_update import start_weights, update_weights
from dpjax.weights.base import Unvarying, UrnState, Weights
from dpjax.weights.normalized import Normalized, falling_jumps
from dpjax.weights.urn import Urn


@start_weights.register(Unvarying)
def _start(weights: Unvarying, key: Array, labels: Array, x: Any, capacity: int) -> UrnState:
    sizes = real(cluster_sizes(labels, capacity))
    return UrnState(weights.central_values(), real(0), jnp.log(sizes / sizes.sum()))


@update_weights.register(Urn)
def _update(
    urn: Urn, key: Array, state: UrnState, labels: Array, sizes: Array, x: Any
) -> tuple[UrnState, Array, MoveInfo]:
    latent_key, value_key, weight_key = jax.random.split(key, 3)
    order = jnp.argsort(-sizes).astype(jnp.int32)
    sizes = real(sizes[order])
    latent = _update_latent(urn.given(state.values), latent_key, sizes, state.latent)
    values = urn.update_values(
        value_key,
        state.values,
        lambda part: part._log_size_factor(sizes) + part.log_count_factor(sizes, latent),
    )
    log_weights = urn.given(values).sample_weights(weight_key, sizes, latent)
    return UrnState(values, latent, log_weights), order, NO_PROPOSALS


@functools.singledispatch
def _update_latent(urn: Urn, key: Array, sizes: Array, latent: Array) -> Array:
    return latent


@_update_latent.register(Normalized)
def _update_exponent(urn: Normalized, key: Array, sizes: Array, latent: Array) -> Array:
    return lattice_update(key, latent, lambda z: urn.log_count_factor(sizes, z), (0.3, 0.03))


class UrnPartition(Restaurant):
    @classmethod
    def capacity(cls, weights: Any, num_rows: int) -> int:
        # Spare components are cheap here, and growing would mean compiling again.
        return min(max(2 * super().capacity(weights, num_rows), 40), num_rows + 8)

    def opening_weight(self, num_clusters: Array) -> Array:
        return self.weights.opening_weight(num_clusters, self.state.latent)


partition_prior.register(Urn, lambda _: UrnPartition)


@draw_for_slices.register(Urn)
def _in_order_of_appearance(
    urn: Urn, key: Array, sizes: Array, latent: Array
) -> tuple[Array, Array]:
    order = jnp.argsort(sizes == 0, stable=True)
    log_weights = jnp.zeros_like(sizes).at[order].set(urn.sample_weights(key, sizes[order], latent))
    return without_leftover(log_weights, sizes)


@draw_for_slices.register(Normalized)
def _largest_first(urn: Normalized, key: Array, sizes: Array, latent: Array) -> tuple[Array, Array]:
    """The unoccupied jumps come largest first, as Griffin and Walker (2011) need."""
    arrival_key, jump_key = jax.random.split(key)
    waits, chances = -jnp.log(open_uniform(arrival_key, (2, len(sizes))))
    arrivals = jnp.cumsum(jnp.where(sizes > 0, 0, waits))
    log_mass = jnp.log(urn.opening_weight(None, latent))
    log_fresh, kept = falling_jumps(arrivals, chances, log_mass, real(urn.discount))
    log_occupied = log_gamma(jump_key, jnp.maximum(sizes, 1) - urn.discount)
    log_jumps = jnp.where(sizes > 0, log_occupied, jnp.where(kept, log_fresh, -jnp.inf))
    return log_jumps, log_fresh[-1]


@choose_components.register(Urn)
def _choose(urn: Urn, key: Array, votes: Array) -> tuple[Array, Array]:
    # The order of an urn's components follows their sizes, so it must not break ties.
    lots = open_uniform(key, votes.shape) / 2
    chosen, _ = choose_components.dispatch(Weights)(urn, key, votes + lots)
    # An urn's cluster exists only through its rows, so it needs one that cannot leave.
    return chosen, votes[chosen] > 0


@restricted_update.register(Urn)
def _restricted(
    urn: Urn, key: Array, state: UrnState, chosen: Array, labels: Array, x: Any
) -> Redraw:
    """The state is left as it is, since the update does not read its weights."""
    discount = urn.given(state.values).discount

    def redraw(key: Array, places: Array) -> tuple[UrnState, Array]:
        sizes = real(places == jnp.arange(len(chosen))[:, None]).sum(1)
        return state, log_gamma(key, jnp.maximum(sizes - discount, 0))[:, None]

    return redraw
