"""Base measures, sources, priors and likelihoods. NumPyro's distributions can stand in for them."""

from dpjax.distributions.base import Distribution
from dpjax.distributions.continuous import (
    Beta,
    Exponential,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    Laplace,
    Weibull,
)
from dpjax.distributions.counts import (
    Bernoulli,
    Binomial,
    NegativeBinomial,
    NegativeBinomial2,
    Poisson,
)
from dpjax.distributions.discrete import Discrete
from dpjax.distributions.families import Cauchy, Gamma, LogNormal, Normal, StudentT, Uniform

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Cauchy",
    "Discrete",
    "Distribution",
    "Exponential",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "InverseGamma",
    "Laplace",
    "LogNormal",
    "NegativeBinomial",
    "NegativeBinomial2",
    "Normal",
    "Poisson",
    "StudentT",
    "Uniform",
    "Weibull",
]
