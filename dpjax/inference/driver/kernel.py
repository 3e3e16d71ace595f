"""What a kind of Markov chain gives the driver, and what it gets back."""

import dataclasses
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.pytree import Pytree, is_concrete

TOO_SHARP = (
    "The usual cause is a likelihood that is too sharp for the data: widen the components' noise "
    "or give it a prior, and scale the atoms' prior to the data"
)

Layout = Literal["vmap", "map", "threads"]
"""How chains share the machine: as lanes of one program, in turn within one, or a thread each."""

Record = tuple[Any, Any]
"""Draws, which are all kept, and snapshots, which are large and kept for some of the draws."""


class Kernel(Pytree):
    """A Markov chain on one model and data set.

    `start`, `step` and `record` are compiled, and the rest runs on the host. Growth is optional.
    """

    method: Any
    model: Any
    data: Any

    _is_saved: ClassVar = False

    keeps_last: ClassVar[bool] = True
    """Whether the snapshot that is kept of every `stride` is the last, rather than the first."""

    records_warmup: ClassVar[bool] = False
    """Whether `capacity_wanted` needs a draw from each sweep of the warm-up, or one a block."""

    starts_quickly: ClassVar[bool] = True
    """Whether `start` takes less time to run than to compile."""

    def start(self, keys: Array) -> Any:
        """The states [chains, ...] before any sweep, from one key a chain."""
        raise NotImplementedError

    def step(self, key: Array, number: Array, state: Any, report: Any) -> tuple[Any, Any]:
        """One chain's state after the sweep of this number, and its report since the last draw."""
        raise NotImplementedError

    def record(self, key: Array, state: Any, report: Any) -> Record:
        """One chain's draw, and its snapshot or None."""
        raise NotImplementedError

    @property
    def blank_report(self) -> Any:
        """The report of no sweeps, as NumPy scalars."""
        return None

    @property
    def layout(self) -> Layout:
        return "threads"

    @property
    def tuned(self) -> bool:
        """Whether the sweep suits the quicker compiler of `core.compiling.tuned_jit`."""
        return True

    @property
    def has_small_steps(self) -> bool:
        """Whether no step is worth sharing among cores; see `core.compiling.serial_jit`."""
        return False

    @property
    def block_size(self) -> int:
        """The draws, or sweeps of warm-up, from which `capacity_wanted` judges at a time."""
        return 100

    def follow_up(self, draws: Any) -> Any:
        """Any traced program that will run on draws of these shapes, to compile in the meantime."""
        return None

    def make_room(self, chains: "Chains") -> int:
        """The power of two by which to thin the planned snapshots; it may refuse the plan."""
        return 1

    @property
    def sized_by_start(self) -> bool:
        """Whether `capacity_wanted` is first asked about the starting states, with no draws."""
        return False

    def capacity_wanted(self, chains: "Chains", state: Any, draws: Any) -> int | None:
        """The truncation level at which to repeat a block that ended so; None to keep the block."""
        return None

    def resized(self, capacity: int) -> Self:
        """The kernel at another truncation level. Its `start` shows its states' structure."""
        raise NotImplementedError

    def grown(self, keys: Array, state: Any) -> Any:
        """The states of the kernel that this one was resized from, as this one takes them."""
        raise NotImplementedError

    def padded(self, kept: Record, old: Self) -> Record:
        """What `old` recorded, [chains, draws, ...], at this kernel's truncation level."""
        raise NotImplementedError

    def doubt(self, draws: Any) -> str:
        """A warning about chains that have grown and then made these draws, if one is due."""
        return ""


class Block(NamedTuple):
    """The part of a block that is done: where it led, its sweeps, and what they recorded."""

    state: Any
    report: Any
    num_sweeps: int
    pieces: tuple[Record, ...]


@dataclasses.dataclass(frozen=True)
class Chains:
    """Chains between two blocks.

    Attributes:
        keys, state: each with a leading axis of chains.
        num_sweeps: made so far, which is the next one's number.
        kept: pieces [chains, draws, ...] that hold `num_draws` draws in all.
        stride: the draws for each snapshot that is kept.
        num_warmup: the sweeps of warm-up that remain.
        planned, inherited: the draws that each chain will have, and had before this call.
        capacities: each truncation level to which this call has resized the kernel.
        block: the one under way, which began from `state`.
    """

    kernel: Kernel
    keys: Any
    state: Any
    thin: int
    num_sweeps: Any = 0
    kept: tuple[Record, ...] = ()
    stride: int = 1
    num_draws: int = 0
    num_warmup: int = 0
    planned: int = 0
    inherited: int = 0
    capacities: tuple[int, ...] = ()
    block: Block | None = None

    @property
    def num_chains(self) -> int:
        return len(self.keys)

    @property
    def sweeps_left(self) -> int:
        begun = self.block.num_sweeps if self.block else 0
        return self.num_warmup + (self.planned - self.num_draws) * self.thin - begun

    @property
    def sweeps_made(self) -> int:
        return self.num_sweeps + (self.block.num_sweeps if self.block else 0)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def first_snapshot(self, num_draws: int) -> int:
        """Among the draws that follow so many, the index of the first whose snapshot is kept."""
        return (-num_draws - self.kernel.keeps_last) % self.stride


def joined(pieces: tuple[Any, ...]) -> Any:
    """Like pytrees as one, along the axis of draws."""
    xp: Any = np if is_concrete(pieces) else jnp
    return jax.tree.map(lambda *parts: xp.concatenate(parts, 1), *pieces)


def next_capacity(capacity: int, most: int, excess: float) -> int:
    """The next truncation level, where the overflow was `excess` times what is tolerated.

    Each level is another compilation, so a large excess gets a large step.
    """
    step = capacity // 2 if excess < 10 else capacity if excess < 1000 else 2 * capacity
    return max(min(capacity + max(8, step + -step % 8), most), capacity)
