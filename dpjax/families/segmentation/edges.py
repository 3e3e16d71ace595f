"""How likely people are to draw a boundary between neighbouring superpixels."""

from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage, sparse, special

from dpjax.families.segmentation.scene import Scene

COEFFICIENTS = np.concatenate(
    [
        [-4.49],
        [3.32, 1.13, 0.72, 0.53],
        [-0.49, 2.38, -0.58, -0.45],
        [-8.22, -2.54, 0.84, 1.14],
        [1.1, 1.12],
    ]
)
"""A logistic regression on `Borders.contrasts`, learned by `experiments/segment_training.py`."""

_SURE, _STEEPNESS = 0.19, 8


class Borders(NamedTuple):
    """The E pairs of superpixels that touch.

    Attributes:
        pairs, lengths: shapes [E, 2] and [E]; a length counts pairs of neighbouring pixels.
        contrasts: shape [E, 15]. After a constant come the contrasts in colour, texture, lightness
            gradient and chroma gradient; the means of those four nearby, and over the image; and
            the contrasts in colour and texture between the neighbourhoods on either side.
    """

    pairs: np.ndarray
    lengths: np.ndarray
    contrasts: np.ndarray


def outlined(positions: np.ndarray, found: Borders) -> Scene:
    """Regions that are independent once their border's mean chance of a boundary reaches `_SURE`.

    That is far below a half because each person draws only some of the boundaries that others do.
    """
    chances = special.expit(found.contrasts @ COEFFICIENTS)
    by_pixel = np.repeat(np.arange(len(chances)), found.lengths)
    scene = Scene(positions, found.pairs[by_pixel], chances[by_pixel])
    return scene.replace(gaps=np.minimum(scene.gaps / _SURE, 1) ** _STEEPNESS)


def borders(regions: np.ndarray, lab: np.ndarray, *histograms: np.ndarray) -> Borders:
    """From each pixel's superpixel and Lab colour, and the colours' and textures' histograms."""
    count, numbers = regions.max() + 1, np.arange(regions.size).reshape(regions.shape)
    ends = np.hstack([np.reshape([each[:-1], each[1:]], (2, -1)) for each in (numbers, numbers.T)])
    ends = ends[:, np.not_equal(*regions.ravel()[ends])]
    codes = np.sort(regions.ravel()[ends].T, 1) @ [count, 1]
    distinct, which, lengths = np.unique(codes, return_inverse=True, return_counts=True)
    first, second = np.divmod(distinct, count)

    def along(slopes: np.ndarray) -> np.ndarray:
        return np.bincount(which, slopes.ravel()[ends].mean(0)) / lengths

    used = [each[:, each.any(0)] for each in histograms]
    chroma = np.hypot(*(ndimage.gaussian_gradient_magnitude(lab[..., c], 4.0) for c in (1, 2)))
    local = np.column_stack(
        [
            *(_hellinger(each[first], each[second]) for each in used),
            np.log(1 + along(ndimage.gaussian_gradient_magnitude(lab[..., 0], 1.0))),
            np.log(0.5 + 4 * along(chroma)),
        ]
    )

    points = sparse.eye_array(count, format="csr")
    touching = points[first] + points[second]
    near = (touching.T @ touching).sign()
    # A side is a superpixel and those of its neighbours that do not touch the other.
    shared = near[first] * near[second]
    sides = [near[each] - shared + points[each] for each in (first, second)]
    around = touching.T @ (lengths[:, None] * local) / np.maximum(touching.T @ lengths, 1)[:, None]
    nearby: Any = sum(side @ around / side.sum(1)[:, None] for side in sides) / 2
    overall = np.broadcast_to(lengths @ local / max(lengths.sum(), 1), local.shape)
    wide = [_hellinger(sides[0] @ each, sides[1] @ each) for each in used]
    contrasts = np.column_stack([np.ones(len(local)), local, nearby, overall, *wide])
    return Borders(np.column_stack([first, second]), lengths, contrasts)


def _hellinger(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    overlap = np.sqrt(one * other).sum(1) / np.sqrt(one.sum(1) * other.sum(1))
    return np.sqrt(np.maximum(1 - overlap, 0))
