"""What one cluster emits, with the prior on its parameters (the base measure)."""

from dpjax.components.base import Components, Conjugate
from dpjax.components.counts import Bernoulli, Categorical, Multinomial, Poisson
from dpjax.components.custom import Custom
from dpjax.components.functions import Anova, GaussianProcess
from dpjax.components.linked import LinkedNormal
from dpjax.components.moving import MovingNormal
from dpjax.components.multivariate import MultivariateNormal
from dpjax.components.normal import Normal
from dpjax.components.regression import LinearRegression
from dpjax.components.spatial import SpatialField

__all__ = [
    "Anova",
    "Bernoulli",
    "Categorical",
    "Components",
    "Conjugate",
    "Custom",
    "GaussianProcess",
    "LinearRegression",
    "LinkedNormal",
    "MovingNormal",
    "Multinomial",
    "MultivariateNormal",
    "Normal",
    "Poisson",
    "SpatialField",
]
