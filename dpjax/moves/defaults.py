"""Which moves a model gets by default.

A sweep assigns the rows, perhaps refines the partition with the weights and atoms integrated out,
and then draws weights, atoms and hyperparameters. So every state is a whole posterior draw.
"""

import math
from typing import Any

import jax
import numpy as np

from dpjax.components.incomplete import Incomplete
from dpjax.components.product import Product
from dpjax.components.program.marginal import ProgramBySubject
from dpjax.components.subjects import BySubject
from dpjax.core.pytree import nodes
from dpjax.data.rows import Rows
from dpjax.mixture import Mixture
from dpjax.moves.assignment import Assignment
from dpjax.moves.atoms import AtomUpdate
from dpjax.moves.augmentation import is_augmented
from dpjax.moves.base import Move, applies, first_that_applies
from dpjax.moves.base_measure import BaseMeasureUpdate, served_jointly
from dpjax.moves.birth_death import BirthDeath
from dpjax.moves.collapsed import CollapsedAssignment
from dpjax.moves.dependent import DependentAssignment
from dpjax.moves.for_weights.hierarchy import REDRAWN_GROUPS
from dpjax.moves.franchise import FranchiseMoves
from dpjax.moves.gated_split_merge import GatedSplitMerge
from dpjax.moves.gradient.hamiltonian import Hamiltonian
from dpjax.moves.gradient.joint import Joint, derivatives, is_program
from dpjax.moves.gradient.noncentred import NoncentredAssignment
from dpjax.moves.gradient.split_merge import LaplaceSplitMerge, has_small_atoms
from dpjax.moves.hyperparameters import HyperparameterUpdate
from dpjax.moves.marginal import MarginalAssignment
from dpjax.moves.nested import NestedMoves
from dpjax.moves.ordered import OrderMoves
from dpjax.moves.pairs import PairMoves
from dpjax.moves.restricted import RestrictedScans
from dpjax.moves.slices import SliceAssignment
from dpjax.moves.spatial import SpatialAssignment
from dpjax.moves.split_merge import SplitMerge
from dpjax.moves.sticks import StickMoves
from dpjax.moves.weight_update import WeightUpdate
from dpjax.weights.sticks import Sticks

FEW_ROWS = 200
"""Up to here, moving one row at a time is quick and crosses between modes unaided."""

_MANY_ROWS, _LAPLACE_EVERY, _CHEAP_GAPS = 1000, 8, 2e5
_MOST_TABLE_ENTRIES, _MOST_OFTEN_SPLIT = 2**24, 20_000

# Each method assigns the rows by the first of its moves that applies to the model.
BLOCKED = (
    SpatialAssignment(),
    NestedMoves(),
    OrderMoves(),
    StickMoves(),
    DependentAssignment(),
    Assignment(),
)
COLLAPSED = (CollapsedAssignment(),)
SLICE = SpatialAssignment(slices=True), SliceAssignment()
SPLITS = GatedSplitMerge(), SplitMerge()


def blocked_moves(model: Mixture, rows: Rows, capacity: int) -> list[Move]:
    """`BLOCKED`, with what helps overlapping clusters to exchange rows."""
    has_x = rows.x is not None
    jumps = [PairMoves()] + [BirthDeath()] * (has_x and applies(SplitMerge(), model))
    worthwhile = [
        move
        for move in jumps
        if len(rows) >= _MANY_ROWS and move._is_affordable(capacity, len(rows))
    ]
    # Without covariates a whole sweep costs little more than a restricted scan.
    scans = [RestrictedScans()] * (has_x and applies(RestrictedScans(), model))
    first = first_that_applies([*worthwhile, *BLOCKED], model)
    if isinstance(model.components, ProgramBySubject) and applies(NoncentredAssignment(), model):
        return [NoncentredAssignment(), first]
    tables = table_moves(model, len(rows))
    # Scans redraw the weights of a few large groups, and so do little for many small ones.
    is_scattered = tables and model.weights.num_groups > REDRAWN_GROUPS  # type: ignore[attr-defined]
    return [first, *tables] if is_scattered else [first, *tables, *scans]


