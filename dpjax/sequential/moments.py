"""The weighted mean and variance of a stream, kept exactly in fixed memory."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from dpjax.core.numerics import LongSum, per_row, real
from dpjax.core.pytree import Pytree


class Moments(Pytree):
    """Centred sums, which unlike raw ones survive data far from zero.

    Attributes:
        weight: the samples' total weight.
        centre: their mean. A plain float32 mean near 1e4 stops moving after 2,000 samples.
        scatter: their weighted sum of squares about it.
    """

    weight: Array
    centre: LongSum
    scatter: Array

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Self:
        return cls(real(0), LongSum.of(jnp.zeros(shape)), jnp.zeros(shape, float))

    @classmethod
    def of(cls, atoms: Array, weights: Array) -> Self:
        """Of `atoms` [K, ...] with `weights` [K]."""
        empty = cls.empty(atoms.shape[1:])
        if not len(atoms):
            return empty
        total, origin, weights = weights.sum(), atoms[jnp.argmax(weights)], per_row(weights, atoms)
        shift = (weights * (atoms - origin)).sum(0) / jnp.where(total > 0, total, 1)
        # The weight goes in first, so that an unused atom's square cannot overflow.
        gaps = atoms - origin - shift
        return cls(total, LongSum.of(origin).add(shift), (weights * gaps * gaps).sum(0))

    def add(self, samples: Array, count: Array) -> Self:
        """With the first `count` of `samples` [N, ...], by Chan's pairwise formula."""
        taken = per_row(jnp.arange(len(samples)) < count, samples)
        offsets = jnp.where(taken, samples - samples[0], 0)
        shift = offsets.sum(0) / jnp.maximum(count, 1)
        scatter = jnp.where(taken, (offsets - shift) ** 2, 0).sum(0)
        return self._merge(real(count), samples[0], shift, scatter)

    def merged(self, other: "Moments") -> Self:
        return self._merge(other.weight, other.centre.high, other.centre.low, other.scatter)

    def running(self, samples: Array) -> Self:
        """The moments before and after each of `samples` [N, ...], on a leading axis of N + 1.

        `weight` gets trailing axes of length 1, to match the other fields.
        """
        offsets = jnp.concatenate([jnp.zeros_like(samples[:1]), samples - samples[0]])
        counts = per_row(jnp.arange(len(offsets), dtype=float), offsets)
        sums = jnp.cumsum(offsets, axis=0)
        shifts = sums / jnp.maximum(counts, 1)
        scatters = jnp.maximum(jnp.cumsum(offsets**2, axis=0) - sums * shifts, 0)
        return self._merge(counts, samples[0], shifts, scatters)

    def discount(self, factor: Array) -> Self:
        return self.replace(weight=factor * self.weight, scatter=factor * self.scatter)

    def _merge(self, count: Array, origin: Array, shift: Array, scatter: Array) -> Self:
        """With `count` more samples, whose mean is `origin + shift`."""
        weight = self.weight + count
        share = count / jnp.where(weight > 0, weight, 1)
        fresh = (self.weight == 0) & (count > 0)
        start = LongSum(jnp.where(fresh, origin, self.centre.high), ~fresh * self.centre.low)
        gap = jnp.where(count > 0, (origin - start.high) + (shift - start.low), 0)
        return self.replace(
            weight=weight,
            centre=start.add(share * gap),
            scatter=self.scatter + scatter + self.weight * share * gap**2,
        )
