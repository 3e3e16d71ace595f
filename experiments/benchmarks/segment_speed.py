"""`dpjax segment` on a photograph of 481 x 321, and a fit's cost as the superpixels multiply."""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from _timing import alternate, ratio, seconds
from skimage import data, io

import dpjax as dp

image = data.coffee()[40:361, 60:541]
with tempfile.TemporaryDirectory() as folder:
    io.imsave(file := Path(folder, "coffee.png"), image)
    command = [sys.executable, "-m", "dpjax", "segment", file, "--labels", file.with_suffix(".npy")]
    run = functools.partial(
        subprocess.check_output, command, env=os.environ | {"XDG_CACHE_HOME": folder}
    )
    print(f"The command: {seconds(run):.1f} s with a cold cache, {seconds(run):.1f} s again")

problems = {}
for count in 1000, 10_000:
    parts = dp.images.superpixels(image, count)
    problems[len(parts.counts)] = dp.images.segmentation(parts)
for method in "variational", "expectation_propagation":
    runs = {
        count: functools.partial(dp.infer, jax.random.key(0), *problem, method=method)
        for count, problem in problems.items()
    }
    (few, small), (many, large) = alternate(runs, 1).items()
    print(
        f"{method}: {np.median(small['times']):.1f} s for {few:,} superpixels, "
        f"{ratio(large, small):.1f} times that for {many:,}"
    )
