"""The moves of a mixture's Markov chain. `inference.Sweep` makes a list of them a method."""

from dpjax.moves import for_components, for_weights  # noqa: F401
from dpjax.moves.assignment import Assignment
from dpjax.moves.atoms import AtomUpdate
from dpjax.moves.base import Move, MoveInfo
from dpjax.moves.base_measure import BaseMeasureUpdate
from dpjax.moves.birth_death import BirthDeath
from dpjax.moves.collapsed import CollapsedAssignment
from dpjax.moves.dependent import DependentAssignment
from dpjax.moves.franchise import FranchiseMoves
from dpjax.moves.gated_split_merge import GatedSplitMerge
from dpjax.moves.gradient.hamiltonian import Hamiltonian
from dpjax.moves.gradient.noncentred import NoncentredAssignment
from dpjax.moves.gradient.split_merge import LaplaceSplitMerge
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

__all__ = [
    "Assignment",
    "AtomUpdate",
    "BaseMeasureUpdate",
    "BirthDeath",
    "CollapsedAssignment",
    "DependentAssignment",
    "FranchiseMoves",
    "GatedSplitMerge",
    "Hamiltonian",
    "HyperparameterUpdate",
    "LaplaceSplitMerge",
    "MarginalAssignment",
    "Move",
    "MoveInfo",
    "NestedMoves",
    "NoncentredAssignment",
    "OrderMoves",
    "PairMoves",
    "RestrictedScans",
    "SliceAssignment",
    "SpatialAssignment",
    "SplitMerge",
    "StickMoves",
    "WeightUpdate",
]
