"""Learn the chance of a boundary between two superpixels, from every fourth training image.

Usage: segment_training.py BSDS500/data/images/train. It prints the coefficients that stand in
`dpjax/families/segmentation/edges.py`.
"""

import sys

import numpy as np
from _bsds import overlaps, photographs
from skimage import color
from sklearn.linear_model import LogisticRegression

import dpjax as dp
from dpjax.families.segmentation.edges import borders
from dpjax.families.segmentation.superpixels import histograms


def examples(image, people):
    """Each border's contrasts, its length, and the share of people who put a boundary there."""
    parts = dp.images.superpixels(image)
    lab = color.rgb2lab(parts.colours)
    found = borders(parts.regions, lab, *histograms(parts.regions, lab))
    segments = np.array([overlaps(parts.regions, each).argmax(1) for each in people])
    return found.contrasts, found.lengths, np.not_equal(*segments.T[found.pairs.T]).mean(1)


def main(folder):
    found = [examples(image, people) for _, image, people in photographs(folder, step=4)]
    contrasts, lengths, shares = map(np.concatenate, zip(*found, strict=True))
    weights = np.outer([1, 1], lengths / lengths.mean()) * [1 - shares, shares]
    regression = LogisticRegression(fit_intercept=False, solver="newton-cholesky")
    regression.fit(np.tile(contrasts, (2, 1)), np.repeat([0, 1], len(shares)), weights.ravel())
    print(regression.coef_[0].round(2).tolist())


if __name__ == "__main__":
    main(sys.argv[1]) if sys.argv[1:] else print(__doc__)
