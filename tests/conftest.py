"""Shared set-up: the compilation cache, and a fixture that runs a test in both precisions."""

import gc
import os
from pathlib import Path

import jax
import numpy as np
import pytest

from dpjax.core.compiling import HASTY, make_room

CACHE = Path(__file__).parent.parent / ".cache"

jax.config.update("jax_compilation_cache_dir", str(CACHE / "jax"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
# Command-line tests must not write to the user's own cache. Each worker has a folder, since two
# that import ArviZ at once race to write the same file.
os.environ["XDG_CACHE_HOME"] = str(CACHE / os.environ.get("PYTEST_XDIST_WORKER", "main"))
# Compiling is most of the suite's time, and these options save over half of it.
os.environ.setdefault("XLA_FLAGS", " ".join(f"--{k}={str(v).lower()}" for k, v in HASTY.items()))
# Tracing makes millions of short-lived objects, and each full collection walks all of JAX's caches.
gc.set_threshold(200_000)


def pytest_runtest_teardown(item, nextitem):
    # The check is too slow to follow each of the quick tests.
    if item.get_closest_marker("long") or (nextitem and nextitem.path != item.path):
        make_room()


@pytest.fixture(params=["float32", pytest.param("float64", marks=pytest.mark.long)])
def precision(request):
    """The name of the working precision."""
    with jax.enable_x64(request.param == "float64"):
        yield request.param


@pytest.fixture(
    params=[False, pytest.param(True, marks=pytest.mark.long)], ids=["sound", "planted"]
)
def planting(request):
    """Whether a sampler's test goes on to plant a bug, which costs as much again."""
    return request.param


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def write(tmp_path):
    """Save text as it is, or numbers one to a line."""

    def write(content, name="data.csv"):
        if not isinstance(content, str):
            content = "".join(f"{value!r}\n" for value in np.asarray(content, float).tolist())
        (tmp_path / name).write_bytes(content.encode())
        return tmp_path / name

    return write
