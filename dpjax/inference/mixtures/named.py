"""The named Markov chains, which choose their moves to suit the model and the rows."""

from typing import ClassVar

from dpjax.core.backend import on_cpu
from dpjax.core.pytree import require_size, static
from dpjax.data.rows import Rows
from dpjax.inference.mixtures.gibbs import Gibbs
from dpjax.mixture import Mixture
from dpjax.moves import defaults
from dpjax.moves.augmentation import whole_model, whole_rows
from dpjax.moves.base import Move, applies, first_that_applies
from dpjax.moves.gradient.hamiltonian import Hamiltonian
from dpjax.moves.gradient.split_merge import LaplaceSplitMerge

MOST_BLOCKED_CAPACITY = 512
"""Beyond this, moving one row at a time among the occupied components is the cheaper way."""


class NamedSweep(Gibbs):
    """An assignment, split-merge moves, and the updates that suit the model."""

    split_merge_every: int | None = static(default=None)

    _assignments: ClassVar[tuple[Move, ...]]

    def __post_init__(self) -> None:
        if self.split_merge_every is not None:
            require_size("split_merge_every", self.split_merge_every, low=0)
        super().__post_init__()

    @property
    def _is_sequential(self) -> bool:
        return self._assignments is defaults.COLLAPSED

    def _leading_moves(self, model: Mixture) -> tuple[Move, ...]:
        splits = [first_that_applies([LaplaceSplitMerge(), *defaults.SPLITS], model)] * bool(
            self.split_merge_every
        )
        gradients = [Hamiltonian()] * applies(Hamiltonian(), model)
        return first_that_applies(self._assignments, model), *splits, *gradients

    def _assigning(self, model: Mixture, rows: Rows) -> list[Move]:
        return [first_that_applies(self._assignments, model)]

    def _moves(self, model: Mixture, rows: Rows) -> tuple[Move, ...]:
        marginal = defaults.marginal_moves(model, len(rows)) * (
            self._assignments is defaults.BLOCKED
        )
        model, rows, every = whole_model(model), whole_rows(model, rows), self.split_merge_every
        every = defaults.split_merge_every(model, len(rows)) if every is None else every
        splits, gradients = defaults.gradient_moves(model, rows, self.split_merge_every)
        if every and any(applies(move, model) for move in defaults.SPLITS):
            splits.append(defaults.split_merge(model, len(rows), every))
        assigning = *marginal, *self._assigning(model, rows)
        return *assigning, *splits, *defaults.updates(model), *gradients


class Blocked(NamedSweep):
    """Blocked Gibbs sampling (Ishwaran and James 2001), for any weights and components.

    The last component stands for all the clusters beyond the truncation level, and `overflow`
    counts its rows. `SpatialGamma` weights are not truncated: for them it is 1 if a large jump had
    no component.

    Args:
        capacity: the truncation level. The default follows from the prior and the rows.
        split_merge_every: the sweeps between split-merge moves, or 0 for none. By default from 1
            to 4 for conjugate components, and 8 for `Program` and `Custom`.
    """

    _assignments: ClassVar[tuple[Move, ...]] = defaults.BLOCKED

    def _assigning(self, model: Mixture, rows: Rows) -> list[Move]:
        return defaults.blocked_moves(model, rows, self.capacity or 0)


class Slice(Blocked):
    """The slice sampler (Walker 2007; Griffin and Walker 2011), with the arguments of `Blocked`.

    It needs urn weights, `BetaSticks` or `SpatialGamma`. A sweep is exact unless an atom beyond the
    truncation level might lie above some row's level; `overflow` is then 1. The level needed has a
    heavy tail if the discount is positive, and no mean from 1/2 on.
    """

    _assignments: ClassVar = defaults.SLICE

    def _assigning(self, model: Mixture, rows: Rows) -> list[Move]:
        return NamedSweep._assigning(self, model, rows)


class Collapsed(NamedSweep):
    """Move one row at a time, with the weights and atoms integrated out (Neal 2000, algorithm 3).

    It has the arguments of `Blocked`, and needs conjugate components and urn weights, `BetaSticks`
    or `SpatialGamma`. `overflow` counts rows that found no empty component.
    """

    _assignments: ClassVar = defaults.COLLAPSED


def default_method(model: Mixture, num_rows: int) -> NamedSweep:
    blocked = Blocked()._prepared(model, num_rows)
    assert blocked.capacity is not None
    is_small = num_rows <= defaults.FEW_ROWS and defaults.collapses_quickly(model)
    if is_small and not on_cpu() and blocked.capacity <= MOST_BLOCKED_CAPACITY:
        # An accelerator would spend a launch on every row, so splits and merges do the crossing.
        return blocked.replace(split_merge_every=1)
    if is_small or (defaults.collapses(model) and blocked.capacity > MOST_BLOCKED_CAPACITY):
        return Collapsed()
    return blocked
