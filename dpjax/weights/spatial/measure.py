"""The measure behind spatial normalized weights, given a latent u for each index.

With u_t ~ Gamma(rows at t, total at t), and U the sum of u over a region's indices, the regions are
independent and each is tilted by 1 + U (Rao and Teh 2009). A jump times its tilt is called scaled:
about the number of rows that it can expect. Everything is in logs.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammaln, logsumexp

from dpjax.core.pytree import Pytree
from dpjax.core.special import log1p_over
from dpjax.core.variates import log_gamma, open_uniform
from dpjax.data.rows import cluster_sizes
from dpjax.distributions.learnable import Values
from dpjax.weights.normalized import falling_jumps
from dpjax.weights.spatial.regions import Regions, log_segment_sums

FRESH_COMPONENTS, FRESH_JUMPS = 8, 32
"""The first components serve only an x that is not an index, for the jumps that no index sees."""

LEAST_SCALED = 0.25
"""Rows move among the scaled jumps above this. Without a discount, 78% of singletons are."""


class SpatialState(Pytree):
    """The learned `values`, and a draw of the measure.

    Attributes:
        log_latents: of u, shape [T]; -inf at an index with no rows.
        regions, log_jumps, log_scaled: of each component's jump, shape [K].
        lives: on a line, the jumps' births and deaths [2, K]; otherwise their regions.
        log_rest: the total [T] of the jumps that have no component.
        log_bound: no scaled jump without a component is above this.
        fresh: arrival times and log gamma variates [2, 32], for the jumps that no index sees.
    """

    values: Values
    log_latents: Array
    regions: Array
    log_jumps: Array
    log_scaled: Array
    lives: Array
    log_rest: Array
    log_bound: Array
    fresh: Array

    def log_totals(self, regions: Regions) -> Array:
        """The measure's total at each index [T]."""
        held = jnp.where(regions.covers(self.regions), self.log_jumps[:, None], -jnp.inf)
        return jnp.logaddexp(logsumexp(held, axis=0), self.log_rest)


class Jumps(NamedTuple):
    """The fields of a `SpatialState` that `draw_jumps` gives."""

    regions: Array
    log_scaled: Array
    log_rest: Array
    log_bound: Array


def draw_jumps(
    key: Array, regions: Regions, log_tilts: Array, discount: Array, sizes: Array, current: Array
) -> Jumps:
    """Jumps for clusters of `sizes` [K] in the regions `current`; then the largest others.

    The clusters must follow the fresh components with no gap. Four times as many jumps as there are
    components are drawn, and 256 more. Those smaller still count at their mean total.
    """
    (occupied_key, other_key), capacity = jax.random.split(key), len(sizes)
    uniforms = open_uniform(other_key, (3, 4 * capacity + 256))
    log_rates = jnp.log(regions.masses) + discount * log_tilts
    through = jnp.cumsum(jnp.exp(log_rates - log_rates.max()))
    places = jnp.searchsorted(through, uniforms[0] * through[-1]).astype(jnp.int32)
    log_rate = log_rates.max() + jnp.log(through[-1])
    arrivals = jnp.cumsum(-jnp.log(uniforms[1]))
    log_others, kept = falling_jumps(arrivals, -jnp.log(uniforms[2]), log_rate, discount)
    kept &= regions.masses[places] > 0

    labels = FRESH_COMPONENTS + jnp.sum(sizes > 0) + jnp.cumsum(kept) - 1
    housed = kept & (labels < capacity - 1)
    labels = jnp.where(housed, labels, capacity)
    log_occupied = log_gamma(occupied_key, jnp.where(sizes > 0, sizes - discount, 0))
    log_left = jnp.where(kept & ~housed, log_others, -jnp.inf)
    log_rest = jnp.logaddexp(
        log_segment_sums(log_left, places, len(log_rates)),
        log_rates + _log_mean_below(log_others[-1], discount),
    )
    return Jumps(
        current.at[labels].set(places, mode="drop"),
        log_occupied.at[labels].set(log_others, mode="drop"),
        regions.log_sum_by_index(log_rest - log_tilts),
        jnp.maximum(log_left.max(), log_others[-1]),
    )


