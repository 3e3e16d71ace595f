"""Where a compiled run's samples come from: distributions, functions of a key, and simulators."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.lanes import select
from dpjax.core.numerics import real
from dpjax.core.threefry import unrolled
from dpjax.data.samples import as_vectors, is_data, names_in
from dpjax.distributions.adapters import as_distribution
from dpjax.distributions.families import Family
from dpjax.sequential.outputs import Outputs
from dpjax.sequential.process import DirichletProcess
from dpjax.sequential.simulator import Simulator
from dpjax.sequential.stopping.neighbours import SHORT_BLOCK


def is_function(source: Any) -> bool:
    return callable(source) and not hasattr(source, "sample")


def as_source(source: Any) -> Any:
    """A function `(key, shape)` or a simulator as it is; all else as a pytree with `sample`."""
    if is_function(source) or isinstance(source, DirichletProcess | Simulator):
        return source
    if is_data(source):
        raise TypeError(
            "a source is a distribution, a Simulator or a function (key, shape); for stored "
            "samples use the _from method, and for an iterator the _online one"
        )
    return as_distribution(source)


def outputs_of(source: Any) -> Outputs:
    if isinstance(source, Simulator):
        return source._outputs
    sample = source if is_function(source) else source.sample
    block = jax.eval_shape(lambda: sample(jax.random.key(0), (SHORT_BLOCK,)))
    return Outputs(jax.eval_shape(as_vectors, block).shape[1:], names_in(block))


def drawing(key: Array, source: Any, shape: tuple[int, ...], state: Any = None) -> "Drawing":
    """`state` is where a simulator goes on from, in place of its start."""
    if isinstance(source, Simulator):
        state = source._first_state if state is None else state
        return _Simulated(key, source, shape, (state, state, jnp.int32(0)))
    return Drawing(unrolled(key) if isinstance(source, Family) else key, source, shape)


@dataclasses.dataclass(frozen=True)
class Drawing:
    """Draws in blocks keyed by their index, so that sample n does not depend on any buffer size.

    Attributes:
        first: what the first call of `draw` is to be given as `carried`.
    """

    key: Array
    source: Any
    shape: tuple[int, ...]
    first: Any = None

    def draw(self, carried: Any, start: Array, size: int, wanted: Array) -> tuple[Any, Array]:
        """`size` samples from `start`, both multiples of a block; `wanted` if any will be used."""
        first = start // SHORT_BLOCK
        if size <= SHORT_BLOCK:
            return carried, self._block(first)[:size]
        blocks = lax.map(self._block, first + jnp.arange(size // SHORT_BLOCK))
        return carried, blocks.reshape(size, *self.shape)

    def state_after(self, carried: Any, count: Array) -> Any:
        """A simulator's state once it has given just `count` samples."""
        return None

    def _block(self, index: Array) -> Array:
        sample: Callable[..., Any] = self.source if is_function(self.source) else self.source.sample
        values = real(as_vectors(sample(jax.random.fold_in(self.key, index), (SHORT_BLOCK,))))
        if values.shape != (SHORT_BLOCK, *self.shape):
            raise ValueError(
                f"asked for {SHORT_BLOCK} samples of shape {self.shape}, to match the base "
                f"measure, the source gave an array of shape {values.shape}"
            )
        return values


class _Simulated(Drawing):
    """Carries the latest state, and the state and number at which the last block used began."""

    def draw(self, carried: Any, start: Array, size: int, wanted: Array) -> tuple[Any, Array]:
        state, *anchor = carried
        later, values = self.source._run(self.key, state, start, size)
        return (later, *select(wanted, [state, start], anchor)), values

    def state_after(self, carried: Any, count: Array) -> Any:
        return self.source._state_after(self.key, *carried[1:], count)
