"""Random intercepts under NIMBLE, through Rscript; conda-forge has it as r-nimble."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np


def has_nimble():
    command = ["Rscript", "-e", "library(nimble)"]
    return shutil.which("Rscript") and not subprocess.run(command, capture_output=True).returncode


def run_nimble(y, x, subjects, family, centre, scale, iterations, thin=1):
    """Four chains' slopes, spread, levels and weights; and the seconds to compile and to run."""
    with tempfile.TemporaryDirectory() as name:
        folder, codes = Path(name), np.unique(subjects, return_inverse=True)[1]
        np.savetxt(folder / "rows.txt", np.column_stack([y, codes + 1, x]), "%.9g")
        arguments = (
            Path(__file__).with_suffix(".R"),
            folder,
            family,
            centre,
            scale,
            iterations,
            thin,
        )
        subprocess.run(["Rscript", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
        draws = np.stack([np.loadtxt(folder / f"{chain}.txt") for chain in range(1, 5)])
        seconds = np.loadtxt(folder / "seconds.txt")
    size = x.shape[1]
    levels, sizes = np.split(draws[..., size + 1 :], 2, axis=-1)
    # It integrates the weights out, so they are drawn here, as the others draw theirs.
    shapes = np.where(sizes > 0, sizes, 1 / np.sum(sizes == 0, -1, keepdims=True))
    masses = np.random.default_rng(0).gamma(shapes)
    weights = masses / masses.sum(-1, keepdims=True)
    return draws[..., :size], draws[..., size], levels, weights, *seconds
