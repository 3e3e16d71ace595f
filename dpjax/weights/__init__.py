"""Priors on the weights of a mixture's clusters."""

from dpjax.weights.base import Urn, Weights
from dpjax.weights.elicit import with_expected_clusters
from dpjax.weights.measures import GeneralizedGamma
from dpjax.weights.normalized import Normalized
from dpjax.weights.pitman_yor import Dirichlet, PitmanYor

__all__ = [
    "Dirichlet",
    "GeneralizedGamma",
    "Normalized",
    "PitmanYor",
    "Urn",
    "Weights",
    "with_expected_clusters",
]
