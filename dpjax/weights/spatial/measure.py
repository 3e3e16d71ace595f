"""The measure behind spatial normalized weights, given a latent u for each index.

With u_t ~ Gamma(rows at t, total at t), and U the sum of u over a region's indices, the regions are
independent and each is tilted by 1 + U (Rao and Teh 2009). A jump times its tilt is called scaled:
about the number of rows that it can expect. Everything is in logs.
"""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammaln, logsumexp

from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree
from dpjax.core.special import log1p_over
from dpjax.core.variates import choose, log_gamma, open_uniform
from dpjax.data.rows import cluster_sizes
from dpjax.distributions.learnable import Values
from dpjax.weights.normalized import falling_jumps
from dpjax.weights.seating import Seating
from dpjax.weights.spatial.layouts import Layout
from dpjax.weights.spatial.regions import Regions, log_segment_sums

FRESH_SLOTS, FRESH_JUMPS = 8, 32
"""The first slots serve only an x that is not an index, for the jumps that no index sees."""


class SpatialState(Pytree):
    """The learned `values`, and a draw of the measure.

    Attributes:
        log_latents: of u, shape [T]; -inf at an index with no rows.
        regions, log_jumps, log_scaled: of each slot's jump, shape [K].
        lives: on a line, the jumps' births and deaths [2, K].
        log_rest: the total [T] of the jumps that have no slot.
        log_bound: no scaled jump without a slot is above this.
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

    The clusters must follow the fresh slots with no gap. Four times as many jumps as there are
    slots are drawn, and 256 more. Those smaller still count at their mean total.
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

    slots = FRESH_SLOTS + jnp.sum(sizes > 0) + jnp.cumsum(kept) - 1
    housed = kept & (slots < capacity - 1)
    slots = jnp.where(housed, slots, capacity)
    log_occupied = log_gamma(occupied_key, jnp.where(sizes > 0, sizes - discount, 0))
    log_left = jnp.where(kept & ~housed, log_others, -jnp.inf)
    log_rest = jnp.logaddexp(
        log_segment_sums(log_left, places, len(log_rates)),
        log_rates + _log_mean_below(log_others[-1], discount),
    )
    return Jumps(
        current.at[slots].set(places, mode="drop"),
        log_occupied.at[slots].set(log_others, mode="drop"),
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
    return log_jumps[:FRESH_SLOTS], jnp.logaddexp(logsumexp(log_jumps[FRESH_SLOTS:]), log_beyond)


def draw_clusters(
    key: Array, regions: Regions, discount: Array, index: Array, count: int, capacity: int
) -> tuple[Array, Array, Array]:
    """Exact prior labels for rows at `index` [N], with the slots' regions and log u [`count`].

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
        slot = jnp.where(opens & (vacant < capacity - 1), vacant, capacity)
        return (
            vacant + opens,
            places.at[slot].set(region, mode="drop"),
            log_jumps.at[slot].set(log_variate - log_tilts[region], mode="drop"),
            log_tilts,
            log_latents.at[at].set(jnp.logaddexp(log_latents[at], log_wait)),
        ), jnp.where(opens, slot, jnp.argmin(to_join)).astype(jnp.int32)

    start = (
        jnp.int32(FRESH_SLOTS),
        jnp.zeros(capacity, jnp.int32),
        jnp.full(capacity, -jnp.inf, float),
        jnp.zeros_like(regions.masses),
        jnp.full(count, -jnp.inf, float),
    )
    rows = jax.random.split(clock_key, len(index)), index, log_variates
    (_, places, _, _, log_latents), labels = lax.scan(seat, start, rows)
    return labels, places, log_latents


def count_table(labels: Array, index: Array, capacity: int, count: int) -> Array:
    """The rows [K, T] that each slot has at each index."""
    cells = jnp.where(labels < 0, -1, labels * count + index)
    return cluster_sizes(cells, capacity * count).reshape(capacity, count)


@dataclasses.dataclass
class SpatialSeating(Seating):
    """Given u, a cluster of n rows weighs the sum of mass * tilt ** (discount - n) over regions."""

    layout: Layout
    regions: Regions
    log_tilts: Array

    reserved: ClassVar[int] = FRESH_SLOTS

    def __post_init__(self) -> None:
        # Built here, it stays out of the loop over rows; XLA drops it if that loop is absent.
        self._cover = real(self.regions.cover)
        # At a small mass the tilts span too many orders of magnitude for one common scale.
        self._log_opening = self.regions.log_sum_by_index(
            jnp.log(self.regions.masses) + (self.discount - 1) * self.log_tilts
        )

    def tally(self, x: Array) -> Array:
        return real(self.layout.index(x.reshape(())) == jnp.arange(self.layout.count))

    def describe(self, tally: Array) -> Array:
        log_terms = self._log_terms(tally)
        log_joined = log_terms - self.log_tilts
        shares = jnp.exp(log_joined - log_joined.max())
        log_sums = jnp.log(jnp.matmul(shares, self._cover, precision="highest")) + log_joined.max()
        return jnp.where(tally.sum() > 0, log_sums - logsumexp(log_terms), self._log_opening)

    def log_reach(self, descriptions: Array, x: Array) -> Array:
        return descriptions[:, self.layout.index(x.reshape(()))]

    def log_split(self, sides: Array, x: Array) -> Array:
        labels = jnp.where(sides.any(0), sides[1].astype(jnp.int32), -1)
        tallies = count_table(labels, self.layout.index(x.ravel()), 2, self.layout.count)
        tallies = jnp.concatenate([tallies, tallies.sum(0, keepdims=True)])
        first, second, both = logsumexp(jax.vmap(self._log_terms)(tallies), axis=1)
        return first + second - both

    def log_affinity(self, x: Array, others: Array) -> Array:
        """The log of the mass that they share, kept finite."""
        covering = self.regions.covering(self.layout.index(x.reshape(())))
        log_masses = jnp.where(covering, jnp.log(self.regions.masses), -jnp.inf)
        log_shared = jnp.maximum(self.regions.log_sum_by_index(log_masses), -50)
        return log_shared[self.layout.index(others.ravel())]

    def settled(
        self, key: Array, state: SpatialState, labels: Array, x: Array, slots: Array
    ) -> SpatialState:
        """With those clusters' regions drawn afresh."""
        index = self.layout.index(x.ravel())
        tallies = count_table(labels, index, len(state.regions), self.layout.count)[slots]
        drawn = lax.map(
            lambda each: choose(each[0], self._log_terms(each[1])),
            (open_uniform(key, slots.shape), tallies),
        )
        return state.replace(regions=state.regions.at[slots].set(jnp.maximum(drawn, 0)))

    def _log_terms(self, tally: Array) -> Array:
        everywhere = jnp.arange(len(self.log_tilts))[None]
        log_terms = jnp.log(self.regions.masses) + (self.discount - tally.sum()) * self.log_tilts
        return jnp.where(self.regions.holds(everywhere, tally[None] > 0)[0], log_terms, -jnp.inf)


def _log_mean_below(log_size: Array, discount: Array) -> Array:
    """The mean total of a unit measure's jumps below a size: an incomplete gamma, by its series."""
    size = jnp.exp(log_size)
    series = jnp.cumprod(size / (jnp.arange(2, 34) - discount)).sum()
    return (1 - discount) * log_size - size - gammaln(2 - discount) + jnp.log1p(series)
