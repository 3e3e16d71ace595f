"""Shorter waits for compilation, which is most of a small job's time; and room for its results."""

import functools
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import jaxlib

from dpjax.core.backend import on_cpu
from dpjax.core.threads import Pool

# These halve the time to compile on a CPU, and most programs run no slower. XLA refuses options
# that it no longer knows, so they are kept to the release on which they were measured.
_OLDER_EMITTERS = (
    {"xla_cpu_use_fusion_emitters": False} if jaxlib.__version__[:5] == "0.10." else {}
)
HASTY = _OLDER_EMITTERS | {"xla_backend_optimization_level": 1}

_MAPPINGS, _MOST_MAPPINGS = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")


def make_room() -> None:
    """Drop JAX's compiled programs once the process has 60% of the memory mappings it is allowed.

    A fit of a new shape keeps about 450. Linux usually allows 65,530; at that, XLA crashes.
    """
    if not _MOST_MAPPINGS.exists():
        return
    if _MAPPINGS.read_bytes().count(b"\n") > 0.6 * int(_MOST_MAPPINGS.read_text()):
        jax.clear_caches()
        gc.collect()


@contextmanager
def without_collection() -> Iterator[None]:
    """For tracing, whose millions of objects would each so often make Python walk JAX's caches."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def is_tracing() -> bool:
    """Whether operations are being staged, as they are under `jit` even on known values."""
    return isinstance(jax.device_put(0), jax.core.Tracer)


def tuned_jit(function: Callable[..., Any], on_host: bool, **options: Any) -> Any:
    """`jax.jit` with quicker compilation for a CPU. JAX allows that only outside transforms."""
    return _jit(function, _OLDER_EMITTERS, on_host, options)


def hasty_jit(function: Callable[..., Any], on_host: bool, **options: Any) -> Any:
    """`tuned_jit` for a program that takes longer to compile than to run."""
    return _jit(function, HASTY, on_host, options)


def serial_jit(function: Callable[..., Any], on_host: bool, **options: Any) -> Any:
    """`hasty_jit` for a program of small steps, of which each thread runs a copy.

    XLA would share out any step of a few microseconds, at a greater cost than the step's.
    """
    return _jit(
        function, HASTY | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}, on_host, options
    )


def _jit(function: Callable[..., Any], for_cpu: dict[str, Any], on_host: bool, options: Any) -> Any:
    return _cached_jit(function, tuple(for_cpu.items()) if on_host and on_cpu() else (), **options)


@functools.cache
def _cached_jit(function: Callable[..., Any], compiler: Any, **options: Any) -> Any:
    return jax.jit(function, compiler_options=dict(compiler) or None, **options)


@contextmanager
def compiling() -> Iterator[Callable[..., Any]]:
    """Gives `ahead(function, *args)`, which starts compiling a jitted call and returns its shapes.

    Shapes may stand for arguments. The programs compile side by side, and are in JAX's cache by the
    end of the block. A failure is left for the real call to raise.
    """
    with Pool() as pool:

        def ahead(function: Any, *args: Any) -> Any:
            with without_collection():
                traced = function.trace(*args)
                pool.submit(traced.lower().compile)
            return traced.out_info

        yield ahead
