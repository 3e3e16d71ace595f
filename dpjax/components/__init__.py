"""What one cluster emits, with the prior on its parameters (the base measure)."""

from typing import TYPE_CHECKING

from dpjax.components.base import Components, Conjugate
from dpjax.components.categories import MultivariateCategorical
from dpjax.components.censored import Censored
from dpjax.components.counts import Bernoulli, Categorical, Multinomial, Poisson
from dpjax.components.custom import Custom
from dpjax.components.functions import Anova, GaussianProcess
from dpjax.components.incomplete import Incomplete
from dpjax.components.linked import LinkedNormal
from dpjax.components.linked_vectors import LinkedMultivariateNormal
from dpjax.components.multivariate import MultivariateNormal
from dpjax.components.normal import Normal
from dpjax.components.product import Product
from dpjax.components.program.program import Program
from dpjax.components.regression import LinearRegression
from dpjax.components.shared import SharedRegression
from dpjax.components.spatial import SpatialField
from dpjax.core.exports import lazy_exports

if TYPE_CHECKING:
    from dpjax.families.urn.moving import MovingNormal
else:
    __getattr__, __dir__ = lazy_exports(__name__, {"families.urn.moving": ("MovingNormal",)})

__all__ = [
    "Anova",
    "Bernoulli",
    "Categorical",
    "Censored",
    "Components",
    "Conjugate",
    "Custom",
    "GaussianProcess",
    "Incomplete",
    "LinearRegression",
    "LinkedMultivariateNormal",
    "LinkedNormal",
    "MovingNormal",
    "Multinomial",
    "MultivariateCategorical",
    "MultivariateNormal",
    "Normal",
    "Poisson",
    "Product",
    "Program",
    "SharedRegression",
    "SpatialField",
]
