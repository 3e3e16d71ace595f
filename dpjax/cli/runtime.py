"""What every command shares while it computes: JAX's settings, array sizes and progress."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from dpjax.cli.arguments import SAMPLE_LIMIT


@contextmanager
def configured_jax() -> Iterator[None]:
    """Compute in float64, and keep compiled programs for the next run."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        jax.config.update("jax_compilation_cache_dir", os.path.join(home, "dpjax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    with jax.enable_x64(True):
        yield


def padded_size(count: float, smallest: int) -> int:
    """`smallest`, grown eightfold until it holds `count`, so that files share compiled programs."""
    size = smallest
    while size < count:
        size *= 8
    return min(size, SAMPLE_LIMIT)


def padded(values: np.ndarray, smallest: int) -> np.ndarray:
    """`values` [N] followed by zeros, up to their `padded_size`."""
    buffer = np.zeros(padded_size(len(values), smallest))
    buffer[: len(values)] = values
    return buffer


def progress(unit: str, total: int | None = None) -> Any:
    """A bar on standard error that shows only on a terminal, and only once the work proves long."""
    return tqdm(total=total, unit=f" {unit}", delay=2, disable=None, leave=False)
