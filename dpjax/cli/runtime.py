"""What every command shares while it computes: JAX's settings and array sizes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import jax
import numpy as np

from dpjax.cli.arguments.common import SAMPLE_LIMIT
from dpjax.core.caching import use_compilation_cache
from dpjax.studies.devices import use_all_cores


@contextmanager
def configured_jax() -> Iterator[None]:
    """Compute in float64 on every core, and keep compiled programs for the next run."""
    # Called from a program in which JAX has already started, the devices stay as they are.
    with suppress(RuntimeError):
        use_all_cores()
    if jax.config.values["jax_compilation_cache_dir"] is None:
        use_compilation_cache()
    with jax.enable_x64(True):
        yield


def padded_size(count: float, smallest: int) -> int:
    """`smallest`, grown eightfold until it holds `count`, so that files share compiled programs."""
    size = smallest
    while size < count:
        size *= 8
    return min(size, SAMPLE_LIMIT)


def padded(values: np.ndarray, smallest: int) -> np.ndarray:
    """`values` [N, ...] followed by zeros, up to their `padded_size`."""
    buffer = np.zeros((padded_size(len(values), smallest), *values.shape[1:]))
    buffer[: len(values)] = values
    return buffer
