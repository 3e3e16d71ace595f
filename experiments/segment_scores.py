"""Rand indices against people's segmentations, beside Felzenszwalb and Huttenlocher's method.

Usage: segment_scores.py BSDS500/data/images/val [STEP], which takes every STEPth image.
"""

import sys

import numpy as np
from _bsds import overlaps, photographs
from _shared import set_up
from skimage import segmentation

import dpjax as dp

SCALES = 200, 300, 400, 500, 600, 800, 1000


def labellings(image):
    parts = dp.images.superpixels(image)
    problem = dp.images.segmentation(parts)
    start = dp.inference.ExpectationPropagation(num_rounds=0)
    for name, method in ("default", None), ("its start", start), ("variational", "variational"):
        layers = dp.infer(0, *problem, method=method).partition()
        yield name, parts.pixels(parts.pieces(layers))
        if name == "default":
            yield "default, whole layers", parts.pixels(layers)
    for scale in SCALES:
        yield f"Felzenszwalb, scale {scale}", segmentation.felzenszwalb(image, scale, 0.8, 500)


def indices(labels, truth):
    """The Rand index and its adjusted form (Hubert and Arabie 1985), from counts of pairs."""
    cells = overlaps(labels, truth).astype(float)
    both, one, other, pairs = (
        np.sum(each * (each - 1)) for each in (cells, cells.sum(1), cells.sum(0), cells.sum())
    )
    chance = one * other / pairs
    return 1 - (one + other - 2 * both) / pairs, (both - chance) / ((one + other) / 2 - chance)


def main(folder, step="1"):
    set_up(float64=False)
    scores = {}
    for name, image, people in photographs(folder, int(step)):
        for method, labels in labellings(image):
            found = np.mean([indices(labels, each) for each in people], 0)
            scores.setdefault(method, []).append(found)
        print(name, scores["default"][-1].round(3), flush=True)
    for method, each in scores.items():
        errors = np.std(np.subtract(each, scores["default"]), 0, ddof=1) / np.sqrt(len(each))
        print(
            "{}: Rand index {:.3f}, adjusted {:.3f};".format(method, *np.mean(each, 0)),
            "standard errors of the gap to the default {:.3f}, {:.3f};".format(*errors),
            f"{np.sum(np.array(each)[:, 1] < 0.05)} images below 0.05",
        )


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else print(__doc__)
