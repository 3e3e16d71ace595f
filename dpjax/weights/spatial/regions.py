"""Regions: the places of a random measure's jumps, grouped by which indices see them.

Rao and Teh (2009) give each index, such as a time, a set in an auxiliary space. The sets cut that
space into R regions, which carry independent measures; an index adds up the regions that cover it.
Everything here may be traced, so the masses and windows can be learned. Sums are in logs and never
subtract, since the totals of a gamma process with little mass differ by many orders of magnitude.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp
from jax.typing import ArrayLike

from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree, static

_LOWEST = -1e30


class Regions(Pytree):
    """R regions over T indices. Some of the `masses` [R] may be 0, which keeps the shapes fixed."""

    masses: Array

    @property
    def cover(self) -> Array:
        """Whether each region covers each index, shape [R, T]."""
        return self.covers(jnp.arange(len(self.masses)))

    def covers(self, regions: Array) -> Array:
        """The rows [..., T] of `cover` for some regions [...]."""
        raise NotImplementedError

    def covering(self, index: Array) -> Array:
        """The column [R] of `cover` for one index."""
        raise NotImplementedError

    def holds(self, regions: Array, used: Array) -> Array:
        """Whether `regions` [K, C] or [1, C] cover all the indices that K clusters use [K, T]."""
        raise NotImplementedError

    def log_sum_by_region(self, log_values: Array) -> Array:
        """The log of `cover @ values`: from shape [T] to [R]."""
        raise NotImplementedError

    def log_sum_by_index(self, log_values: Array) -> Array:
        """The log of `values @ cover`: from shape [R] to [T]."""
        raise NotImplementedError


class Subsets(Regions):
    """Regions that cover any sets of indices, given by a Boolean `matrix` [R, T]."""

    matrix: Array

    def covers(self, regions: Array) -> Array:
        return self.matrix[regions]

    def covering(self, index: Array) -> Array:
        return self.matrix[:, index]

    def holds(self, regions: Array, used: Array) -> Array:
        return jnp.take_along_axis(real(used) @ real(~self.matrix).T == 0, regions, axis=1)

    def log_sum_by_region(self, log_values: Array) -> Array:
        return logsumexp(jnp.where(self.matrix, log_values, -jnp.inf), axis=1)

    def log_sum_by_index(self, log_values: Array) -> Array:
        return logsumexp(jnp.where(self.matrix, log_values[:, None], -jnp.inf), axis=0)


class Runs(Regions):
    """Regions that cover the sorted times from `first` [R] to `last` [R], both included."""

    first: Array
    last: Array
    num_times: int = static()

    def covers(self, regions: Array) -> Array:
        times = jnp.arange(self.num_times)
        return (self.first[regions][..., None] <= times) & (times <= self.last[regions][..., None])

    def covering(self, index: Array) -> Array:
        return (self.first <= index) & (index <= self.last)

    def holds(self, regions: Array, used: Array) -> Array:
        times = jnp.arange(self.num_times)
        earliest = jnp.where(used, times, self.num_times).min(1, keepdims=True)
        latest = jnp.where(used, times, -1).max(1, keepdims=True)
        return (self.first[regions] <= earliest) & (latest <= self.last[regions])

    def log_sum_by_region(self, log_values: Array) -> Array:
        """A run is the end of one aligned block of 2 ** level times and the start of the next."""
        depth = max((self.num_times - 1).bit_length(), 1)
        times = jnp.arange(2**depth)

        def double(sums: Array, level: Array) -> tuple[Array, Array]:
            # From each time's block's start up to it, and from it to the block's end.
            size = 1 << level
            sibling, is_second = sums[1, (times ^ size) & -size], times & size > 0
            gains = jnp.where(jnp.stack([is_second, ~is_second]), sibling, -jnp.inf)
            return jnp.logaddexp(sums, gains), sums

        padded = jnp.pad(log_values, (0, len(times) - self.num_times), constant_values=-jnp.inf)
        sums = lax.scan(double, jnp.stack([padded, padded]), jnp.arange(depth))[1]
        level = jnp.maximum(31 - lax.clz(self.first ^ self.last), 0)
        second = jnp.where(self.first < self.last, sums[level, 0, self.last], -jnp.inf)
        total = jnp.logaddexp(sums[level, 1, self.first], second)
        return jnp.where(self.first <= self.last, total, -jnp.inf)

    def log_sum_by_index(self, log_values: Array) -> Array:
        count = self.num_times
        cells = _scaled_sums(log_values, self.last * count + self.first, count**2)

        # The loop keeps a scale and a sum, since a log inside it would triple its cost on the CPU.
        def add(total: Any, row: Any) -> Any:
            top = jnp.maximum(total[0], row[0])
            return ((top, sum(each[1] * jnp.exp(each[0] - top) for each in (total, row))),) * 2

        start = jnp.full(count, _LOWEST, float), jnp.zeros(count, float)
        rows = tuple(each.reshape(count, count) for each in cells)
        # Row t holds, for each first time, the runs that last until t or later.
        tops, sums = lax.scan(add, start, rows, reverse=True)[1]
        return logsumexp(jnp.where(jnp.tri(count, dtype=bool), tops + jnp.log(sums), -jnp.inf), 1)


def log_segment_sums(log_values: Array, segments: Array, count: int) -> Array:
    """The log sum of the values in each of `count` segments."""
    tops, sums = _scaled_sums(log_values, segments, count)
    return tops + jnp.log(sums)


def window_regions(times: ArrayLike, window: ArrayLike, mass: ArrayLike = 1.0) -> Runs:
    """Jumps that each live for `window`; times h apart share a mass of mass * (1 - h / window).

    Args:
        times: ascending, shape [T].
        window, mass: numbers, or one for each of S time scales. Each time sees a total of `mass`.

    Returns:
        2 T - 1 regions for each scale in turn, in order of birth.
    """
    times, (window, mass) = real(times), by_scale(window, mass)
    edges, entered, left = window_edges(times, window)
    first, last = left[:, :-1], entered[:, :-1] - 1
    masses = jnp.where(first <= last, jnp.diff(edges) * (mass / window), 0)
    return Runs(masses.ravel(), first.ravel(), last.ravel(), len(times))


def window_edges(times: Array, window: Array) -> tuple[Array, Array, Array]:
    """The births [S, 2 T] at which a window [S, 1] gains or loses a time, and the counts so far."""
    births = jnp.concatenate(jnp.broadcast_arrays(times - window, times), axis=1)
    edges, gains = lax.sort_key_val(
        births, jnp.broadcast_to(jnp.arange(births.shape[1]) < len(times), births.shape)
    )
    entered = jnp.cumsum(gains, axis=1, dtype=jnp.int32)
    return edges, entered, jnp.arange(1, births.shape[1] + 1, dtype=jnp.int32) - entered


def lifetime_regions(times: ArrayLike, window: ArrayLike, mass: ArrayLike = 1.0) -> Runs:
    """Exponential lifetimes of mean `window`; times h apart share mass * exp(-h / window).

    The arguments are those of `window_regions`. Each scale has all T (T + 1) / 2 runs, of which
    the one from i to j is number j (j + 1) / 2 + i.
    """
    times, (window, mass) = real(times), by_scale(window, mass)
    last, first = (each.astype(np.int32) for each in np.tril_indices(len(times)))
    # As a product, the second difference of the shared mass cannot cancel.
    ended = -jnp.expm1(-jnp.pad(jnp.diff(times), 1, constant_values=jnp.inf) / window)
    lasted = jnp.exp((times[first] - times[last]) / window)
    masses = mass * ended[:, first] * lasted * ended[:, last + 1]
    first, last = (np.tile(each, len(masses)) for each in (first, last))
    return Runs(masses.ravel(), jnp.asarray(first), jnp.asarray(last), len(times))


def cover_regions(cover: ArrayLike, masses: ArrayLike = 1.0) -> Subsets:
    """Regions from a Boolean matrix [R, T], with one mass for all or one for each."""
    matrix = jnp.asarray(cover, bool)
    return Subsets(jnp.broadcast_to(real(masses), matrix.shape[:1]), matrix)


def by_scale(window: Any, mass: Any) -> list[Array]:
    """Both as columns [S, 1]."""
    return jnp.broadcast_arrays(real(window).reshape(-1, 1), real(mass).reshape(-1, 1))


def _scaled_sums(log_values: Array, segments: Array, count: int) -> tuple[Array, Array]:
    """Each segment's largest log value, and its sum in units of that value."""
    tops = jnp.maximum(jax.ops.segment_max(log_values, segments, count), _LOWEST)
    return tops, jax.ops.segment_sum(jnp.exp(log_values - tops[segments]), segments, count)
