"""The protocol for moves."""

from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from dpjax.components.base import Conjugate
from dpjax.components.program.planned import Planned
from dpjax.components.subjects import innermost
from dpjax.core.problems import Option, Problem
from dpjax.core.pytree import Pytree, Requirement, require_size, static
from dpjax.data.rows import Rows
from dpjax.mixture import Mixture
from dpjax.moves.state import ChainState


class MoveInfo(NamedTuple):
    """What a move reports. The default is that of a Gibbs step, which is always accepted.

    Attributes:
        accepted: a count, or whether each of some proposals was taken.
        proposed: their number; by default one for each entry of `accepted`.
        overflow: how often the truncation level was too low for the move.
    """

    accepted: Any = 1
    proposed: Any = None
    overflow: Any = 0


NO_PROPOSALS = MoveInfo(0, 0)

_BLOCKS = "labels", "weights", "atoms"


class Move(Pytree):
    """A Markov kernel that leaves a mixture's posterior invariant. A subclass writes `step`.

    The state has three blocks: "labels", "weights" and "atoms"; "hyperparameters" names those of
    the components. A collapsed move says which it integrates out, and `Sweep` then draws them again
    before any move reads them (van Dyk and Park 2008).

    Args:
        every: the sweeps from one use of the move to the next.

    Attributes:
        reads: the blocks that must be up to date before the move.
        integrates_out: the blocks that it leaves out of date.
        redraws: the blocks that it updates, and leaves up to date.
    """

    every: int = static(default=1, kw_only=True)

    reads: ClassVar[tuple[str, ...]] = _BLOCKS
    integrates_out: ClassVar[tuple[str, ...]] = ()
    redraws: ClassVar[tuple[str, ...]] = ()

    _is_gradual: ClassVar[bool] = False
    """Whether the first half of warm-up should see a growing share of the rows."""

    _sees_gaps: ClassVar[bool] = False
    """Whether the move takes rows as they were given, and not as `augmentation` completes them."""

    _settles_weights: ClassVar[bool] = False
    """Whether the move leaves up to date all that `WeightUpdate` reads of the weights' state."""

    _is_tuned: ClassVar[bool] = False
    """Whether the move needs the state's `_tuning`."""

    def __post_init__(self) -> None:
        require_size("every", self.every)
        if annotated := {"reads", "integrates_out", "redraws"} & {*self._children}:
            raise TypeError(f"give {min(annotated)} no annotation, which would make it a field")
        name, summed = type(self).__name__, set(self.integrates_out)
        if {*self.reads, *summed} - set(_BLOCKS) or set(self.redraws) - {
            *_BLOCKS,
            "hyperparameters",
        }:
            raise ValueError(f"{name}'s reads, integrates_out and redraws are tuples of {_BLOCKS}")
        if "labels" in summed and len(summed) > 1:
            raise ValueError(
                f"{name} integrates out the labels and more, which no move can draw again "
                "together; draw the labels within its step"
            )
        super().__post_init__()

    def step(
        self, key: Array, state: ChainState, model: Mixture, data: Rows
    ) -> tuple[ChainState, MoveInfo]:
        """Make the move.

        Args:
            state: one chain's draw. The parts' numbers are `model.weights.given(
                state.weights.values)` and `model.components.given(state.component_values)`.
            data: `y` and `x` [N, ...] in the model's units, and the `mask` [N] of real rows.

        Returns:
            A state of the same shapes and types, and the counts of proposals.
        """
        raise NotImplementedError

    def requirements_on(self, model: Mixture) -> Iterable[Requirement]:
        """Pairs of a condition on the model's parts and the message for when it fails."""
        return ()

    def capacity(self, model: Mixture, num_rows: int) -> int:
        """The truncation level to start with, for this model on so many rows; 0 if any will do."""
        return 0

    def tolerance(self, model: Mixture, num_rows: int) -> float:
        """The mean `overflow` above which `infer` raises the truncation level."""
        return 0.0

    def thin(self, model: Mixture, num_rows: int) -> int:
        """The sweeps between draws, unless `infer` is told."""
        return 1

    def _covers(self, model: Mixture) -> set[str]:
        """`redraws`, with each hyperparameter by name, and any sticks that only walks can move."""
        named = model.components.priors if "hyperparameters" in self.redraws else ()
        return {*self.redraws, *named, *["sticks"] * ("weights" in self.redraws)}


def first_that_applies(moves: Iterable[Move], model: Mixture) -> Move:
    """If none does, the last, so that its requirements give the reason."""
    *others, last = moves
    return next((move for move in others if applies(move, model)), last)


def applies(move: Move, model: Mixture) -> bool:
    return all(met for met, _ in move.requirements_on(model))


def needs(move: Move, part: Any, met: bool, wanted: str) -> Requirement:
    """The requirement that a part of the model is of the kind that a move serves."""
    return met, Problem(
        f"{type(move).__name__} needs {wanted}, not {name_of(part)}",
        "use ",
        Option("method", "blocked"),
    )


def name_of(part: Any) -> str:
    """The class as the user knows it."""
    return "Program" if isinstance(innermost(part), Planned) else type(innermost(part)).__name__


def needs_conjugate(move: Any, model: Mixture) -> Requirement:
    return isinstance(model.components, Conjugate), Problem(
        f"{type(move).__name__} integrates the atoms out, which "
        f"{name_of(model.components)} components do not allow",
        "use ",
        Option("method", "blocked"),
    )


def is_registered(generic: Any, part: Any) -> bool:
    """Whether a single-dispatch function has a case for this kind of part."""
    return generic.dispatch(type(part)) is not generic.dispatch(object)


def pooled(*infos: MoveInfo) -> MoveInfo:
    """The totals of some reports, whose fields may be arrays."""
    whole = [
        each._replace(proposed=jnp.size(each.accepted)) if each.proposed is None else each
        for each in infos
    ]
    return MoveInfo(*(sum(map(jnp.sum, each)) for each in zip(*whole, strict=True)))


def or_gibbs(info: MoveInfo) -> MoveInfo:
    """A Gibbs step's report, if the update had no Metropolis steps to make."""
    info = pooled(info)
    none = info.proposed == 0
    return info._replace(accepted=info.accepted + none, proposed=info.proposed + none)
