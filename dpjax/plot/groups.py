"""The picture of clusters that groups share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from dpjax.core.promotion import promoting
from dpjax.plot.canvas import GREY, PALETTE, styled_axes
from dpjax.plot.mixtures import _labels
from dpjax.plot.ridges import group_names
from dpjax.plot.scales import fitted_values
from dpjax.posterior.fit import Fit
from dpjax.weights.hierarchical.base import Hierarchical

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED, _MOST_DRAWS, _BANDS, _DOMINANT = 40, 200, 5, 0.8


@promoting
def clusters_by_group(
    fit: Fit,
    names: Sequence[Any] | None = None,
    *,
    partition: ArrayLike | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """A bar for each group: its rows' shares in the clusters of `partition`.

    Up to 40 groups are named, with their numbers of rows; more are sorted so that like ones lie
    together. Clusters beyond the first eight are grey. If the fit's own partition is nearly one
    cluster, the bars for scalar data pool all the draws' clusters into five bands by their means.

    Args:
        names: one for each of the model's groups, in ascending order; by default those in x.
        partition: by default `fit.partition()`.
        ax: to draw on, and return; by default a new figure's.
    """
    weights = fit.model.weights
    if not isinstance(weights, Hierarchical):
        raise ValueError("clusters_by_group draws a hierarchical fit; for others, see conditional")
    names = group_names(fit, names, weights.num_groups, weights.column)
    values, present = fitted_values(fit)
    groups = np.asarray(fit.rows.x).reshape(len(present), -1)[present, weights.column or 0]
    if not np.isin(groups, np.arange(len(names))).all():
        raise ValueError("some of the fit's rows are in none of the model's groups")
    labels = np.minimum(_labels(fit, partition)[present], len(PALETTE))
    values = values[present]
    if partition is None and values.ndim == 1 and np.mean(labels == 0) > _DOMINANT:
        labels, values = _bands(
            np.asarray(fit.labels).reshape(-1, len(present))[:, present], values
        )
    counts = np.zeros((len(names), len(PALETTE) + 1))
    np.add.at(counts, (groups.astype(int), labels), len(groups) / labels.size)
    sizes, named = counts.sum(1).round().astype(int), len(names) <= _MOST_NAMED
    shares = counts / np.maximum(sizes, 1)[:, None]
    if not named:
        shares = shares[np.lexsort((-shares.max(1), shares.argmax(1), sizes == 0))]

    ax = styled_axes(ax)
    places, ends = np.arange(len(names)), shares.cumsum(1)
    for label in np.unique(labels):
        style: dict[str, Any] = {"color": (*PALETTE, GREY)[label], "linewidth": 0}
        style["label"] = _describe(label, values[labels == label], is_band=labels.ndim > 1)
        starts = ends[:, label] - shares[:, label]
        if named:
            ax.barh(places, shares[:, label], left=starts, **style)
        else:
            edges = np.append(places, len(names)) - 0.5
            style |= {"baseline": starts, "fill": True, "antialiased": False}
            ax.stairs(ends[:, label], edges, orientation="horizontal", **style)
    if named:
        ticks = [f"{name} ({size:,})" for name, size in zip(names, sizes, strict=True)]
        ax.set_yticks(places, ticks, parse_math=False, fontsize=min(10, 280 / len(names)))
        ax.set_ylabel("group (rows)")
    else:
        ax.set(yticks=[], ylabel=f"{len(names):,} groups, by their main cluster")
    ax.set(xlim=(0, 1), ylim=(len(names) - 0.5, -0.5), xlabel="share of the group's rows")
    ax.grid(False)
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _bands(draws: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In some of the draws of the labels, each row's band and its cluster's mean."""
    draws = draws[:: -(-draws.size // min(_MOST_DRAWS * len(values), 2**22))]
    means = np.stack([np.bincount(own, values)[own] / np.bincount(own)[own] for own in draws])
    low, high = np.quantile(means, [0.02, 0.98])
    edges = np.linspace(low, high, _BANDS + 1)[1:-1]
    return np.searchsorted(edges, means), means


def _describe(label: int, values: np.ndarray, *, is_band: bool) -> str:
    if is_band:
        return f"clusters near {np.median(values):.4g}"
    if label == len(PALETTE):
        return "other clusters"
    return f"cluster {label}" + (f", near {np.median(values):.4g}" if values.ndim == 1 else "")
