"""What one cluster emits, with the prior on its parameters (the base measure)."""

from dpjax.components.base import Components, Conjugate
from dpjax.components.counts import Bernoulli, Categorical, Multinomial, Poisson
from dpjax.components.custom import Custom
from dpjax.components.multivariate import MultivariateNormal
from dpjax.components.normal import Normal
from dpjax.components.regression import LinearRegression

__all__ = [
    "Bernoulli",
    "Categorical",
    "Components",
    "Conjugate",
    "Custom",
    "LinearRegression",
    "Multinomial",
    "MultivariateNormal",
    "Normal",
    "Poisson",
]
