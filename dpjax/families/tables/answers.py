"""A table fit's predictions of one column, in the user's units."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from jax.typing import ArrayLike

from dpjax.core.arguments import read_level
from dpjax.core.problems import Option
from dpjax.core.pytree import Pytree, as_real, require, static
from dpjax.core.warning import warn
from dpjax.data.schema import Variable
from dpjax.data.sheets import Sheet, frame_of
from dpjax.families.tables.normals import Normals
from dpjax.families.tables.roles import Observed, Roles
from dpjax.posterior.fit import Fit

_FEW_ROWS = 1024

Summary = Callable[[Normals, np.ndarray], np.ndarray]
"""From a batch's predictions and its rows' indices, an array with those rows first."""


class Answering(Pytree):
    """Predictions, and credible intervals for the unknown distribution's own summaries.

    `new` is a table, or a dict of plain values for one row, which then has no axis in the result.
    With covariates it must have them all; they may have gaps. Without, it is optional, and a column
    is predicted from whichever others it has. `column` names an outcome, if there are several.
    """

    posterior: Fit
    _roles: Roles
    _layout: Any
    _library: str = static()

    _is_saved: ClassVar = False

    def mean(self, new: Any = None, *, column: str | None = None, per_draw: bool = False) -> Any:
        """The predictive mean [rows]; or with `per_draw`, the mean in each of S draws [rows, S].

        Levels that are words count as 0, 1 and so on, so a binary column's is a probability.
        """
        name = self._ordered(column)
        return self._in_units(name, self._means(new, name, per_draw))

    def quantile(
        self,
        probabilities: ArrayLike,
        new: Any = None,
        *,
        column: str | None = None,
        per_draw: bool = False,
    ) -> Any:
        """The predictive quantiles [rows, probabilities], and with `per_draw` a last axis of S."""
        name = self._ordered(column)
        return self._roles[name].shown(self._quantiles(probabilities, new, name, per_draw))

    def cdf(
        self, y: Any, new: Any = None, *, column: str | None = None, per_draw: bool = False
    ) -> Any:
        """The predictive P(Y <= y), and with `per_draw` a last axis of S.

        Args:
            y: for one row or none, values in any shape. For several rows, one value, one for each
                row, or shape [1, T] for T values at every row.
        """
        return self._tail(y, new, column, per_draw, 1.0)

    def exceedance(
        self, y: Any, new: Any = None, *, column: str | None = None, per_draw: bool = False
    ) -> Any:
        """The predictive P(Y > y), as for `cdf`. For a lifetime it is the survival curve."""
        return self._tail(y, new, column, per_draw, -1.0)

    def density(
        self, y: Any, new: Any = None, *, column: str | None = None, per_draw: bool = False
    ) -> Any:
        """The predictive density, or the mass of a count, a level or an edge; as for `cdf`."""
        name = self._outcome(column)
        scale = self._scale(name)
        return self._at_values(y, new, name, per_draw, lambda part, v: part.density(scale, v))

    def mean_interval(
        self, new: Any = None, level: float = 0.95, *, column: str | None = None
    ) -> Any:
        """(low, high), each shaped as `mean`, that hold the true mean with probability `level`."""
        return interval(self.mean(new, column=column, per_draw=True), level)

    def quantile_interval(
        self,
        probabilities: ArrayLike,
        new: Any = None,
        level: float = 0.95,
        *,
        column: str | None = None,
    ) -> Any:
        """Likewise for the quantiles."""
        name = self._ordered(column)
        ends = interval(self._quantiles(probabilities, new, name, True), level)
        return tuple(self._roles[name].shown(np.asarray(end)) for end in ends)

    def exceedance_interval(
        self, y: Any, new: Any = None, level: float = 0.95, *, column: str | None = None
    ) -> Any:
        """Likewise for P(Y > y)."""
        return interval(self.exceedance(y, new, column=column, per_draw=True), level)

    def probabilities(self, new: Any = None, *, column: str | None = None) -> Any:
        """A frame with each row's probability of each level, in a column named after it."""
        variable = self._roles[self._outcome(column)]
        if not variable.levels:
            raise ValueError(f"{variable.name!r} has no levels; use exceedance or quantile")
        chances = self._summarized(
            new, variable.name, lambda part, _: self._chances(variable, part).mean(1)
        )
        return frame_of(
            dict(zip(variable.labels, np.atleast_2d(chances).T, strict=True)),
            self._library_for(new),
        )

    def contrast(
        self,
        a: Any,
        b: Any,
        *,
        quantile: float | None = None,
        exceedance: Any = None,
        equals: Any = None,
        average: bool = False,
        level: float = 0.95,
        column: str | None = None,
    ) -> Any:
        """How much higher the outcome's mean is at the rows `a` than at the rows `b`.

        Args:
            a, b: tables of equal length; a single row serves for all the rows of the other.
            quantile, exceedance: a probability or a value, to compare that in place of the mean.
            equals: a level or a count, to compare its probability instead.
            average: whether to give one row, for the mean over all the pairs.

        Returns:
            A frame with a row for each pair: the posterior mean "difference", its interval from
            "low" to "high", and "probability_positive". Dates differ in days.
        """
        asked = column, quantile, exceedance, equals
        first, second = (np.atleast_2d(self._asked(rows, *asked)) for rows in (a, b))
        if len({len(first), len(second)} - {1}) > 1:
            raise ValueError(
                f"a has {len(first):,} rows and b has {len(second):,}; they need as many"
            )
        changes = (first - second).mean(0, keepdims=True) if average else first - second
        (low, high), chances = interval(changes, level), (changes > 0).mean(1)
        columns = {
            "difference": changes.mean(1),
            "low": low,
            "high": high,
            "probability_positive": chances,
        }
        return frame_of(columns, self._library_for(a))

    def _asked(
        self, rows: Any, column: str | None, quantile: Any, exceedance: Any, equals: Any = None
    ) -> np.ndarray:
        """In each draw [rows, S], the mean or whichever other summary is given."""
        asked = [each for each in (quantile, exceedance, equals) if each is not None]
        if len(asked) > 1 or any(map(np.ndim, asked)):
            raise ValueError("give a single value of quantile, exceedance or equals")
        if equals is not None:
            return self.density(equals, rows, column=column, per_draw=True)
        name = self._ordered(column)
        if exceedance is not None:
            return self.exceedance(exceedance, rows, column=name, per_draw=True)
        if quantile is None:
            return self._means(rows, name, True)
        values = self._quantiles(quantile, rows, name, True)
        return self._scale(name).worth[values.astype(int)] if self._roles[name].levels else values

    @functools.cached_property
    def _predictors(self) -> dict[int, Any]:
        return {}

    def _predictor(self, num_rows: int = 0) -> Any:
        """For pooled answers, with the draws that so many rows afford; with 0, for each draw's."""
        size = min(num_rows, 1) if num_rows <= _FEW_ROWS else 1 << num_rows.bit_length()
        if size not in self._predictors:
            self._predictors[size] = self._layout.predictor(self.posterior, size)
        return self._predictors[size]

    def _read(self, sheet: Sheet, required: Sequence[str], used: Any = None) -> Observed:
        """`Roles.read`, with a warning for an outcome that its scale rules out."""
        rows = self._roles.read(sheet, required, used)
        for name in self._roles.outcomes:
            variable, is_void = (
                self._roles[name],
                np.isnan(self._scale(name).cells(rows.values[name])[0]),
            )
            if not variable.levels and name not in rows.bounds and is_void.any():
                fault = f"to which the fitted {variable.type} column gives no mass"
                remedy = "to allow for such values, fit with ", Option("types", {name: "real"})
                warn(sheet.cells(name).refusal(is_void, fault, *remedy).args[0])
        return rows

    def _scale(self, name: str) -> Any:
        return self._layout.scales[name]

    def _library_for(self, new: Any) -> str:
        return (
            new is not None and not isinstance(new, Observed) and Sheet(new).library
        ) or self._library

    def _outcome(self, column: str | None) -> str:
        outcomes = self._roles.outcomes
        if column is None and len(outcomes) == 1:
            return outcomes[0]
        if column not in outcomes:
            raise ValueError(f"pass column= with one of the fit's outcomes, {list(outcomes)}")
        return str(column)

    def _ordered(self, column: str | None) -> str:
        if self._roles[name := self._outcome(column)].type == "category":
            raise ValueError(
                f"the levels of {name!r} have no order; use probabilities, or contrast with equals="
            )
        return name

    def _in_units(self, name: str, means: np.ndarray) -> Any:
        return self._roles[name].shown(means) if self._roles[name].type == "date" else means

    def _conditions(self, new: Any, name: str) -> tuple[Observed, bool]:
        """What predicts the column, and whether it was a single row."""
        given = self._roles.given
        used = given if set(given) - {self._roles.group} else set(self._roles.names) - {name}
        if isinstance(new, Observed):
            return new.only(used), False
        if new is None and set(given) - {self._roles.group}:
            raise ValueError(f"this fit needs rows with its covariates, {list(given)}")
        sheet = Sheet({} if new is None else new)
        required = [each for each in given if each != self._roles.group]
        return self._read(sheet, required, used), sheet.is_single

    def _means(self, new: Any, name: str, per_draw: bool) -> np.ndarray:
        def means(part: Normals, _: np.ndarray) -> np.ndarray:
            values = part.mean(self._scale(name))
            return values if per_draw else values.mean(-1)

        return self._summarized(new, name, means, per_draw)

    def _summarized(
        self, new: Any, name: str, summary: Summary, per_draw: bool = False
    ) -> np.ndarray:
        rows, is_single = self._conditions(new, name)
        values = self._over(rows, name, summary, per_draw)
        return values[0] if is_single else values

    def _over(self, rows: Observed, name: str, summary: Summary, per_draw: bool) -> np.ndarray:
        pairs = self._predictor(0 if per_draw else rows.length).forecasts(rows, per_draw=per_draw)
        return np.concatenate([summary(of(name, slice(None)), some) for some, of in pairs])

    def _quantiles(self, probabilities: Any, new: Any, name: str, per_draw: bool) -> np.ndarray:
        wanted = as_real(probabilities, "probabilities")
        require([((wanted > 0) & (wanted < 1), "probabilities must lie strictly between 0 and 1")])

        def quantiles(part: Normals, _: np.ndarray) -> np.ndarray:
            each = [part.quantile(p, per_draw=per_draw) for p in np.ravel(wanted).tolist()]
            table = np.stack(each, axis=1).reshape(len(each[0]), *np.shape(wanted), -1)
            return table if per_draw else table[..., 0]

        return self._scale(name).outward(self._summarized(new, name, quantiles, per_draw))

    def _tail(self, y: Any, new: Any, column: str | None, per_draw: bool, sign: float) -> Any:
        scale = self._scale(name := self._ordered(column))
        return self._at_values(
            y, new, name, per_draw, lambda part, v: part.tail(scale.through(v), sign)
        )

    def _at_values(self, y: Any, new: Any, name: str, per_draw: bool, function: Summary) -> Any:
        (rows, is_single), values = self._conditions(new, name), _values(self._roles[name], y)
        if rows.length > 1 and values.shape[:1] not in ((), (1,), (rows.length,)):
            raise ValueError(
                f"y has {len(values):,} values for {rows.length:,} rows; give one for each, or "
                "the shape [1, T] for all of them at every row"
            )
        shape = (
            values.shape
            if is_single or (rows.length == 1 and values.ndim)
            else (rows.length, *values.shape[1:])
        )
        table = np.broadcast_to(values, shape).reshape(rows.length, -1)

        def summary(part: Normals, some: np.ndarray) -> np.ndarray:
            found = np.stack([function(part, each) for each in table[some].T], axis=1)
            return found if per_draw else found.mean(-1)

        found = self._over(rows, name, summary, per_draw)
        return found.reshape(shape + found.shape[2:])[()]

    def _chances(self, variable: Variable, part: Normals) -> np.ndarray:
        """Of each level, shape [R, S, levels]."""
        if variable.name in getattr(self._layout, "categories", ()):
            return np.exp(part.log_weights.astype(float))
        cuts = self._scale(variable.name).through(np.arange(len(variable.levels), dtype=float))
        below = [part.tail(np.full(len(part.log_weights), cut), 1.0) for cut in cuts]
        chances = np.maximum(np.diff(below, axis=0, prepend=0), 0)
        return np.moveaxis(chances / chances.sum(0), 0, -1)


def interval(draws: Any, level: float) -> tuple[Any, Any]:
    """The central one, over the last axis."""
    level, ordered = float(read_level(level)), np.sort(draws, axis=-1)
    # Each of the gaps that S draws leave holds 1 / (S + 1) of the posterior.
    outside = int((1 - level) / 2 * (ordered.shape[-1] + 1) + 1e-9) - 1
    if outside < 0:
        count, outside = ordered.shape[-1], 0
        warn(f"{count} draws span only {(count - 1) / (count + 1):.1%}; lower the level")
    return ordered[..., outside][()], ordered[..., -1 - outside][()]


def _values(variable: Variable, y: Any) -> np.ndarray:
    """Values of a column, in any shape, as `Variable.read` gives them."""
    array = np.asarray(y)
    if array.dtype.kind in "iuf" and not variable.levels and variable.type != "date":
        values = array.astype(float)
    else:
        values = variable.read(Sheet({variable.name: array.ravel()}).cells(variable.name))
    if np.isnan(values).any() or not values.size or (variable.levels and (values < 0).any()):
        known = f", from {variable.labels}" if variable.levels else ", with no gaps"
        raise ValueError(f"y must hold values of {variable.name!r}{known}")
    return values.reshape(array.shape)
