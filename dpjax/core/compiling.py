"""Shorter waits for compilation, which is most of a small job's time."""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import jax


@functools.cache
def hasty_jit(function: Callable[..., Any], on_host: bool, **options: Any) -> Any:
    """`jax.jit` for a program that takes longer to compile than to run.

    It compiles in two thirds of the time. JAX allows that only outside other transforms.
    """
    hurry = {"xla_backend_optimization_level": 1} if on_host else None
    return jax.jit(function, compiler_options=hurry, **options)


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
