"""Work on other threads, under the JAX settings of the thread that asked for it."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any

import jax

# The `with` blocks that still matter once a program is lowered. The others, such as the precision
# of products and the rules of promotion, are part of the program.
_SETTINGS: tuple[Any, ...] = (
    jax.enable_x64,
    jax.default_device,
    jax.debug_nans,
    jax.debug_infs,
    jax.log_compiles,
)


def result_of(future: Future[Any]) -> Any:
    """`future.result()`, which on its own can sleep through a Ctrl-C that comes as it begins."""
    while not future.done():
        wait([future], timeout=0.1)
    return future.result()


class Pool(ThreadPoolExecutor):
    """A thread pool for JAX, whose `with` blocks otherwise hold only in their own thread."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        values = [setting.value for setting in _SETTINGS]

        def call() -> Any:
            with ExitStack() as stack:
                for setting, value in zip(_SETTINGS, values, strict=True):
                    stack.enter_context(setting(value))
                return function(*args, **kwargs)

        return super().submit(call)
