"""Shorter waits for compilation, which is most of a small job's time."""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import jax
import jaxlib

# These halve the time to compile on a CPU, and most programs run no slower. XLA refuses options
# that it no longer knows, so they are kept to the release on which they were measured.
_OLDER_EMITTERS = (
    {"xla_cpu_use_fusion_emitters": False} if jaxlib.__version__[:5] == "0.10." else {}
)
HASTY = _OLDER_EMITTERS | {"xla_backend_optimization_level": 1}


@functools.cache
def tuned_jit(function: Callable[..., Any], on_host: bool, **options: Any) -> Any:
    """`jax.jit` with quicker compilation. JAX allows that only outside other transforms."""
    return jax.jit(function, compiler_options=_OLDER_EMITTERS if on_host else None, **options)


@functools.cache
def hasty_jit(function: Callable[..., Any], on_host: bool, **options: Any) -> Any:
    """`tuned_jit` for a program that takes longer to compile than to run."""
    return jax.jit(function, compiler_options=HASTY if on_host else None, **options)


@contextmanager
def compiling() -> Iterator[Callable[..., Any]]:
    """Gives `ahead(function, *args)`, which starts compiling a jitted call and returns its shapes.

    Shapes may stand for arguments. The programs compile side by side, and are in JAX's cache by the
    end of the block. A failure is left for the real call to raise.
    """
    with ThreadPoolExecutor() as pool:

        def ahead(function: Any, *args: Any) -> Any:
            traced = function.trace(*args)
            pool.submit(traced.lower().compile)
            return traced.out_info

        yield ahead
