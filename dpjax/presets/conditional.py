"""What the presets for density regression share: standardized data, and regression atoms."""

import dataclasses
from typing import Any

import numpy as np

from dpjax import components, weights
from dpjax.core.pytree import as_real
from dpjax.models.mixture import Mixture
from dpjax.models.reading import as_column
from dpjax.models.units import Days, Units, is_dates, named_after
from dpjax.presets.scaling import LEAST_RATE, robust_scaling

MOST_COVARIATES = 32


@dataclasses.dataclass(frozen=True)
class Scaled:
    """A response and its covariates, standardized.

    Attributes:
        points: the covariates of the rows that are present, in the model's units, shape [N, D].
        rate: for the prior of a cluster's precision; it keeps clusters from collapsing onto ties.
    """

    units: Units
    covariate_units: Units
    points: np.ndarray
    rate: np.ndarray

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
        units, least_rate = robust_scaling(y, mask)
        present = np.ones(len(y), bool) if mask is None else np.reshape(mask, (len(y), -1)).any(1)
        covariate_units = kind(**vars(robust_scaling(x, present, "x")[0]))
        points = covariate_units.inward(x)[present].reshape(present.sum(), -1)
        if points.shape[1] > MOST_COVARIATES:
            raise ValueError(f"x may have at most {MOST_COVARIATES} columns; got {points.shape[1]}")
        units, covariate_units = map(named_after, tables, (units, covariate_units))
        return cls(units, covariate_units, points, np.maximum(LEAST_RATE, least_rate))

    @property
    def dimension(self) -> int:
        return self.points.shape[1]

    def regression_atoms(self) -> components.LinearRegression:
        """Lines whose residual variances have a heavy-tailed prior, so may be small or large."""
        if self.rate.ndim:
            raise ValueError(
                "y must have one value a row, shape [rows]; for vectors pass components="
            )
        return components.LinearRegression(np.zeros(1 + self.dimension), 0.01, 1.0, self.rate)

    def mixture(self, prior: weights.Weights, atoms: components.Components | None) -> Mixture:
        """With regression atoms by default. A user's own atoms describe y as it stands."""
        if atoms is None:
            return Mixture(prior, self.regression_atoms(), self.units, self.covariate_units)
        return Mixture(prior, atoms, None, self.covariate_units)
