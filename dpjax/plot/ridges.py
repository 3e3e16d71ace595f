"""Several groups' densities, one above another."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dpjax.data.codes import GroupNames
from dpjax.plot.canvas import BLUE, DARK, GREY, percent, short

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_RIDGES = 24


def group_names(fit: Any, names: Sequence[Any] | None, count: int, column: int | None) -> list[str]:
    units = fit.model.covariate_units
    names = units.names if names is None and isinstance(units, GroupNames) else names
    if names is None:
        places = np.arange(count, dtype=float)
        codes = places if units is None else units.outward(places[:, None])[:, column or 0]
        return [f"{code:.0f}" if code % 1 == 0 else f"{code:.7g}" for code in codes]
    if isinstance(names, str | dict) or len(names) != count:
        raise ValueError(f"names must be a list with one name for each of the {count} groups")
    return list(map(short, names))


def spread_groups(centres: np.ndarray) -> np.ndarray:
    """The groups to draw, by their `centres`: all, or an even spread of them."""
    order = np.argsort(centres, kind="stable")[: np.count_nonzero(~np.isnan(centres))]
    return order[np.linspace(0, len(order) - 1, min(len(order), MOST_RIDGES)).round().astype(int)]


def draw_ridges(
    ax: "Axes",
    grid: np.ndarray,
    curves: np.ndarray,
    names: Sequence[str],
    samples: Sequence[np.ndarray],
    level: float,
) -> None:
    """`curves` [groups, 3, grid] are each density and the ends of its band, over its `samples`."""
    height = 1.2 / np.quantile(curves[:, 0].max(1), 0.75)
    for place, (each, values) in enumerate(zip(curves, samples, strict=True)):
        middle, low, high = place + np.minimum(height * each, 2.5)
        is_first, few = not place, values[:: 1 + len(values) // 300]
        band = ax.fill_between(grid, low, high, color=BLUE, alpha=0.3, lw=0)
        (line,) = ax.plot(grid, middle, color=DARK, linewidth=1.2)
        (marks,) = ax.plot(few, np.full(len(few), place), "|", color=GREY, alpha=0.5, markersize=4)
        if is_first:
            labels = "predictive density", f"{percent(level)} credible band", "data"
            ax.legend(
                [line, band, marks], labels, frameon=False, loc="upper left", bbox_to_anchor=(1, 1)
            )
    ticks = [
        f"{short(name)} ({len(values):,})" for name, values in zip(names, samples, strict=True)
    ]
    ax.set_yticks(range(len(names)), ticks, parse_math=False, fontsize=min(10, 200 / len(names)))
    ax.set_xlim(grid[0], grid[-1])
