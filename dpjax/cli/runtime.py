"""What every command shares while it computes: JAX's settings, warnings and array sizes."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import jax
import numpy as np

import dpjax
from dpjax.cli.arguments.common import SAMPLE_LIMIT
from dpjax.studies.devices import use_all_cores


@contextmanager
def configured_jax() -> Iterator[None]:
    """Compute in float64 on every core, and keep compiled programs for the next run."""
    # Called from a program in which JAX has already started, the devices stay as they are.
    with suppress(RuntimeError):
        use_all_cores()
    if jax.config.values["jax_compilation_cache_dir"] is None:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        jax.config.update("jax_compilation_cache_dir", os.path.join(home, "dpjax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    with jax.enable_x64(True):
        yield


@contextmanager
def convergence_notes(remedy: str) -> Iterator[list[str]]:
    """A list that, once the block ends, holds its convergence warnings with this `remedy`."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", dpjax.ConvergenceWarning)
        yield notes
    for each in caught:
        if issubclass(each.category, dpjax.ConvergenceWarning):
            # The library writes "cause; remedy", and its remedy is for Python.
            notes.append(f"{str(each.message).partition('; ')[0]}; {remedy}")
        else:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)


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
