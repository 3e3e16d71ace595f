"""An image's superpixels: their histograms of colour and texture, and the edges between them."""

import dataclasses
import itertools
import math
from typing import Any

import numpy as np
from skimage import color, feature, measure, segmentation, transform, util

from dpjax.core.pytree import require_size
from dpjax.families.segmentation.edges import borders, outlined
from dpjax.families.segmentation.scene import Scene

WORKING_PIXELS, MOST_PIXELS = 160_000, 2**26

_LIGHTNESS = np.linspace(0, 100, 7)
_CHROMA = np.array([-70.0, -40, -20, -8, 0, 8, 20, 40, 70])
_CONTRAST = np.array([0.0, 0.5, 1.2, 2.5, 5, 10])
_ELONGATION = np.array([-0.8, 0.0, 0.8])
_COUNTS = 10**6
"""For a whole image, two thirds of them for colour."""


@dataclasses.dataclass(frozen=True)
class Superpixels:
    """An image as N points.

    Attributes:
        counts: y for the model: histograms [N, bins], in proportion to the superpixels' areas.
        scene: x for the model. Positions are in units of the square root of the image's area.
        colours: the image as it was fitted, RGB from 0 to 1, of at most about 160,000 pixels.
        regions: the superpixel of each of those pixels.
        shape: the original height and width.
    """

    counts: np.ndarray
    scene: Scene
    colours: np.ndarray
    regions: np.ndarray
    shape: tuple[int, int]

    def pieces(self, labels: Any) -> np.ndarray:
        """For each superpixel, its connected piece of a layer in `labels`; 0 is the largest."""
        found = measure.label(self._checked(labels)[self.regions], background=-1, connectivity=1)
        pieces = np.zeros(len(self.counts), int)
        pieces[self.regions] = found
        _, pieces = np.unique(pieces, return_inverse=True)
        return np.argsort(np.argsort(-np.bincount(pieces[self.regions].ravel()), kind="stable"))[
            pieces
        ]

    def pixels(self, values: Any) -> np.ndarray:
        """One value a superpixel, such as `fit.partition()`, as one a pixel of the original."""
        rows, columns = (
            (2 * np.arange(old) + 1) * new // (2 * old)
            for old, new in zip(self.shape, self.regions.shape, strict=True)
        )
        return self._checked(values)[self.regions][np.ix_(rows, columns)]

    def _checked(self, values: Any) -> np.ndarray:
        if np.shape(values)[:1] != (len(self.counts),):
            raise ValueError(f"there must be an entry for each of {len(self.counts)} superpixels")
        return np.asarray(values)


def superpixels(image: Any, num_superpixels: int = 1000) -> Superpixels:
    """About so many SLIC superpixels (Achanta et al. 2012) of an image, scaled down if it is large.

    Args:
        image: [height, width], or with 1 to 4 channels: grey or RGB, then any alpha, which is laid
            over white. Unsigned integers span their type's range, and floats 0 to 1.
        num_superpixels: how many to aim for.
    """
    count = require_size("num_superpixels", num_superpixels, 1, 2**15)
    colours = _working_colours(image := np.asarray(image))
    lab = color.rgb2lab(colours)
    regions = _regions(lab, count)
    areas = np.bincount(regions.ravel())
    centres = np.column_stack(
        [np.bincount(regions.ravel(), axis.ravel()) for axis in np.indices(regions.shape)]
    )
    by_colour, by_texture = histograms(regions, lab)
    positions = centres / areas[:, None] / math.sqrt(regions.size)
    scene = outlined(positions, borders(regions, lab, by_colour, by_texture))
    counts = np.rint(np.hstack([2 * by_colour, by_texture]) * (_COUNTS / 3 / regions.size))
    return Superpixels(counts, scene, colours, regions, (image.shape[0], image.shape[1]))


