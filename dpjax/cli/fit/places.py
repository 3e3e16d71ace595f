"""Clusters over places in a plane, as a map."""

import itertools
from typing import TYPE_CHECKING

import numpy as np

from dpjax.cli.fit.columns import Columns
from dpjax.cli.report import plain
from dpjax.plot.canvas import GREY, PALETTE, styled_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STYLES = tuple(itertools.product("o^", PALETTE))


def draw(labels: np.ndarray, data: Columns, ax: "Axes") -> None:
    """Each row at its place, marked by its cluster. Those beyond the sixteenth are grey."""
    ax, size = styled_axes(ax), float(np.clip(120 / np.sqrt(len(labels)), 2, 7))
    shown = np.minimum(labels, len(_STYLES))
    for label in np.unique(shown):
        marker, colour = (*_STYLES, ("s", GREY))[label]
        name = f"cluster {label}" if label < len(_STYLES) else "others"
        (dots,) = ax.plot(*data.points[shown == label].T, marker, color=colour, label=name)
        dots.set(markersize=size, markeredgewidth=0, alpha=0.8, rasterized=len(labels) > 5000)
    ax.set_xlabel(plain(data.covariates[0]), parse_math=False)
    ax.set_ylabel(plain(data.covariates[1]), parse_math=False)
    ax.set_aspect("equal", adjustable="datalim")
    ax.legend(
        frameon=False,
        fontsize="small",
        markerscale=6 / size,
        loc="upper left",
        bbox_to_anchor=(1, 1),
    )
