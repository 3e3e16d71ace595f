"""What the presets for density regression share: standardized data, and regression atoms."""

import dataclasses
from typing import Any

import numpy as np

from dpjax import components, weights
from dpjax.core.pytree import as_real
from dpjax.data.reading import as_column
from dpjax.data.units import Days, Units, is_dates, named_after
from dpjax.distributions import Distribution
from dpjax.mixture import Mixture
from dpjax.presets import base_measures
from dpjax.presets.scaling import present_rows, read_mask, robust_scaling
from dpjax.presets.selections import select

MOST_COVARIATES = 32


@dataclasses.dataclass(frozen=True)
class Scaled:
    """A response and its covariates, standardized.

    Attributes:
        points: the covariates of the rows that are present, in the model's units, shape [N, D].
        responses: their y, likewise, shape [N] or [N, ...]. Under a traced mask both keep the
            absent rows, as NaN.
    """

    units: Units
    covariate_units: Units
    points: Any
    responses: Any

    @classmethod
    def of(cls, y: Any, x: Any, mask: Any) -> "Scaled":
        if x is None:
            raise ValueError("this model needs covariates; pass x")
        kind, tables = Days if is_dates(x) else Units, (y, x)
        y, x = as_column(as_real(y, "y")), as_real(kind()._numbers(x), "x")
        if np.shape(y)[:1] != np.shape(x)[:1]:
            raise ValueError(
                f"y and x need as many rows; their shapes are {np.shape(y)} and {np.shape(x)}"
            )
        units = robust_scaling(y, mask)
        present = read_mask(mask, len(y)).reshape(len(y), -1).any(1)
        covariate_units = kind(**vars(robust_scaling(x, present, "x")))
        points = select(covariate_units.inward(x).reshape(len(x), -1), present)
        if points.shape[1] > MOST_COVARIATES:
            raise ValueError(f"x may have at most {MOST_COVARIATES} columns; got {points.shape[1]}")
        units, covariate_units = map(named_after, tables, (units, covariate_units))
        return cls(units, covariate_units, points, present_rows(units.inward(y), mask))

    @property
    def dimension(self) -> int:
        return self.points.shape[1]

    @property
    def rate(self) -> Distribution:
        """A prior for the rate of the prior on a cluster's precision."""
        return base_measures.noise_prior(self.responses, self.points)

    def regression_atoms(self) -> components.LinearRegression:
        """Lines that learn how precise they are, and how alike."""
        if self.responses.ndim > 1:
            raise ValueError(
                "y must have one value a row, shape [rows]; for vectors pass components="
            )
        return base_measures.lines(self.responses, self.points)

    def mixture(self, prior: weights.Weights, atoms: components.Components | None) -> Mixture:
        """With regression atoms by default. A user's own atoms describe y as it stands."""
        if atoms is None:
            return Mixture(prior, self.regression_atoms(), self.units, self.covariate_units)
        return Mixture(prior, atoms, None, self.covariate_units)
