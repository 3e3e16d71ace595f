"""Rand indices against people's segmentations, beside Felzenszwalb and Huttenlocher's method.

Usage: segment_scores.py FOLDER. It holds NAME.png, and NAME_human.npz with `segmentations`
[people, height, width], as can be made from BSDS500 (Arbelaez, Maire, Fowlkes and Malik 2011).
"""

import sys
from pathlib import Path

import jax
import numpy as np
from _shared import set_up
from skimage import io, segmentation
from sklearn import metrics

import dpjax as dp


def labellings(image):
    parts = dp.images.superpixels(image)
    model, y, x = dp.images.segmentation(parts)
    for name, method in ("default", None), ("variational", "variational"):
        layers = dp.infer(jax.random.key(0), model, y, x, method=method).partition()
        yield name, parts.pixels(parts.pieces(layers))
        if name == "default":
            yield "default, whole layers", parts.pixels(layers)
    for scale in 500, 1000:
        yield f"Felzenszwalb, scale {scale}", segmentation.felzenszwalb(image, scale, 0.8, 500)


def indices(truth, labels):
    pair = truth.ravel(), labels.ravel()
    return metrics.rand_score(*pair), metrics.adjusted_rand_score(*pair)


def main(folder):
    set_up(float64=False)
    scores = {}
    for file in sorted(Path(folder).glob("*.png")):
        people = np.load(file.with_name(f"{file.stem}_human.npz"))["segmentations"]
        for name, labels in labellings(io.imread(file)):
            scores.setdefault(name, []).append(
                np.mean([indices(each, labels) for each in people], 0)
            )
        print(file.stem, scores["default"][-1].round(3), flush=True)
    for name, each in scores.items():
        print("{}: Rand index {:.3f}, adjusted {:.3f}".format(name, *np.mean(each, 0)))


if __name__ == "__main__":
    main(sys.argv[1]) if sys.argv[1:] else print(__doc__)
