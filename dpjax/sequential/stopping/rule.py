"""What a stopping rule is given, and what it answers."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.pytree import Pytree, Requirement
from dpjax.sequential.process import DirichletProcess
from dpjax.sequential.stopping.conclusion import Conclusion, Obstacle


@dataclasses.dataclass(frozen=True)
class Block:
    """Consecutive samples of one interval, to be scored at once. A single step has size 1.

    Attributes:
        prior: the process at the start of the interval.
        samples: the interval's buffer, shape [N, ...]. What lies beyond the block means nothing.
        start: how many samples come before the block.
        size: how many it holds.
        room: how many of those may be taken; scores for the rest are ignored.
        log_weights: the buffer's importance weights [N], for the rules that take them.
    """

    prior: DirichletProcess
    samples: Array
    start: Array
    size: int
    room: Array
    log_weights: Array | None = None
    _offset: Array | int = 0

    @property
    def values(self) -> Array:
        """The block's own samples, shape [size, ...]."""
        return self._own(self.samples)

    @property
    def numbers(self) -> Array:
        """Each sample's n, counted from 1 within the interval."""
        return self.start + jnp.arange(1, self.size + 1, dtype=jnp.int32)

    @property
    def weight_before(self) -> Array:
        """The process's total weight just before each sample."""
        return self.prior.concentration + (self.numbers - 1)

    def _own(self, buffer: Array) -> Array:
        """A buffer lacks the first `_offset` samples if the rule reads no history."""
        return lax.dynamic_slice_in_dim(buffer, self.start - self._offset, self.size)


class Scores(NamedTuple):
    """A rule's answer for each sample of a block, as if the samples had come one by one.

    Attributes:
        statistic: what the rule holds against its threshold; infinite while undefined.
        stop: whether the rule is met.
        realized: the sample's own divergence, before smoothing; otherwise the statistic.
        unscored: whether the sample told the rule nothing.
        state_after: gives the rule's state once it has taken the first so many samples.
        status: failure flags; the run ends at the first sample that has one.
    """

    statistic: Array
    stop: Array
    realized: Array
    unscored: Array
    state_after: Callable[[Array], Any]
    status: Array | None = None


class Needs(NamedTuple):
    """What a rule asks of a run.

    Attributes:
        history: whether it reads samples before a block's own.
        independence: whether it takes the samples to be independent.
        every_sample: whether it may be met between the numbers that `next_check` gives.
        flattening: whether the posterior must wait for its conclusion.
        vectors, names: whether it is meant for several outputs, and for named ones.
        block_size: how many samples to score at once.
        max_samples: the default limit on draws from a source.
    """

    history: bool = True
    independence: bool = True
    every_sample: bool = True
    flattening: bool = False
    vectors: bool = False
    names: bool = False
    block_size: int = 128
    max_samples: int = 4096


class Rule(Pytree):
    """A stopping rule. A new one needs `score`, and the other methods only if it keeps state."""

    def init(self, prior: DirichletProcess, max_vertices: int) -> Any:
        """The state before any sample; `max_vertices` bounds the earlier samples it may keep."""
        return None

    def score(self, state: Any, block: Block) -> Scores:
        """`Scores` for each of a `Block`'s samples in turn, from the `state` before the block."""
        raise NotImplementedError

    def forget(
        self, state: Any, interval: Block, factor: Array, following: DirichletProcess
    ) -> tuple[Any, Array]:
        """The state for the next interval, and a status.

        Args:
            state: the rule's, at the end of the interval.
            interval: the one that has ended; `interval.room` of its samples were taken.
            factor: the share of belief that is kept.
            following: the process that the next one starts from.
        """
        return state, jnp.int32(0)

    def requirements_on(self, prior: DirichletProcess) -> Iterable[Requirement]:
        """What the rule needs of the prior."""
        return ()

    def _require_shapes(self, prior: DirichletProcess) -> None:
        """Refuse arrays of arguments that would be spread over a block's samples."""

    def _conclude(self, state: Any, whole: Block) -> Conclusion:
        """Once the run has ended, after `whole.room` samples."""
        return Conclusion(jnp.int32(Obstacle.UNMET.value))

    def _for_weights(self) -> Self:
        """This rule, for samples with importance weights."""
        raise TypeError(
            f"{type(self).__name__} cannot take log_weights; use a precision rule, or no rule"
        )

    @property
    def _needs(self) -> Needs:
        return Needs()

    @property
    def _short_block_limit(self) -> float:
        """How far into an interval short blocks serve best; blocks then grow geometrically."""
        return math.inf


class Never(Rule):
    """Take every sample, up to `max_samples`."""

    def score(self, state: Any, block: Block) -> Scores:
        undefined, no = jnp.full(block.size, jnp.inf, float), jnp.zeros(block.size, bool)
        return Scores(undefined, no, undefined, no, lambda count: state)

    def _for_weights(self) -> Self:
        return self

    @property
    def _needs(self) -> Needs:
        return Needs(history=False, independence=False, every_sample=False)

    @property
    def _short_block_limit(self) -> float:
        return 0


def next_check(number: Array, bits: int = 4) -> Array:
    """The first check after sample `number`, if there are 2 ** `bits` as the samples double."""
    step = 1 << jnp.maximum(31 - lax.clz(jnp.asarray(number, jnp.int32)) - bits, 0)
    return (number // step + 1) * step


def require_single(**arguments: Any) -> None:
    for name, value in arguments.items():
        if np.shape(value) not in ((), (1,)):
            raise ValueError(f"{name} must be one number; use vmap for several")


def coordinate(samples: Array, axis: int) -> Array:
    """Scalars [N] as they are, or one coordinate of vectors [N, D]."""
    return samples if samples.ndim == 1 else samples[:, axis]


def scalar_process(process: DirichletProcess, axis: int) -> DirichletProcess:
    """The process for `coordinate(samples, axis)`."""
    if not process.sample_shape and axis != 0:
        raise ValueError(f"the rule asks for axis {axis}, but the samples are scalars")
    return process.marginal(axis) if process.sample_shape else process