def draw_fresh(key: Array, discount: Array) -> Array:
    wait_key, jump_key = jax.random.split(key)
    arrivals = jnp.cumsum(-jnp.log(open_uniform(wait_key, (FRESH_JUMPS,))))
    return jnp.stack([arrivals, log_gamma(jump_key, jnp.full(FRESH_JUMPS, 1 - discount))])


def log_fresh_jumps(fresh: Array, mass: Array, discount: Array) -> tuple[Array, Array]:
    """An untilted measure of any mass: its first jumps in size-biased order, and the rest."""
    arrivals, log_variates = fresh
    log_scales = -log1p_over(discount, arrivals / mass)
    log_jumps = log_variates + log_scales
    log_beyond = jnp.log(mass + discount * arrivals[-1]) + log_scales[-1]
    return log_jumps[:FRESH_COMPONENTS], jnp.logaddexp(
        logsumexp(log_jumps[FRESH_COMPONENTS:]), log_beyond
    )


def draw_clusters(
    key: Array, regions: Regions, discount: Array, index: Array, count: int, capacity: int
) -> tuple[Array, Array, Array]:
    """Exact prior labels for rows at `index` [N], with the components' regions and log u [`count`].

    Rows at an index arrive at the rate of its total as its u grows. The next comes from a known
    jump or from a new one in some region, whichever clock rings first.
    """
    jump_key, clock_key = jax.random.split(key)
    log_variates = log_gamma(jump_key, jnp.full(len(index), 1 - discount))

    def seat(carry: Any, row: Any) -> tuple[Any, Array]:
        (vacant, places, log_jumps, log_tilts, log_latents), (key, at, log_variate) = carry, row
        waits = -jnp.log(open_uniform(key, (capacity + len(log_tilts),)))
        covering = regions.covering(at)
        to_join = jnp.where(covering[places], jnp.log(waits[:capacity]) - log_jumps, jnp.inf)
        rates = regions.masses * jnp.exp(discount * log_tilts)
        growth = log1p_over(discount, waits[capacity:] / rates)
        to_open = jnp.where(covering, log_tilts + growth + jnp.log(-jnp.expm1(-growth)), jnp.inf)
        opens, log_wait = to_open.min() < to_join.min(), jnp.minimum(to_open.min(), to_join.min())
        log_tilts = jnp.where(covering, jnp.logaddexp(log_tilts, log_wait), log_tilts)
        region = jnp.argmin(to_open).astype(jnp.int32)
        label = jnp.where(opens & (vacant < capacity - 1), vacant, capacity)
        return (
            vacant + opens,
            places.at[label].set(region, mode="drop"),
            log_jumps.at[label].set(log_variate - log_tilts[region], mode="drop"),
            log_tilts,
            log_latents.at[at].set(jnp.logaddexp(log_latents[at], log_wait)),
        ), jnp.where(opens, label, jnp.argmin(to_join)).astype(jnp.int32)

    start = (
        jnp.int32(FRESH_COMPONENTS),
        jnp.zeros(capacity, jnp.int32),
        jnp.full(capacity, -jnp.inf, float),
        jnp.zeros_like(regions.masses),
        jnp.full(count, -jnp.inf, float),
    )
    rows = jax.random.split(clock_key, len(index)), index, log_variates
    (_, places, _, _, log_latents), labels = lax.scan(seat, start, rows)
    return labels, places, log_latents


def count_table(labels: Array, index: Array, capacity: int, count: int) -> Array:
    """The rows [K, T] that each component has at each index."""
    cells = jnp.where(labels < 0, -1, labels * count + index)
    return cluster_sizes(cells, capacity * count).reshape(capacity, count)


def _log_mean_below(log_size: Array, discount: Array) -> Array:
    """The mean total of a unit measure's jumps below a size: an incomplete gamma, by its series."""
    size = jnp.exp(log_size)
    series = jnp.cumprod(size / (jnp.arange(2, 34) - discount)).sum()
    return (1 - discount) * log_size - size - gammaln(2 - discount) + jnp.log1p(series)
