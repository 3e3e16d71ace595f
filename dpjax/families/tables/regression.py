"""One outcome given covariates and groups: a Gaussian process, with errors from a mixture."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from dpjax import components, weights
from dpjax.core.fields import spread_points
from dpjax.core.pytree import Pytree, static
from dpjax.distributions import Gamma, LogNormal, Uniform
from dpjax.families.tables.choosing import best_scale
from dpjax.families.tables.covariates import Covariates, Inputs
from dpjax.families.tables.design import Design, chunks
from dpjax.families.tables.gates import Gates
from dpjax.families.tables.intervals import truncated
from dpjax.families.tables.regressed import RegressionPredictor
from dpjax.families.tables.roles import Observed, Roles
from dpjax.families.tables.scales import Scale
from dpjax.mixture import Mixture
from dpjax.posterior.fit import Fit
from dpjax.presets.base_measures import scale_prior

_MOST_WORK, _MOST_ROWS, _MOST_GATES = 2**33, 20_000, 3


class RegressionLayout(Pytree):
    """From a table's rows to those of a `SharedRegression`, in units of the errors' spread.

    Attributes:
        step: that to which the outcome was rounded, in its own units; or 0.
    """

    roles: Roles
    scale: Scale
    design: Design
    gates: Gates
    step: float
    group_spread: float
    name: str = static()

    @classmethod
    def of(cls, roles: Roles, rows: Observed) -> Self:
        """The prior's scales are fitted to the rows, as is usual for a Gaussian process."""
        roles.require_few_levels(has_effects=True)
        (name,), random = roles.outcomes, np.random.default_rng(0)
        rows = rows.at(random.permutation(np.flatnonzero(~np.isnan(rows.values[name]))))
        covariates, step = Covariates.of(roles, rows), _rounding(rows.values[name])
        inputs, is_binary = covariates.inputs(rows, roles), len(roles[name].levels) == 2
        width = sum(term.features.shape[1] for term in covariates.terms(inputs.at(slice(1))))
        few = slice(min(_MOST_ROWS, _MOST_WORK // (width + 512) ** 2))
        values, bounds, first = rows.values[name], rows.bounds.get(name), inputs.at(few)
        scale = best_scale(roles[name], values, bounds, _rough_design(covariates, first, width))
        cells = scale.possible_cells(values, bounds)
        rounding = _rounding_variance(scale, step, values, cells)
        design, found = Design.of(
            covariates, first, cells[:, few], rounding[few], is_binary=is_binary
        )

        variances = found.noise + rounding + design.doubt(inputs)
        _, latent, doubts = truncated(cells[:, few], found.fitted, variances[few])
        residuals = (random.normal(latent, np.sqrt(doubts)) - found.fitted) / np.sqrt(
            variances[few]
        )
        levels = [*map(len, covariates.shares), covariates.num_groups]
        gates = Gates.of(first, levels, design.trend, residuals, 0 if is_binary else _MOST_GATES)
        precisions = np.resize(found.curvatures, rows.length) / variances
        centre = np.average(found.fitted - found.effects, weights=precisions[few])
        unit = float(np.sqrt(found.noise + np.median(rounding)))
        parts = scale.shifted(centre, unit), design.reduced(inputs, precisions, unit), gates
        return cls(roles, *parts, step, float(np.sqrt(found.group_variance)) / unit, name)

    @property
    def scales(self) -> dict[str, Scale]:
        return {self.name: self.scale}

    def data(self, rows: Observed) -> tuple[Any, np.ndarray, np.ndarray]:
        """The fitted rows as `infer` takes them: y, x, and which rows say anything."""
        values = rows.values[self.name]
        cells = self.scale.possible_cells(values, rows.bounds.get(self.name))
        # Jitter of this variance keeps a cluster from gaining by the rounding.
        rounding = _rounding_variance(self.scale, self.step, values, cells)
        x = np.concatenate([self.x(rows.at(s), rounding[s])[0] for s in chunks(rows.length)])
        has_value = ~np.isnan(values)
        is_exact = (cells[0] == cells[1])[has_value].all()
        return np.where(has_value, cells[0], 0) if is_exact else tuple(cells), x, has_value

    def model(self, y: Any, x: np.ndarray) -> Mixture:
        count = len(self.gates.knots)
        prior: Any = weights.Dirichlet(Gamma(2.0, 4.0))
        rate = scale_prior(0.05 if isinstance(y, tuple) else 0.002, 8.0, 0.5)
        if len(self.roles[self.name].levels) == 2:
            errors = components.Normal(0.0, 1.0, 50.0, 50.0)
        elif count:
            points = spread_points(x[:, :count].astype(float), 4 + 6 * count)
            lengths = LogNormal(np.full(count, np.log(1.5)), 0.5)
            prior = weights.ProbitSticks(
                points, Gamma(4.0, 4.0), lengths, Uniform(0.0, 1.0), leading=True
            )
            errors = components.Normal(0.0, scale_prior(0.0, 4.0, 0.5), 1.5, rate)
        else:
            errors = components.Normal(0.0, scale_prior(0.0, 4.0, 0.5), 2.0, rate)
        groups = self.design.covariates.num_groups
        spread = LogNormal(np.log(self.group_spread), 1.0) if groups else 1.0
        shared = components.SharedRegression(errors, self.design.rotation.shape[1], groups, spread)
        return Mixture(prior, components.Censored(shared) if isinstance(y, tuple) else shared)

    def x(self, rows: Observed, extra: Any = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Gates, group, spread and features; and the process's part of that variance."""
        inputs = self.design.covariates.inputs(rows, self.roles)
        features, left = self.design.features(inputs)
        spreads = np.sqrt(left + self.design.doubt(inputs) + extra)
        x = np.column_stack([self.gates.at(inputs), inputs.groups, spreads, features])
        return np.clip(x, -1e9, 1e9).astype(jnp.result_type(float)), np.minimum(left, 1e18)

    @property
    def row_cost(self) -> int:
        """In a sweep, beside that of a row under weights that ignore x."""
        return 8 if self.gates.knots else 1

    def capacity(self, num_rows: int) -> int | None:
        """A first truncation level. One that has to grow costs a second compilation."""
        return None if self.gates.knots else 40

    def predictor(self, fit: Fit, num_rows: int) -> RegressionPredictor:
        return RegressionPredictor(self, fit, num_rows)


def _rough_design(covariates: Covariates, inputs: Inputs, width: int) -> np.ndarray:
    """For the choice of a scale: the main effects, and curves if there are rows enough."""
    count, terms = len(inputs.groups), covariates.terms(inputs)
    blocks = [
        t.features for t in terms if t.is_main or (t.features.shape[1] < 9 and count > 5 * width)
    ]
    if covariates.num_groups <= 200:
        blocks.append(np.eye(covariates.num_groups + 1)[inputs.groups])
    return np.hstack([np.zeros((count, 1)), *blocks])


def _rounding(values: np.ndarray) -> float:
    """The step of the grid that the values lie on, if they are often tied."""
    distinct = np.unique(values)
    is_tied = 10 < len(distinct) < 0.9 * len(values)
    return float(np.quantile(np.diff(distinct), 0.2, method="lower")) if is_tied else 0.0


def _rounding_variance(
    scale: Scale, step: float, values: np.ndarray, cells: np.ndarray
) -> np.ndarray:
    is_exact = cells[0] == cells[1]
    slopes = np.exp(np.where(is_exact, scale.log_slope(values), -np.inf))
    return np.minimum(step * slopes, 1 / min(scale.spread, 1)) ** 2 / 12
