"""The picture of clusters that are born and die."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from dpjax.core.promotion import promoting
from dpjax.core.pytree import require_size
from dpjax.plot.canvas import GREY, PALETTE, styled_axes
from dpjax.plot.scales import label_times
from dpjax.posterior.diagnostics import require_one_known
from dpjax.posterior.fit import ClusterFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_COLUMNS = 240


@promoting
def lives(
    fit: ClusterFit,
    *,
    partition: ArrayLike | None = None,
    num_clusters: int = 20,
    ax: "Axes | None" = None,
) -> "Axes":
    """A lane for each cluster, from its first row to its last, as thick as its share of the rows.

    It takes any fit whose x is each row's time. The lanes are in the order of birth.

    Args:
        partition: a label for each row; by default `fit.partition()`.
        num_clusters: how many of the largest clusters get a lane. The others share the last.
        ax: to draw on, and return; by default a new figure's.
    """
    times, labels = _rows(fit, partition)
    names, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    edges, columns = _columns(times)
    largest = np.argsort(-sizes, kind="stable")[: require_size("num_clusters", num_clusters)]
    shown = sorted(largest, key=lambda cluster: times[labels == cluster].min())
    lanes = [(str(names[cluster]), labels == cluster) for cluster in shown]
    if hidden := len(names) - len(shown):
        lanes.append((f"{hidden:,} other{'s' * (hidden > 1)}", ~np.isin(labels, shown)))

    ax = styled_axes(ax)
    totals = np.maximum(np.bincount(columns, minlength=len(edges) - 1), 1)
    for lane, (_, members) in enumerate(lanes):
        colour = PALETTE[lane % len(PALETTE)] if lane < len(shown) else GREY
        half = 0.45 * np.bincount(columns[members], minlength=len(totals)) / totals
        ax.stairs(lane + half, edges, baseline=lane - half, fill=True, color=colour, linewidth=0)
        if lane < len(shown):
            ax.hlines(lane, times[members].min(), times[members].max(), colour, linewidth=0.8)
    ax.set_yticks(range(len(lanes)), [name for name, _ in lanes], fontsize="small")
    ax.set(xlim=edges[[0, -1]], ylim=(len(lanes) - 0.4, -0.6), xlabel="time", ylabel="cluster")
    ax.grid(False, axis="y")
    label_times(ax, fit)
    return ax


def _rows(fit: ClusterFit, partition: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    """The real rows' times in the user's units, and their labels."""
    require_one_known(fit)
    x, units, present = fit.rows.x, fit.model.covariate_units, np.asarray(fit.rows.mask)
    if getattr(x, "size", None) != len(present):
        raise ValueError("lives draws a fit whose x is one time for each row")
    labels = np.asarray(fit.partition() if partition is None else partition)
    if labels.shape != present.shape or labels.dtype.kind not in "iu":
        raise ValueError(f"partition must hold an integer label for each of {len(present)} rows")
    times = np.asarray(x, float) if units is None else units.outward(x)
    return times.ravel()[present], labels[present]


def _columns(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The edges of a column around each time, and each row's. Many times share columns."""
    distinct = np.unique(times)
    starts = distinct[:: -(-len(distinct) // _MOST_COLUMNS)]
    columns = np.searchsorted(starts, times, "right") - 1
    ends = np.append(distinct[np.searchsorted(distinct, starts[1:]) - 1], distinct[-1])
    margin = np.quantile(np.diff(distinct), 0.5, method="lower") / 2 if len(distinct) > 1 else 0.5
    # Between two columns lies another, which is empty and has width only where the data pause.
    middles = (ends[:-1] + starts[1:]) / 2
    pauses = starts[1:] - ends[:-1] > 4 * margin
    lefts = np.append(starts[0] - margin, np.where(pauses, starts[1:] - margin, middles))
    rights = np.append(np.where(pauses, ends[:-1] + margin, middles), ends[-1] + margin)
    return np.column_stack([lefts, rights]).ravel(), 2 * columns
