"""Where a run keeps its samples: all of them, or an evenly spread few."""

import functools
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.data.samples import usable_prefix
from dpjax.sequential.dependence import Stream
from dpjax.sequential.importance import spoiled
from dpjax.sequential.process import DirichletProcess
from dpjax.sequential.stopping.rule import Block


class Buffer(NamedTuple):
    """Every sample [N, ...], and their log weights [N] if they have any."""

    samples: Any
    log_weights: Any = None

    def usable(self, length: Array) -> tuple[Self, Array, Array]:
        """As `usable_prefix`, which here also ends at a log weight that is NaN or +inf."""
        samples, log_weights = self
        if log_weights is not None:
            samples, log_weights = spoiled(samples, log_weights)
        samples, count, status = usable_prefix(samples, length)
        return type(self)(samples, log_weights), count, status

    def resized(self, size: int) -> Self:
        def fit(array: Array) -> Array:
            spare = [(0, max(size - len(array), 0))] + [(0, 0)] * (array.ndim - 1)
            return jnp.pad(array, spare)[:size]

        return cast(Self, jax.tree.map(fit, self))

    def with_block(self, new: "Buffer", start: Array) -> Self:
        write = functools.partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return cast(Self, jax.tree.map(write, self, new))

    def block(self, prior: DirichletProcess, start: Array, size: int, room: Array) -> Block:
        return Block(prior, self.samples, start, size, room, self.log_weights)


class Thinned(NamedTuple):
    """One sample from each stride of 1, then 2, 4 and so on, in a fixed buffer of odd length M.

    The stride that starts at sample i has place i mod M. A new stride then takes just the place
    that two old ones free by merging. Which sample a stride keeps is as good as random, since a
    fixed choice would keep one phase of a periodic output.

    Attributes:
        stream: exact sums over all the samples, unless the rule keeps its own.
    """

    samples: Array
    stream: Stream | None

    @classmethod
    def empty(cls, capacity: int, shape: tuple[int, ...], with_sums: bool) -> Self:
        samples = jnp.zeros(((capacity - 1) | 1, *shape), float)
        return cls(samples, Stream.empty(shape) if with_sums else None)

    def add(self, values: Array, start: Array, count: Array) -> Self:
        """With the first `count` of `values` [N, ...], which follow `start` samples."""
        size = len(self.samples)

        def is_taken(number: Array) -> Array:
            return (number >= start) & (number < start + count)

        # Each place is read a turn early. Read beside a write, it makes XLA copy the whole buffer.
        def keep(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            first, old, samples = carry
            stride = self.spacing(first + 1)
            place, right = first % size, first - size * (stride // 2)
            left = (right - stride // 2) % size
            moves = is_taken(first) & (stride > 1) & (_scrambled(right) % 2 == 1)
            survivor = jnp.where(moves, old, samples[left])
            samples = lax.dynamic_update_index_in_dim(samples, survivor, left, 0)
            # The first sample stands in until the chosen one comes.
            chosen = first + _scrambled(first) // 2 % stride
            new = jnp.where(is_taken(first), values[first - start], old)
            new = jnp.where(is_taken(chosen), values[chosen - start], new)
            samples = lax.dynamic_update_index_in_dim(samples, new, place, 0)
            following = self._stride_from(first + stride)
            return following, samples[following % size], samples

        begun = start - start % self.spacing(start + 1)
        begun = jnp.where(
            self.spacing(begun + 1) < self.spacing(start + 1), self._stride_from(start), begun
        )
        opening = begun, self.samples[begun % size], self.samples
        *_, samples = lax.while_loop(lambda carry: carry[0] < start + len(values), keep, opening)
        return type(self)(samples, self.stream and self.stream.add(values, count))

    def spacing(self, count: Array) -> Array:
        """The strides' length after `count` samples."""
        return 1 << (32 - lax.clz((jnp.maximum(count, 1) - 1) // len(self.samples)))

    def in_order(self, count: Array) -> tuple[Array, Array]:
        """The samples kept, and where each one's stride starts; those from `count` mean nothing."""
        size, stride = len(self.samples), self.spacing(count)
        firsts = jnp.arange(size, dtype=jnp.int32) * stride
        right, end = firsts + stride // 2, size * (stride // 2)
        unmerged = (right < end) & (right + end >= count) & (_scrambled(right) % 2 == 1)
        return self.samples[jnp.where(unmerged, right, firsts) % size], firsts

    def _stride_from(self, number: Array) -> Array:
        """The next start. M is odd, so half a long stride is passed over where strides double."""
        return number + -number % self.spacing(number + 1)


def _scrambled(number: Array) -> Array:
    """A hash of a sample's number, as an integer that is not negative."""
    bits = jnp.asarray(number).astype(jnp.uint32)
    for factor in 0x85EBCA6B, 0xC2B2AE35:
        bits = (bits ^ (bits >> 16)) * jnp.uint32(factor)
    return ((bits ^ (bits >> 16)) >> 1).astype(jnp.int32)
