"""Priors on the weights of a mixture's clusters."""

from typing import TYPE_CHECKING

from dpjax.core.exports import lazy_exports
from dpjax.core.groups import Groups
from dpjax.weights.base import Weights
from dpjax.weights.beta_sticks import BetaSticks
from dpjax.weights.dependent import Dependent
from dpjax.weights.elicit import with_expected_clusters
from dpjax.weights.gated import KernelSticks, LocalDirichlet
from dpjax.weights.grouped import GroupedDirichlet
from dpjax.weights.hierarchical.dirichlet import HierarchicalDirichlet
from dpjax.weights.hierarchical.pitman_yor import HierarchicalPitmanYor
from dpjax.weights.measures import GeneralizedGamma
from dpjax.weights.nested import Nested
from dpjax.weights.normalized import Normalized
from dpjax.weights.ordered.priors import BetaOdds, UniformCorrelation
from dpjax.weights.ordered.process import OrderBased
from dpjax.weights.pitman_yor import Dirichlet, PitmanYor
from dpjax.weights.probit import ProbitSticks
from dpjax.weights.spatial.layouts import Cover, Lifetimes, Windows
from dpjax.weights.spatial.plane import Hexagons
from dpjax.weights.spatial.process import SpatialGamma
from dpjax.weights.sticks import Sticks
from dpjax.weights.urn import Urn

if TYPE_CHECKING:
    from dpjax.families.urn.weights import Evolving
else:
    __getattr__, __dir__ = lazy_exports(__name__, {"families.urn.weights": ("Evolving",)})

__all__ = [
    "BetaOdds",
    "BetaSticks",
    "Cover",
    "Dependent",
    "Dirichlet",
    "Evolving",
    "GeneralizedGamma",
    "GroupedDirichlet",
    "Groups",
    "Hexagons",
    "HierarchicalDirichlet",
    "HierarchicalPitmanYor",
    "KernelSticks",
    "Lifetimes",
    "LocalDirichlet",
    "Nested",
    "Normalized",
    "OrderBased",
    "PitmanYor",
    "ProbitSticks",
    "SpatialGamma",
    "Sticks",
    "UniformCorrelation",
    "Urn",
    "Weights",
    "Windows",
    "with_expected_clusters",
]
