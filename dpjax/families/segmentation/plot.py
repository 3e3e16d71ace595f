"""Pictures of a segmented image."""

from typing import TYPE_CHECKING, Any

import numpy as np

from dpjax.core.promotion import promoting
from dpjax.families.segmentation.fit import SegmentationFit
from dpjax.plot.canvas import PALETTE, styled_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def segments(
    fit: SegmentationFit, image: Any, scene: int | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """The image with its layers' boundaries, each tinted by its category's colour.

    Args:
        image: the `images.Superpixels` of that one of the fit's scenes.
        scene: its index, if there are several.
        ax: to draw on, and return; by default a new figure's.
    """
    from matplotlib.collections import LineCollection
    from matplotlib.colors import to_rgba_array

    labels = _by_pixel(fit.partition(scene), image)
    tints = to_rgba_array(PALETTE)[
        np.asarray(fit.categories)[scene or 0][labels] % len(PALETTE), :3
    ]
    ax = _frame(ax)
    ax.imshow(0.7 * image.colours + 0.3 * tints)
    lines = []
    for axis, along in (0, [1, 0]), (1, [0, 1]):
        ends = np.argwhere(np.diff(labels, axis=axis))[:, ::-1] + 0.5
        lines.append(np.stack([ends - along, ends], 1))
    ax.add_collection(LineCollection(list(np.concatenate(lines)), colors="yellow", linewidths=0.8))
    return ax


@promoting
def uncertainty(
    fit: SegmentationFit, image: Any, scene: int | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Each superpixel's probability of belonging to another layer; arguments as for `segments`."""
    doubts, ax = _by_pixel(fit.uncertainty(scene), image), _frame(ax)
    ax.figure.colorbar(
        ax.imshow(doubts, "magma_r", vmin=0, vmax=0.5), ax=ax, shrink=0.7, extend="max"
    )
    ax.set_title("probability of another layer", loc="left")
    return ax


def _by_pixel(values: Any, image: Any) -> np.ndarray:
    if np.shape(values) != (len(getattr(image, "counts", ())),):
        raise ValueError("image must be the dpjax.images.superpixels of this scene of one fit")
    return np.asarray(values)[image.regions]


def _frame(ax: "Axes | None") -> "Axes":
    ax = styled_axes(ax)
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set(visible=True, color="0.8")
    return ax