def table_moves(model: Mixture, num_rows: int) -> list[Move]:
    """They hold sufficient statistics for every row, and a proposal factors many matrices."""
    if not applies(FranchiseMoves(), model):
        return []
    components: Any = model.components
    size = sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(components.no_statistics)))
    move = (
        FranchiseMoves(num_proposals=2)
        if size <= 16
        else FranchiseMoves(every=2 if size <= 128 else 8)
    )
    return [move] if size * num_rows <= _MOST_TABLE_ENTRIES else []


def marginal_moves(model: Mixture, num_rows: int) -> list[Move]:
    """For augmented rows. With gaps among D columns it costs D ** 3 a row and component."""
    is_free = not model.weights.varies_with_x or isinstance(model.weights, Sticks)
    if not is_augmented(model) or not is_free or not applies(Assignment(), model):
        return []
    sizes = [part.row_shape[0] for part in nodes(model.components) if isinstance(part, Incomplete)]  # type: ignore[index]
    cost = num_rows * sum(size**3 for size in sizes)
    return [MarginalAssignment(every=int(np.clip((cost / _CHEAP_GAPS) ** 0.6, 1, 32)))]


def gradient_moves(
    model: Mixture, rows: Rows, split_merge_every: int | None
) -> tuple[list[Move], list[Move]]:
    """The split-merge moves and the updates of components that have derivatives."""
    if not applies(Hamiltonian(), model):
        return [], []
    order = derivatives(model.components, rows)
    every = _LAPLACE_EVERY if split_merge_every is None else split_merge_every
    splits = every and order == 2 and applies(LaplaceSplitMerge(), model)
    splits = splits and has_small_atoms(Joint.of(model.components, rows, None))
    # Custom's likelihood may have walls, at which long trajectories are wasted.
    updates = [Hamiltonian()] if is_program(model.components) else [Hamiltonian(16)] * (order > 0)
    return [LaplaceSplitMerge(every=every)] if splits else [], [*updates]


def split_merge(model: Mixture, num_rows: int, every: int) -> Move:
    """Many columns gain clusters by splits alone, and may need dozens of them."""
    count = 1
    if isinstance(model.components, Product):
        count = int(np.clip(2**14 // num_rows, 1, 8))
    elif num_rows <= _MANY_ROWS and (_num_columns(model) > 4 or applies(GatedSplitMerge(), model)):
        count = 2
    return first_that_applies(SPLITS, model).replace(every=every, num_proposals=count)


def split_merge_every(model: Mixture, num_rows: int) -> int:
    """The sweeps between split-merge moves, or 0."""
    if applies(GatedSplitMerge(), model):
        return int(num_rows <= _MANY_ROWS)
    if not applies(SplitMerge(), model):
        return 0
    if isinstance(model.components, Product):
        return 1
    # In several columns a lone row cannot start a cluster, however few the rows are.
    if _num_columns(model) > 1 and num_rows <= _MOST_OFTEN_SPLIT:
        return 2 if _num_columns(model) == 2 else 1
    if num_rows > FEW_ROWS or not collapses(model):
        return 4
    if isinstance(model.components, BySubject):
        return 1
    return 0 if collapses_quickly(model) else 4


def _num_columns(model: Mixture) -> int:
    return math.prod(model.components.row_shape or ())


def updates(model: Mixture) -> list[Move]:
    """The moves of everything but the partition."""
    is_joint = applies(BaseMeasureUpdate(), model)
    others = tuple(sorted(model.components.priors.keys() - served_jointly(model.components)))
    moves: list[Move] = [WeightUpdate()]
    moves += [AtomUpdate()] * bool(others or not is_joint)
    moves += [HyperparameterUpdate(others if is_joint else None)] * bool(others)
    return moves + [BaseMeasureUpdate()] * is_joint


def collapses(model: Mixture) -> bool:
    """Whether the weights ignore x, and integrate out together with the atoms."""
    return not model.weights.varies_with_x and applies(CollapsedAssignment(), model)


def collapses_quickly(model: Any) -> bool:
    """Whether moving one row at a time is both possible and cheap."""
    return collapses(model) and model.components.quick_posterior
