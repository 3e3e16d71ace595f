"""A list of moves as a method."""

from collections.abc import Iterable

from dpjax.components.subjects import for_rows
from dpjax.data.rows import Rows
from dpjax.inference.mixtures.gibbs import Gibbs
from dpjax.mixture import Mixture
from dpjax.moves import NestedMoves, StickMoves
from dpjax.moves.assignment import Assignment
from dpjax.moves.atoms import AtomUpdate
from dpjax.moves.augmentation import whole_model
from dpjax.moves.base import Move, applies, first_that_applies, is_registered, needs_conjugate
from dpjax.moves.collapsed import CollapsedAssignment
from dpjax.moves.defaults import BLOCKED
from dpjax.moves.gradient.joint import is_program
from dpjax.moves.partitions import partition_prior
from dpjax.moves.weight_update import WeightUpdate

_REDRAWS = {"labels": Assignment(), "weights": WeightUpdate(), "atoms": AtomUpdate()}


class Sweep(Gibbs):
    """A Markov chain for a `Mixture` that makes some moves in turn.

    If a move integrates out the labels, weights or atoms, and none draws them again before they are
    read, an `Assignment`, `WeightUpdate` or `AtomUpdate` is put in. So every order of moves
    keeps the posterior invariant.

    Args:
        moves: from `dpjax.moves`, or your own. `default_sweep` gives a list to start from.
        capacity: the truncation level. The default is the most that any of the moves wants.

    Example:
        >>> from dpjax import inference, moves
        >>> inference.Sweep([moves.CollapsedAssignment(), moves.SplitMerge(every=4)])
        Sweep([
            CollapsedAssignment(every=1),
            SplitMerge(every=4),
            WeightUpdate(every=1),
            AtomUpdate(every=1),
        ])
    """

    moves: tuple[Move, ...] = ()

    def __init__(self, moves: Iterable[Move], capacity: int | None = None) -> None:
        listed = tuple(moves) if isinstance(moves, Iterable) else ()
        if not listed or not all(isinstance(move, Move) for move in listed):
            raise TypeError(
                f"Sweep takes a list of moves, such as [moves.Assignment()]; got {moves!r}"
            )
        self._assign(moves=_completed(listed), capacity=capacity)
        self.__post_init__()

    def __repr__(self) -> str:
        lines = "".join(f"    {move!r},\n" for move in self.moves)
        return f"Sweep([\n{lines}]" + f", capacity={self.capacity}" * bool(self.capacity) + ")"

    @property
    def _is_sequential(self) -> bool:
        return any(isinstance(move, CollapsedAssignment) for move in self.moves)

    def _moves(self, model: Mixture, rows: Rows) -> tuple[Move, ...]:
        return _completed(self.moves)

    def _leading_moves(self, model: Mixture) -> tuple[Move, ...]:
        has_sizes = any(type(move).capacity is not Move.capacity for move in self.moves)
        return (*self.moves, *[first_that_applies(BLOCKED, model)] * (not has_sizes))

    def _require_support(self, model: Mixture) -> None:
        super()._require_support(model)
        model = whole_model(model)
        # What is put in to draw a block again must not depend on its old value.
        exact = {"labels", "atoms"} if needs_conjugate(self, model)[0] else {"labels"}
        exact |= {"weights"} if is_registered(partition_prior, model.weights) else set()
        for move in self.moves:
            if (lost := set(move.integrates_out) - exact) and not move._settles_weights:
                raise ValueError(
                    f"{type(move).__name__} integrates out the {min(lost)}, which no move can draw "
                    "exactly in this model; draw them within its step"
                )

    def _omission(self, model: Mixture) -> str:
        model = whole_model(model)
        drawn = {block for move in _completed(self.moves) for block in move._covers(model)}
        has_sticks = applies(StickMoves(), model) or applies(NestedMoves(), model)
        blocks = ["labels", "weights", *["sticks"] * has_sticks, "atoms", *model.components.priors]
        has_shared = is_program(model.components) and any(
            site.level != "cluster" for site in for_rows(model.components).plan.sites
        )
        blocks += ["program's parameters"] * (has_shared and "hyperparameters" not in drawn)
        if not (
            left := " or ".join(name for name in blocks if name not in drawn and name[0] != "_")
        ):
            return ""
        return (
            f"no move of this Sweep redraws the {left}, so the chain may not reach the posterior; "
            "start from inference.default_sweep, or declare `redraws` in your own move"
        )


def _completed(moves: Iterable[Move]) -> tuple[Move, ...]:
    """With updates for the blocks that are out of date when they are read, or when a sweep ends."""
    listed: list[Move] = []
    stale: set[str] = set()
    for move in moves:
        listed += [_REDRAWS[block] for block in _REDRAWS if block in stale and block in move.reads]
        stale -= {*move.reads, *(move.redraws if move.every == 1 else ())}
        stale |= {*move.integrates_out}
        listed.append(move)
    return (*listed, *(_REDRAWS[block] for block in _REDRAWS if block in stale))
