"""Quantiles and tail shares of the filled part of a long buffer, by passes and not by sorting.

Each pass reads only the chunks in use, so a check costs what the run has drawn so far.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.lanes import max_over_lanes
from dpjax.core.numerics import first_true, real
from dpjax.sequential.stopping.precision.batches import BatchMeans

_PILOT = 256


@dataclasses.dataclass(frozen=True)
class Series:
    """The scalar `values` from `start` up to `count`, in a buffer of whole chunks."""

    values: Array
    log_weights: Array | None
    start: Array
    count: Array

    @classmethod
    def of(cls, values: Array, log_weights: Array | None, batches: BatchMeans) -> Self:
        """As far as `batches` have got."""
        spare = -len(values) % _chunk(len(values)) if len(values) else _chunk(0)
        if log_weights is not None:
            log_weights = jnp.pad(log_weights - batches.log_unit, (0, spare))
        return cls(jnp.pad(values, (0, spare)), log_weights, jnp.int32(0), batches.count)

    def starting_at(self, start: Array) -> Self:
        return dataclasses.replace(self, start=start)

    def winsorized(self, probabilities: Array) -> BatchMeans:
        """The batches of the values, held near enough to the bulk that any source has a mean."""
        half = self.count // 2
        places = half + (jnp.arange(_PILOT) / _PILOT * (self.count - half)).astype(jnp.int32)
        outer = jnp.stack([probabilities.min(initial=0.05), probabilities.max(initial=0.95)])
        low, high = jnp.quantile(self.values[places], outer)
        return self._batches(lambda x: jnp.clip(x, 2 * low - high, 2 * high - low)[:, None], 1)

    def beyond(self, upper: Array, limits: Array) -> BatchMeans:
        """The batches of 2P indicators: of lying beyond `limits` [P], then beyond or on them."""
        signs = jnp.where(upper, real(1), -1)

        def indicators(values: Array) -> Array:
            outward, edges = signs * values[:, None], signs * limits
            return real(jnp.concatenate([outward > edges, outward >= edges], axis=1))

        return self._batches(indicators, 2 * len(limits))

    def quantiles(self, upper: Array, tails: Array) -> Array:
        """The values [P] that have a share `tails` below them, or above them where `upper`.

        Counting from the nearer end keeps the digits of a small tail.
        """
        weights = None if self.log_weights is None else jnp.exp(self.log_weights)

        def masses(limits: Array, above: Array) -> Array:
            def add(total: Array, begin: Array, size: int) -> Array:
                places = begin + jnp.arange(size)
                values = lax.dynamic_slice_in_dim(self.values, begin, size)
                counted = (values > limits[:, None]) == above[:, None]
                counted &= (places >= self.start) & (places < self.count)
                shares = 1 if weights is None else lax.dynamic_slice_in_dim(weights, begin, size)
                return total + jnp.where(counted, real(shares), 0).sum(1)

            return self._fold(add, jnp.zeros_like(limits))

        edge = jnp.full_like(tails, jnp.inf)
        wanted = tails * masses(edge[:1], jnp.zeros(1, bool))

        def reached(limits: Array) -> Array:
            found = masses(limits, upper)
            return jnp.where(upper, found <= wanted, found >= wanted)

        return first_true(reached, -edge, edge)

    def _batches(self, function: Callable[[Array], Array], width: int) -> BatchMeans:
        def add(batches: BatchMeans, begin: Array, size: int) -> BatchMeans:
            values, logs = (
                None if each is None else lax.dynamic_slice_in_dim(each, begin, size)
                for each in (self.values, self.log_weights)
            )
            assert values is not None
            return batches.add(function(values), jnp.clip(self.count - begin, 0, size), logs)

        return self._fold(add, BatchMeans.empty(width))

    def _fold(self, add: Callable[[Any, Array, int], Any], total: Any) -> Any:
        size = _chunk(len(self.values))
        chunks = (max_over_lanes(self.count) + size - 1) // size
        return lax.fori_loop(0, chunks, lambda index, total: add(total, index * size, size), total)


def _chunk(length: int) -> int:
    """A power of two that is small beside the buffer, and the same once that has been padded."""
    return min(max(1 << max(length - 1, 0).bit_length() >> 5, 256), 8192)
