"""BSDS500: photographs that people segmented for Arbelaez, Maire, Fowlkes and Malik (2011).

A folder is one of its `data/images/train` and `data/images/val`, with `data/groundTruth` in
its usual place.
"""

from pathlib import Path

import numpy as np
from scipy.io import loadmat
from skimage import io


def photographs(folder, step=1):
    """Every `step`th name, in numerical order, with its image and each person's labels."""
    folder = Path(folder).resolve()
    for file in sorted(folder.glob("*.jpg"), key=lambda file: int(file.stem))[::step]:
        drawn = loadmat(folder.parents[1] / "groundTruth" / folder.name / f"{file.stem}.mat")
        people = [each["Segmentation"][0, 0] for each in drawn["groundTruth"][0]]
        yield file.stem, io.imread(file), np.array(people, int)


def overlaps(labels, truth):
    """The pixels in each segment of `labels` and of `truth`."""
    width = truth.max() + 1
    cells = np.bincount((labels * width + truth).ravel(), minlength=(labels.max() + 1) * width)
    return cells.reshape(-1, width)
