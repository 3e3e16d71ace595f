"""The contrasts between superpixels against plain loops, and the search's start from them."""

import numpy as np
import pytest
from skimage import color, data

import dpjax as dp
from dpjax import components, weights
from dpjax.families.segmentation.edges import borders
from dpjax.families.segmentation.superpixels import histograms


def hellinger(one, other):
    return np.linalg.norm(np.sqrt(one / one.sum()) - np.sqrt(other / other.sum())) / 2**0.5


def test_contrasts_match_plain_loops():
    parts = dp.images.superpixels(data.coffee()[::10, ::10], 30)
    regions, lab, lengths = parts.regions, color.rgb2lab(parts.colours), {}
    for row, column in np.ndindex(regions.shape):
        for other in *regions[row + 1 : row + 2, column], *regions[row, column + 1 : column + 2]:
            if len(pair := tuple(sorted({regions[row, column], other}))) == 2:
                lengths[pair] = lengths.get(pair, 0) + 1
    both = histograms(regions, lab)
    found = borders(regions, lab, *both)
    assert dict(zip(map(tuple, found.pairs), found.lengths, strict=True)) == lengths

    touches = [(found.pairs == point).any(1) for point in range(regions.max() + 1)]
    local = found.contrasts[:, 1:5]
    around = np.array([np.average(local[own], 0, found.lengths[own]) for own in touches])
    for pair, row in zip(found.pairs, found.contrasts, strict=True):
        near = [set(found.pairs[touches[point]].ravel()) for point in pair]
        sides = [[pair[k], *near[k] - near[1 - k]] for k in (0, 1)]
        expected = [
            *(hellinger(*each[pair]) for each in both),
            *np.mean([around[side].mean(0) for side in sides], 0),
            *np.average(local, 0, found.lengths),
            *(hellinger(*(each[side].sum(0) for side in sides)) for each in both),
        ]
        np.testing.assert_allclose([*row[1:3], *row[5:]], expected, atol=1e-7)


@pytest.mark.parametrize("capacity", [2, 16])
def test_the_search_starts_from_the_largest_regions(capacity):
    strengths = np.full(199, 0.01)
    strengths[[49, 50, 129]] = 0.9, 0.6, 0.7
    scene = dp.Scene(np.arange(200) / 200, np.arange(199)[:, None] + [0, 1], strengths)
    model = dp.Segmentation(weights.Dirichlet(1.0), components.Normal(), 10.0, rank=8)
    start = dp.inference.LayerVariational(capacity)
    method = dp.inference.ExpectationPropagation(start, num_rounds=0)
    labels = dp.infer(0, model, np.zeros(200), scene, method=method).partition()
    # Point 50 is a region too small to stand alone, and is less cut off from those after it.
    assert labels[50:].tolist() == [0] * 80 + [1] * 70
    assert set(labels[:50].tolist()) <= ({2} if capacity > 2 else {0, 1})


def test_a_faint_grey_photograph_is_not_one_segment():
    parts = dp.images.superpixels(0.4 + data.camera()[::2, ::2] / 255 / 4)
    labels = parts.pixels(dp.infer(0, *dp.images.segmentation(parts)).partition())
    coat, sky, grass = labels[130, 40], labels[20, 220], labels[230, 200]
    assert coat not in (sky, grass)
