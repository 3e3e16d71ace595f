"""The picture of a stream's clusters over time."""

from typing import TYPE_CHECKING, Any

import numpy as np

from dpjax.core.promotion import promoting
from dpjax.data.units import is_dates
from dpjax.families.online.results import OnlinePath
from dpjax.plot.canvas import GREY, PALETTE, date_axis, styled_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@promoting
def stream(
    path: OnlinePath, times: Any = None, *, column: Any = None, ax: "Axes | None" = None
) -> "Axes":
    """Each interval's share of rows in each cluster, or with a `column` the clusters' centres.

    The eight clusters with the most rows get a colour each, and the others are grey.

    Args:
        path: from `OnlineMixture.track_from`.
        times: a number or a date for each interval.
        column: an index into a row of y, which is 0 for scalars; or a `Product`'s factor.
        ax: to draw on, and return; by default a new figure's.
    """
    if not isinstance(path, OnlinePath) or np.ndim(path.status):
        raise TypeError("stream draws one result of OnlineMixture.track_from")
    centres = None if column is None else _centres_in(path.centres, column)
    return draw_stream(list(np.asarray(path.labels)), np.asarray(path.numbers), centres, times, ax)


def draw_stream(
    labels: list[np.ndarray],
    numbers: np.ndarray,
    centres: np.ndarray | None,
    times: Any,
    ax: "Axes | None",
) -> "Axes":
    """`stream`, from each interval's `labels`, and its `numbers` and any `centres` [T, K]."""
    times = np.arange(len(labels)) if times is None else np.asarray(times)
    if times.shape != (len(labels),):
        raise ValueError(f"times needs an entry for each of the {len(labels)} intervals")
    counts = (labels[index][:, None] == own for index, own in enumerate(numbers))
    sizes = np.stack([each.sum(0) for each in counts]) * (numbers >= 0)
    totals = np.bincount(np.maximum(numbers, 0).ravel(), sizes.ravel())
    shown = np.sort(np.argsort(-totals, kind="stable")[: min(len(PALETTE), np.sum(totals > 0))])
    shares = sizes / np.maximum(sizes.sum(1, keepdims=True), 1)
    members = [numbers == number for number in shown]
    members.append(~np.isin(numbers, shown))
    colours, names = [*PALETTE[: len(shown)], GREY], [f"cluster {n}" for n in shown] + ["others"]

    ax = styled_axes(ax)
    below = np.zeros(len(times))
    for member, colour, name in zip(members, colours, names, strict=True):
        member = member & (sizes > 0)
        if not member.any():
            continue
        if centres is None:
            above = below + (shares * member).sum(1)
            ax.fill_between(times, below, above, step="mid", color=colour, lw=0, label=name)
            below = above
        else:
            places, areas = times[member.nonzero()[0]], 2 + 40 * shares[member]
            ax.scatter(places, centres[member], areas, colour, lw=0, label=name)
    ax.set_ylabel("share of the rows" if centres is None else "centre")
    if centres is None:
        ax.set_ylim(0, 1)
        ax.margins(x=0)
    if is_dates(times):
        date_axis(ax)
    else:
        ax.set_xlabel("interval")
    if len(shown):
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _centres_in(centres: Any, column: Any) -> np.ndarray:
    if isinstance(centres, dict):
        if column not in centres or np.ndim(centres[column]) != 2:
            raise ValueError(f"column must name a factor of one number, among {list(centres)}")
        return np.asarray(centres[column])
    table = np.reshape(centres, (*np.shape(centres)[:2], -1))
    if column not in range(table.shape[-1]):
        raise ValueError(f"column must be an index below {table.shape[-1]}; got {column!r}")
    return table[..., column]
