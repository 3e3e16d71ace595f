"""A walk on a spatial normalized measure's mass that takes the clusters' jumps along.

The logs of a gamma process's jumps are about 1 / mass apart. Given the jumps or u the mass can
therefore hardly move, nor can they spread given the mass.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import logsumexp

from dpjax.core.numerics import real
from dpjax.core.special import expm1_over
from dpjax.distributions.learnable import Values
from dpjax.moves.base import MoveInfo
from dpjax.moves.walking import walk
from dpjax.weights.spatial.measure import SpatialState
from dpjax.weights.spatial.process import SpatialGamma

_SHORTEST, _LONGEST = 0.04, 0.25


def stretch_jumps(
    key: Array, weights: SpatialGamma, state: SpatialState, sizes: Array, counts: Array, steps: int
) -> tuple[SpatialState, MoveInfo]:
    """Walk on the mass, holding fixed its product with each cluster's log jump.

    Each u changes so as to keep its product with the clusters' total at its index. The jumps that
    hold no row are integrated out, and must be drawn again afterwards.

    Args:
        sizes, counts: the rows in each component [K], and at each index [T].
    """
    before, occupied = weights.given(state.values), sizes > 0
    alive = before._regions().covers(state.regions) & occupied[:, None]
    log_jumps, discount = jnp.where(occupied, state.log_jumps, 0), real(before.discount)

    def log_totals(log_jumps: Array) -> Array:
        return logsumexp(jnp.where(alive, log_jumps[:, None], -jnp.inf), axis=0)

    old_totals = log_totals(log_jumps)

    def evaluate(values: Values) -> tuple[Array, tuple[Array, Array]]:
        regions = before.given(values)._regions()
        stretch = jnp.sum(before.mass) / jnp.sum(values["mass"])
        stretched = stretch * log_jumps
        shifts = jnp.where(counts > 0, old_totals - log_totals(stretched), 0)
        log_tilts = jax.nn.softplus(regions.log_sum_by_region(state.log_latents + shifts))
        # The stretch is each log jump's Jacobian. Changes keep digits that whole terms would lose.
        each = jnp.log(stretch * regions.masses[state.regions]) - jnp.exp(stretched)
        each += (sizes - discount) * (stretched - log_jumps)
        exponent = jnp.sum(regions.masses * expm1_over(discount, log_tilts))
        log_density = jnp.where(occupied, each, 0).sum() + jnp.sum(counts * shifts) - exponent
        return log_density, (jnp.where(occupied, stretched, state.log_jumps), shifts)

    values, (log_jumps, shifts), info = walk(
        key, {"mass": weights.mass}, state.values, evaluate, (), _SHORTEST, steps, _LONGEST
    )
    return state.replace(
        values=state.values | values, log_jumps=log_jumps, log_latents=state.log_latents + shifts
    ), info
