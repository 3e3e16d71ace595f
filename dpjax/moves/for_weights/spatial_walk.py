"""The update of a spatial normalized measure's hyperparameters, with its jumps integrated out."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln, logsumexp

from dpjax.core.numerics import real
from dpjax.core.special import expm1_over, log_rising
from dpjax.core.variates import open_uniform
from dpjax.distributions import Normal
from dpjax.distributions.learnable import Values
from dpjax.moves.base import MoveInfo
from dpjax.moves.walking import walk
from dpjax.weights.spatial.measure import (
    SpatialState,
)
from dpjax.weights.spatial.process import SpatialGamma

_RIDGES = ({"mass": 1.0, "window": 1.0},)


def update_hyperparameters(
    key: Array, weights: SpatialGamma, state: SpatialState, table: Array
) -> tuple[Values, Array, Array, Array, MoveInfo]:
    """Walk on the hyperparameters and a common factor of u, and then relocate every cluster.

    If the window reshapes the regions, the walk sums over each cluster's.

    Args:
        table: the rows [K, T] that each component has at each index.

    Returns:
        The values; log u [T]; its sums by region [R]; each component's region, -1 if none can hold
        it; and the counts of proposals.
    """
    walk_key, region_key = jax.random.split(key)
    uniforms, sizes = open_uniform(region_key, (len(table) + 1,)), real(table.sum(1))
    before = weights.given(state.values)._regions()
    rivals = weights.layout._rivals(before, state.regions, table > 0, uniforms[-1] < 0.5)
    # The walk needs a prior for the factor. Taking its density off again leaves a flat one.
    stand_in = Normal(0.0, 2.0)
    old_sums, own = before.log_sum_by_region(state.log_latents), state.regions[:, None]
    reshaped = weights.layout._reshapes and "window" in state.values

    def terms(values: Values, among: Array) -> tuple[Array, Array, Array]:
        """The log terms [K, C] of the clusters, the log of all other terms, and log U [R]."""
        shift = values["shift"]
        part = weights.given({name: values[name] for name in state.values})
        regions, discount = part._regions(), real(part.discount)
        log_sums = regions.log_sum_by_region(state.log_latents) if reshaped else old_sums
        masses, sums = regions.masses[among], log_sums[among]
        log_rates = jnp.log(masses) + discount * jax.nn.softplus(sums + shift)
        # The rows' powers of u cancel most of a cluster's tilt; float32 needs that done first.
        excess = sums - old_sums[own] + jax.nn.softplus(-sums - shift)
        held = (among >= 0) & (sizes > 0)[:, None]
        if among is not own:
            held &= regions.holds(among, table > 0)
        log_terms = jnp.where(held, log_rates - sizes[:, None] * excess, -jnp.inf)
        by_size = log_rising(jnp.maximum(sizes, 1), -discount) - gammaln(1 - discount)
        exponent = jnp.sum(regions.masses * expm1_over(discount, jax.nn.softplus(log_sums + shift)))
        return log_terms, jnp.where(sizes > 0, by_size, 0).sum() - exponent, log_sums + shift

    def evaluate(values: Values) -> tuple[Array, Any]:
        log_terms, log_rest, _ = terms(values, rivals if reshaped else own)
        log_clusters = jnp.where(sizes > 0, logsumexp(log_terms, axis=1), 0).sum()
        return log_clusters + log_rest - stand_in.log_prob(values["shift"]), None

    priors, start = weights.priors | {"shift": stand_in}, state.values | {"shift": real(0)}
    steps = min(1 + 2 * sum(value.size for value in state.values.values()), 12)
    values, _, info = walk(walk_key, priors, start, evaluate, _RIDGES, 0.05, steps)
    log_terms, _, log_sums = terms(values, rivals)
    picks = _pick(uniforms[:-1], log_terms)
    drawn = jnp.take_along_axis(jnp.broadcast_to(rivals, log_terms.shape), picks[:, None], 1)[:, 0]
    lost = (sizes > 0) & (log_terms.max(1) == -jnp.inf)
    shift = values.pop("shift")
    return values, state.log_latents + shift, log_sums, jnp.where(lost, -1, drawn.clip(0)), info


def _pick(uniforms: Array, log_terms: Array) -> Array:
    """A column of each row [K, C]. Unlike `choose` it does not unroll, which saves compiling."""
    weights = jnp.exp(log_terms - log_terms.max(1, keepdims=True))
    through = jnp.cumsum(weights, axis=1)
    # Sums made in a tree can step at a weight of 0, which must never be picked.
    through = jnp.where(weights > 0, through, 0)
    return jnp.argmax(through >= uniforms[:, None] * through.max(1, keepdims=True), axis=1)
