"""Priors on the weights of a mixture's clusters."""

from dpjax.weights.base import Urn, Weights
from dpjax.weights.dependent import Dependent
from dpjax.weights.elicit import with_expected_clusters
from dpjax.weights.gated import KernelSticks, LocalDirichlet
from dpjax.weights.measures import GeneralizedGamma
from dpjax.weights.nested import Nested
from dpjax.weights.normalized import Normalized
from dpjax.weights.pitman_yor import Dirichlet, PitmanYor

__all__ = [
    "Dependent",
    "Dirichlet",
    "GeneralizedGamma",
    "KernelSticks",
    "LocalDirichlet",
    "Nested",
    "Normalized",
    "PitmanYor",
    "Urn",
    "Weights",
    "with_expected_clusters",
]
