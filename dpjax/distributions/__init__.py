"""Base measures and sources. Any NumPyro distribution can stand in for these."""

from dpjax.distributions.base import Distribution
from dpjax.distributions.discrete import Discrete
from dpjax.distributions.families import Cauchy, Gamma, LogNormal, Normal, StudentT, Uniform

__all__ = [
    "Cauchy",
    "Discrete",
    "Distribution",
    "Gamma",
    "LogNormal",
    "Normal",
    "StudentT",
    "Uniform",
]
