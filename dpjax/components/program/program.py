"""Components that a user writes as one function."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import numpy as np

from dpjax.components.base import Components
from dpjax.components.program.marginal import Marginal
from dpjax.components.program.plan import plan_of
from dpjax.components.program.planned import Planned
from dpjax.core.pytree import static


class Program(Components):
    """Components from a function that draws named parameters and returns a row's distribution.

    Args:
        function: `(draw, x)` for one row, where x is None without covariates. It gets parameters
            from `draw.shared`, `draw.cluster` and `draw.subject`, each called with a name and a
            prior, and returns a distribution of dpjax's or NumPyro's in the shape of a row of y. It
            may call any JAX code that has a gradient. Atoms are dicts of the cluster parameters.

    Example:
        >>> import dpjax as dp
        >>> from dpjax.distributions import Normal
        >>> def trial(draw, dose):
        ...     slope = draw.shared("slope", Normal(0.0, 2.0))
        ...     level = draw.cluster("level", Normal(0.0, 3.0))
        ...     return Normal(draw.subject("own", Normal(level, 0.5)) + slope * dose, 1.0)
        >>> model = dp.Mixture(dp.weights.Dirichlet(1.0), dp.components.Program(trial))
        >>> y, truth = model.simulate(0, 4, [0.0, 1.0, 0.0, 1.0], subjects=["a", "a", "b", "b"])
        >>> y.shape, truth.values["slope"].shape, truth.values["own"].shape
        ((4,), (), (2,))
    """

    function: Callable[..., Any] = static()

    shares_parameters: ClassVar = True

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"Program takes a function (draw, x); got {self.function!r}")
        super().__post_init__()

    def covariate_requirements(self, x: Any) -> tuple[()]:
        return ()

    def _sized_for(self, x: Any, y: Any) -> Planned:
        plan = plan_of(self.function, x)
        if y is not None and plan.row_shape is not None:
            shapes = [np.shape(leaf)[1:] for leaf in jax.tree.leaves(y)]
            if shapes != [plan.row_shape]:
                raise ValueError(
                    f"the program returns a distribution of shape {list(plan.row_shape)}, but a "
                    f"row of y has the shape {' and '.join(str(list(each)) for each in shapes)}; "
                    "it sees one row of x at a time, so use x @ slopes for a vector's effect"
                )
        return (Marginal if plan.at("subject") else Planned)(self.function, plan, {})
