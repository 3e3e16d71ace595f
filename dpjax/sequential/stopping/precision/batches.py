"""A stream of any length as the moments of at most 256 equal stretches."""

import functools
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.lanes import max_over_lanes, select
from dpjax.core.numerics import LongSum, real
from dpjax.core.pytree import Pytree
from dpjax.sequential.moments import Moments
from dpjax.sequential.stopping.neighbours import SHORT_BLOCK

_BITS = 8
NUM_BATCHES = 1 << _BITS

Pieces = tuple[Array, Array, Array]
"""The weights [M], means [M, D] and scatters [M, D] of some sets of samples."""


def batch_bits(count: Array) -> Array:
    """The base-2 logarithm of the batches' length after `count` samples."""
    return jnp.maximum(32 - lax.clz(jnp.maximum(count, 1) - 1) - _BITS, 0)


class BatchMeans(Pytree):
    """Batches that merge in pairs whenever the last is full.

    Attributes:
        origin: near the recent samples; `means` are measured from it, to keep their digits.
        log_unit: the log weight that counts as 1 in `weights`.
        weights: shape [256]; for unweighted samples, the number in each batch.
        means, scatters: shape [256, D].
    """

    count: Array
    origin: Array
    log_unit: Array
    weights: Array
    means: Array
    scatters: Array

    @classmethod
    def empty(cls, size: int) -> Self:
        zeros = jnp.zeros((NUM_BATCHES, size), float)
        lowest = real(jnp.finfo(zeros.dtype).min)
        return cls(jnp.int32(0), zeros[0], lowest, zeros[:, 0], zeros, zeros)

    def add(self, samples: Array, count: Array, log_weights: Array | None = None) -> Self:
        """With the first `count` of `samples` [N, D]."""
        size = len(samples)
        taken = jnp.arange(size) < count
        weights, earlier, log_unit = real(taken), real(1), self.log_unit
        if log_weights is not None:
            log_weights = jnp.where(taken, log_weights, -jnp.inf)
            log_unit = jnp.maximum(log_unit, log_weights.max())
            weights, earlier = jnp.exp(log_weights - log_unit), jnp.exp(self.log_unit - log_unit)
        old_share = earlier * self.weights.sum() / jnp.maximum(self.count, 1)
        origin = _recentred(self.origin, samples, weights, count * old_share)
        offsets = jnp.where(weights[:, None] > 0, samples - origin, 0)
        old = earlier * self.weights, self.means + (self.origin - origin), earlier * self.scatters
        bits = batch_bits(self.count + count)
        doublings = bits - batch_bits(self.count)

        def halve(index: Array, old: Pieces) -> Pieces:
            pairs = _merged(*(jax.tree.map(lambda leaf, k=k: leaf[k::2], old) for k in (0, 1)))
            padded = jax.tree.map(lambda leaf: jnp.concatenate([leaf, 0 * leaf]), pairs)
            return select(index < doublings, padded, old)

        old = lax.fori_loop(0, max_over_lanes(doublings), halve, old)
        owners = (self.count + jnp.arange(size)) >> bits

        def singly() -> Pieces:
            return _pooled((weights, offsets, jnp.zeros_like(offsets)), owners)

        def by_blocks() -> Pieces:
            return _pooled(_of_blocks(weights, offsets), owners[::SHORT_BLOCK])

        if size % SHORT_BLOCK:
            new = singly()
        else:
            short = (count > 0) & ((1 << bits < SHORT_BLOCK) | (self.count % SHORT_BLOCK != 0))
            new = lax.cond(max_over_lanes(short), singly, by_blocks)
        return type(self)(self.count + count, origin, log_unit, *_merged(old, new))

    def without(self, first: Array) -> Self:
        """With the `first` so many batches emptied."""
        kept = jnp.arange(NUM_BATCHES) >= first
        return self.replace(
            weights=jnp.where(kept, self.weights, 0),
            scatters=jnp.where(kept[:, None], self.scatters, 0),
        )

    @property
    def moments(self) -> Moments:
        """Of all the samples, with shapes [D]."""
        of_means = Moments.of(self.means, self.weights)
        centre = LongSum.of(self.origin).add(of_means.centre.value)
        return Moments(of_means.weight, centre, of_means.scatter + self.scatters.sum(0))


def _recentred(origin: Array, samples: Array, weights: Array, usual: Array) -> Array:
    """The samples' mean, or part of the way there if they weigh less than the `usual` total."""
    total, live = weights.sum(), weights[:, None] > 0
    mean = (weights[:, None] * jnp.where(live, samples, 0)).sum(0) / jnp.where(total > 0, total, 1)
    # Equal samples must give their own value, whatever the rounding.
    low, high = (jnp.where(live, samples, sign * jnp.inf) for sign in (1, -1))
    mean = jnp.where(total > 0, jnp.clip(mean, low.min(0), high.max(0)), origin)
    light = 2 * total < usual
    return jnp.where(light, origin + total / jnp.where(light, usual, 1) * (mean - origin), mean)


def _merged(one: Pieces, other: Pieces) -> Pieces:
    """Place by place, by Chan's pairwise formula."""
    weights = one[0] + other[0]
    divisors = jnp.where(weights > 0, weights, 1)
    rests, shares = (one[0] / divisors)[:, None], (other[0] / divisors)[:, None]
    gaps = other[1] - one[1]
    # From the heavier side, since the lighter one's share may be lost in 1 less it.
    means = jnp.where(shares <= rests, one[1] + shares * gaps, other[1] - rests * gaps)
    return weights, means, one[2] + other[2] + one[0][:, None] * shares * gaps * gaps


def _pooled(pieces: Pieces, owners: Array) -> Pieces:
    """Into the batches that `owners` name."""
    total = functools.partial(jax.ops.segment_sum, segment_ids=owners, num_segments=NUM_BATCHES)
    weights, means, scatters = pieces
    totals = total(weights)
    centres = total(weights[:, None] * means) / jnp.where(totals > 0, totals, 1)[:, None]
    gaps = means - centres[jnp.minimum(owners, NUM_BATCHES - 1)]
    return totals, centres, total(scatters + weights[:, None] * gaps * gaps)


def _of_blocks(weights: Array, values: Array) -> Pieces:
    """One piece for each short block. Plain sums cost far less than scattered ones."""
    weights = weights.reshape(-1, SHORT_BLOCK)
    columns = values.T.reshape(-1, *weights.shape)
    totals = weights.sum(1)
    means = (weights * columns).sum(2) / jnp.where(totals > 0, totals, 1)
    gaps = columns - means[..., None]
    return totals, means.T, (weights * gaps * gaps).sum(2).T
