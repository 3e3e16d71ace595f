"""How the distribution changes with `--x`: as JSON, as text and as a picture."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from dpjax import plot
from dpjax.cli.fit.columns import Columns
from dpjax.cli.report import aligned, by_probability, finite, number_format, percent, plain
from dpjax.data.columns import Dates
from dpjax.plot.canvas import date_axis
from dpjax.plot.regression import medians, thinned
from dpjax.posterior.fit import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEVEL, _PROBABILITIES = 0.95, (0.1, 0.5, 0.9)
_PLACES, _MOST_PLACES = (0.05, 0.25, 0.5, 0.75, 0.95), 8
_QUANTILE_ATOMS = 2**16
"""Each quantile evaluates the CDF of every component in every draw some 64 times."""


def describe(fit: Fit, data: Columns) -> list[dict[str, Any]]:
    """The predictive at a few values of the first covariate, with the others at their medians.

    Each column of y has its rows in turn.
    """
    places = _places(data.points[:, 0])
    points = np.tile(medians(data.points), (len(places), 1))
    points[:, 0] = places
    x = points[:, 0] if len(data.covariates) == 1 else points
    means, (lows, highs) = fit.mean(x), fit.mean_interval(x, _LEVEL)
    quantiles = thinned(fit, _QUANTILE_ATOMS).quantile(np.array(_PROBABILITIES), x)
    means, lows, highs = (np.reshape(each, (len(x), -1)) for each in (means, lows, highs))
    quantiles = np.reshape(quantiles, (len(x), len(_PROBABILITIES), -1))
    shown = [column.shown(cells) for column, cells in zip(data.x_columns, points.T, strict=True)]
    return [
        {
            "x": [column[row] for column in shown],
            "column": name,
            "mean": finite(means[row, index]),
            "mean_interval": [finite(lows[row, index]), finite(highs[row, index])],
            "quantiles": by_probability(_PROBABILITIES, map(finite, quantiles[row, :, index])),
        }
        for index, name in enumerate(data.names)
        for row in range(len(points))
    ]


def _places(values: np.ndarray) -> np.ndarray:
    """Values that occur, since a dose or a code may mean nothing in between."""
    distinct = np.unique(values)
    if len(distinct) <= _MOST_PLACES:
        return distinct
    places = np.unique(np.quantile(values, _PLACES, method="nearest"))
    if len(places) < len(_PLACES):
        return np.quantile(distinct, _PLACES, method="nearest")
    return places


def lines(result: dict[str, Any]) -> Iterator[str]:
    for index, name in enumerate(result["columns"]):
        yield from [""] * (index > 0)
        rows = [row for row in result["conditional"] if row["column"] == name]
        yield from _table(name, rows, *map(plain, result["covariates"]))


def _table(name: str, rows: list[dict[str, Any]], first: str, *others: str) -> Iterator[str]:
    figures = [[row["mean"], *row["mean_interval"], *row["quantiles"].values()] for row in rows]
    widths = [high - low for _, low, high, *_ in figures if None not in (low, high)]
    show = number_format([value for row in figures for value in row], min(widths, default=0))
    table = [[first, "mean", f"{percent(_LEVEL)} interval", *map(percent, _PROBABILITIES)]]
    for row, values in zip(rows, figures, strict=True):
        mean, low, high, *quantiles = map(show, values)
        table.append([as_text(row["x"][0]), mean, f"{low} to {high}", *quantiles])
    yield f"The mean and quantiles of {plain(name)} as {first} changes:"
    yield from aligned(table)
    if others:
        held = map("{} = {}".format, others, map(as_text, rows[0]["x"][1:]))
        yield f"Held at the median: {', '.join(held)}"


def as_text(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:z.15g}"


def draw(fit: Fit, data: Columns, ax: "Axes") -> None:
    plot.conditional(fit, coordinate=0 if len(data.names) > 1 else None, ax=ax)
    held = ", with the others at their medians" if len(data.covariates) > 1 else ""
    ax.set_ylabel(plain(data.names[0]), parse_math=False)
    label_axis(data, ax, held)


def label_axis(data: Columns, ax: "Axes", suffix: str = "") -> None:
    """Name the horizontal axis after the first covariate, and show any dates as dates."""
    ax.set_xlabel(plain(data.covariates[0]) + suffix, parse_math=False)
    if isinstance(column := data.x_columns[0], Dates):
        days = np.unique(data.points[:, 0])
        if len(days) == 1:
            ax.set_xticks(days, column.shown(days))
        else:
            # The cells' margins could pass the calendar's last day, a common stand-in for "never".
            ax.set_xlim(*np.clip(ax.get_xlim(), days[0], days[-1]))
            date_axis(ax)
