"""The joint distribution of a table's columns, as a `Product` of three factors."""

from typing import Any, ClassVar, Self

import numpy as np

from dpjax import components, weights
from dpjax.core.pytree import Pytree, static
from dpjax.distributions import Gamma, LogNormal
from dpjax.families.tables.choosing import best_scale
from dpjax.families.tables.conditioned import JointPredictor
from dpjax.families.tables.intervals import stand_ins
from dpjax.families.tables.roles import Observed, Roles
from dpjax.families.tables.scales import OPEN, Levels, Scale
from dpjax.mixture import Mixture
from dpjax.posterior.fit import Fit
from dpjax.presets.base_measures import full_normal, scale_prior
from dpjax.presets.ties import tie_rate

_MOST_TIED = 0.1


class JointLayout(Pytree):
    """How the columns fall into the factors of a `Product`.

    Attributes:
        correlated: those that share a covariance matrix in each cluster. Their intervals are
            narrow or rare, and a point stands in for each.
        separate: the others that have an order, which are independent within a cluster.
        log_weights: any survey weights [N], which are then one more correlated column.
    """

    scales: dict[str, Any]
    log_weights: Any
    correlated: tuple[str, ...] = static()
    separate: tuple[str, ...] = static()
    categories: tuple[str, ...] = static()

    row_cost: ClassVar = 1

    @classmethod
    def of(cls, roles: Roles, rows: Observed, survey: np.ndarray | None) -> Self:
        roles.require_few_levels(has_effects=False)
        scales: dict[str, Scale] = {}
        correlated: list[str] = []
        separate: list[str] = []
        categories: list[str] = []
        for variable in roles.variables:
            name, values = variable.name, rows.values[variable.name]
            if variable.type in ("binary", "category"):
                scales[name] = Levels.of(variable, np.arange(len(variable.levels) - 1) + 0.5)
                categories.append(name)
                continue
            if name in roles.given and not variable.levels:
                # A new row's covariate may lie outside the range of the fitted ones.
                variable = variable.replace(type="real")
            scale = scales[name] = best_scale(variable, values, rows.bounds.get(name))
            seen = values[~np.isnan(values)]
            # Where many rows share an interval, its width matters more than any correlation.
            tied = np.unique(seen[np.not_equal(*scale.cells(seen))], return_counts=True)[1]
            is_coarse = variable.levels or tied.max(initial=0) > _MOST_TIED * len(seen)
            (separate if is_coarse or name in rows.bounds else correlated).append(name)
        logs = None if survey is None else np.log(survey / survey.mean())
        if len(correlated) == 1 and logs is None:
            separate.append(correlated.pop())
        return cls(scales, logs, tuple(correlated), tuple(separate), tuple(categories))

    def data(self, rows: Observed) -> tuple[Any, None, Any]:
        """The fitted rows as `infer` takes them: y, x, and which rows say anything."""
        y, _ = self.encoded(rows, np.random.default_rng(0))
        if self.log_weights is not None:
            y["correlated"][:, -1] = self.log_weights / self._weight_unit
        return y, None, ~np.isnan(list(rows.values.values())).all(0)

    def model(self, y: Any, x: None) -> Mixture:
        factors: dict[str, Any] = {}
        if "correlated" in y:
            normal = full_normal(y["correlated"])
            has_gaps = np.isnan(y["correlated"]).any()
            factors["correlated"] = components.Incomplete(normal) if has_gaps else normal
        if "separate" in y:
            factors["separate"] = components.Censored(_separate_normal(*y["separate"]))
        if "categories" in y:
            sizes = tuple(len(self.scales[name].worth) for name in self.categories)
            counts = [
                np.bincount(codes[codes >= 0].astype(int), minlength=size) + 0.5
                for codes, size in zip(y["categories"].T, sizes, strict=True)
            ]
            frequencies = np.concatenate([each / each.sum() for each in counts])
            concentration = LogNormal(np.ones(len(sizes)), 1.5)
            factors["categories"] = components.MultivariateCategorical(
                sizes, concentration, frequencies
            )
        return Mixture(weights.Dirichlet(Gamma(2.0, 1.0)), components.Product(factors))

    def encoded(
        self, rows: Observed, random: np.random.Generator | None = None
    ) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """y, with gaps for impossible cells; and what each column adds to its log density [N]."""
        y: dict[str, Any] = {}
        columns, terms = {}, {}
        for name, scale in self.scales.items():
            values = rows.values[name]
            is_new = (values == -1) & isinstance(scale, Levels)
            values = np.where(is_new, np.nan, values)
            cells = scale.cells(values, rows.bounds.get(name))
            is_void, is_point = np.isnan(cells[0]), cells[0] == cells[1]
            terms[name] = np.where(is_void, -np.inf, np.where(is_point, scale.log_slope(values), 0))
            cells = np.where(is_void, OPEN, cells)
            columns[name] = cells if name in self.separate else values
            if name in self.correlated:
                columns[name], log_widths = stand_ins(cells, random)
                terms[name] += log_widths
        spare = [np.full(rows.length, np.nan)] * (self.log_weights is not None)
        for factor, extra in ("correlated", spare), ("separate", []), ("categories", []):
            if listed := [columns[name] for name in getattr(self, factor)] + extra:
                table = np.stack(listed, axis=-1)
                y[factor] = tuple(table) if factor == "separate" else table
        return y, terms

    def capacity(self, num_rows: int) -> int | None:
        """A first truncation level. One that has to grow costs a second compilation."""
        return 48 if num_rows < 200 or len(self.scales) < 4 else 64

    def predictor(self, fit: Fit, num_rows: int) -> JointPredictor:
        return JointPredictor(self, fit, num_rows)

    @property
    def _weight_unit(self) -> float:
        return float(self.log_weights.std())


def _separate_normal(low: np.ndarray, high: np.ndarray) -> components.Normal:
    """A cluster may not collapse onto tied points, nor into an interval, where it would stick."""
    least = []
    for first, last in zip(low.T, high.T, strict=True):
        points, is_open = (
            first[first == last],
            (first < last) & (np.isfinite(first) | np.isfinite(last)),
        )
        ties = tie_rate(points, 30.0 if low.shape[1] == 1 else 2.0) if len(points) else 0.0
        least.append(max(ties, 0.05 * is_open.mean()))
    zeros = np.zeros(len(least))
    return components.Normal(zeros, scale_prior(zeros, 2.0), 2.0, scale_prior(np.array(least), 4.0))