def histograms(regions: np.ndarray, lab: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each superpixel's, of colour and of texture; shapes [N, bins]."""
    return (
        _binned(regions, np.moveaxis(lab, -1, 0), [_LIGHTNESS, _CHROMA, _CHROMA]),
        _binned(regions, _texture(lab[..., 0]), [_CONTRAST, _ELONGATION, _ELONGATION]),
    )


def _working_colours(image: np.ndarray) -> np.ndarray:
    if image.ndim not in (2, 3) or not image.size or image.shape[2:] > (4,):
        raise ValueError(
            "an image must have the shape [height, width], or [height, width, 1 to 4 channels]; "
            f"got {list(image.shape)}"
        )
    if (size := image.shape[0] * image.shape[1]) > MOST_PIXELS:
        raise ValueError(f"an image may have at most {MOST_PIXELS:,} pixels; scale it down")
    image = image.astype(image.dtype.newbyteorder("="), copy=False)
    in_range = image.dtype.kind == "f" and image.min() >= 0 and image.max() <= 1
    if not in_range and image.dtype not in (np.bool_, np.uint8, np.uint16):
        raise ValueError("an image must be uint8, uint16, or floats from 0 to 1 with no NaN")
    shrink = min(math.sqrt(WORKING_PIXELS / size), 1)
    shape = [min(max(round(side * shrink), 1), WORKING_PIXELS) for side in image.shape[:2]]
    # A channel at a time, since a large image in floats would take gigabytes.
    alpha = util.img_as_float32(image[..., -1]) if image.shape[2:] in ((2,), (4,)) else None
    planes = []
    for index in range(3 if image.shape[2:] >= (3,) else 1):
        plane = util.img_as_float32(np.atleast_3d(image)[..., index])
        plane = plane if alpha is None else 1 + alpha * (plane - 1)
        planes.append(transform.resize_local_mean(plane, shape) if shrink < 1 else plane)
    return np.dstack(planes * (3 // len(planes))).clip(0, 1).astype(float)


def _regions(lab: np.ndarray, count: int) -> np.ndarray:
    if lab[..., 0].size <= count:
        return np.arange(lab[..., 0].size).reshape(lab.shape[:2])
    # SLIC divides the values by their range, which the compactness has to follow.
    compactness = 15 / max(np.ptp(lab), 1e-6)
    found = segmentation.slic(
        lab, count, compactness, sigma=0.8, convert2lab=False, start_label=0, min_size_factor=0.25
    )
    return np.unique(found, return_inverse=True)[1].reshape(found.shape)


def _texture(lightness: np.ndarray) -> list[np.ndarray]:
    """The local contrast, and two coordinates of how far and which way the gradients line up."""
    padded = np.pad(lightness, 1, mode="edge")
    down, mixed, across = (
        each[1:-1, 1:-1] / 64
        for each in feature.structure_tensor(padded, 1.5, mode="nearest", order="rc")
    )
    energy = down + across
    return [np.sqrt(energy), (down - across) / (energy + 0.25), 2 * mixed / (energy + 0.25)]


def _binned(regions: np.ndarray, planes: Any, grids: list[np.ndarray]) -> np.ndarray:
    """A pixel is shared among the corners of its cell, so shading changes them gradually."""
    places = [
        np.interp(plane.ravel(), grid, np.arange(len(grid)))
        for plane, grid in zip(planes, grids, strict=True)
    ]
    shape = regions.max() + 1, *map(len, grids)
    totals = np.zeros(math.prod(shape))
    lows = np.minimum(np.floor(places), np.array(shape[1:])[:, None] - 2).astype(int)
    for corner in itertools.product((0, 1), repeat=len(grids)):
        cells = lows + np.array(corner)[:, None]
        shares = np.prod(1 - np.abs(cells - places), axis=0)
        totals += np.bincount(
            np.ravel_multi_index((regions.ravel(), *cells), shape), shares, math.prod(shape)
        )
    return np.reshape(totals, (shape[0], -1))
