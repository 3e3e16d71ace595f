"""Work on other threads, under the JAX settings of the thread that asked for it."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any

import jax
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, Primitive

# The `with` blocks that still matter once a program is lowered. The others, such as the precision
# of products and the rules of promotion, are part of the program.
_SETTINGS: tuple[Any, ...] = (
    jax.enable_x64,
    jax.default_device,
    jax.debug_nans,
    jax.debug_infs,
    jax.log_compiles,
)
_LINEAR_ALGEBRA = {each for each in vars(lax.linalg).values() if isinstance(each, Primitive)}


def calls_lapack(program: Jaxpr) -> bool:
    """Batched LAPACK calls wait on the pool that runs them, so several at once can deadlock."""
    pending, seen = [program], {program}
    while pending:
        for equation in pending.pop().eqns:
            if equation.primitive in _LINEAR_ALGEBRA:
                return True
            inner = set(_programs_in(tuple(equation.params.values()))) - seen
            seen |= inner
            pending += inner
    return False


def _programs_in(value: Any) -> Iterator[Jaxpr]:
    if isinstance(value, ClosedJaxpr | Jaxpr):
        yield value.jaxpr if isinstance(value, ClosedJaxpr) else value
    elif isinstance(value, tuple | list):
        for each in value:
            yield from _programs_in(each)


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
