"""The picture of a series and its change points."""

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from dpjax.data.series import read_series
from dpjax.plot.canvas import GREY, PALETTE, RED, styled_axes
from dpjax.plot.sequential import require_one, time_axis
from dpjax.sequential.changes.points import ChangePoints

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DOTS = 20_000
_COLOURS = [colour for colour in PALETTE if colour != RED]


def change_points(
    changes: ChangePoints,
    series: Any,
    times: Any = None,
    *,
    batched: bool = False,
    ax: "Axes | None" = None,
) -> "Axes":
    """A series with each stretch's median and 10% to 90% range, over the chance of a change.

    Args:
        changes: what `dpjax.change_points` found.
        series, batched: as given to it. Of vectors, the first seven coordinates are drawn.
        times: a number, date or label for each position; by default a pandas index, if it rises.
        ax: to draw on, and return; by default a new figure's.
    """
    require_one(changes)
    samples, length = np.asarray(read_series(series, batched)), len(changes.probabilities)
    for name, entries in [("series", samples), ("times", times)]:
        if entries is not None and len(entries) != length:
            raise ValueError(f"{name} has {len(entries)} positions, and the result {length}")
    index = series.index if hasattr(series, "iloc") else None
    if times is None and index is not None and index.nlevels == 1 and index.is_monotonic_increasing:
        times = index
    ax = styled_axes(ax)
    places = time_axis(ax, range(length) if times is None else times)
    columns, ends = np.moveaxis(samples, -1, 0), [0, *changes.locations, length]
    step, size = 1 + samples.size // _MOST_DOTS, 6 if samples.size < 500 else 3
    ranges = []
    for column, colour in zip(columns, _COLOURS, strict=False):
        across, values = places.repeat(column.shape[1])[::step], column.ravel()[::step]
        shade = GREY if len(columns) == 1 else colour
        ax.plot(across, values, ".", color=shade, alpha=0.7, ms=size, mew=0, rasterized=True)
        for start, end in pairwise(ends):
            if not np.isnan(column[start:end]).all():
                low, median, high = np.nanquantile(column[start:end], [0.1, 0.5, 0.9])
                span = places[[start, min(end, length - 1)]]
                ax.fill_between(span, low, high, color=colour, alpha=0.2, lw=0)
                ax.plot(span, [median, median], color=colour, linewidth=1.6)
                ranges += [low, high]
    for place in places[changes.locations]:
        ax.axvline(place, color=RED, linewidth=0.8, linestyle="--")
    _leave_room_below(ax, columns[: len(_COLOURS)], ranges)
    _draw_chances(ax, places, np.asarray(changes.probabilities))
    ax.margins(x=0.01)
    ax.set_title("each stretch's median, and 10% to 90%", loc="left", fontsize="small", color=GREY)
    return ax


def _leave_room_below(ax: "Axes", values: np.ndarray, ranges: list[float]) -> None:
    """Fit the samples into the upper four fifths; count those that would flatten the rest."""
    values = values[~np.isnan(values)]
    reach = 2 * np.ptp(ranges) or np.inf
    near = values[(values >= min(ranges) - reach) & (values <= max(ranges) + reach)]
    low, high = near.min(), near.max()
    span = high - low or abs(high) or 1
    ax.set_ylim(low - 0.35 * span, high + 0.05 * span)
    ticks = ax.get_yticks()
    ax.set_yticks(ticks[(ticks >= low - 0.05 * span) & (ticks <= high + 0.05 * span)])
    if hidden := len(values) - len(near):
        ax.set_title(f"{hidden:,} off the scale", loc="right", fontsize="small", color=GREY)


def _draw_chances(ax: "Axes", places: np.ndarray, chances: np.ndarray) -> None:
    strip = ax.inset_axes((0, 0, 1, 0.2), sharex=ax)
    shown = chances > 1e-3
    strip.vlines(places[shown], 0, chances[shown], color=RED, linewidth=1.5)
    top = np.clip(np.ceil(10 * chances.max()) / 10, 0.1, 1)
    strip.set(ylim=(0, top), yticks=[0, top])
    strip.set_ylabel("chance of\na change", fontsize="small")
    strip.yaxis.set_label_position("right")
    strip.tick_params(bottom=False, labelbottom=False, left=False, labelleft=False)
    strip.tick_params(right=True, labelright=True)
    strip.spines["top"].set_color("0.85")
