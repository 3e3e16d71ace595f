"""The library's formulas broadcast and promote as NumPy does, whatever rules its caller has set."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax

Function = TypeVar("Function", bound=Callable[..., Any])


def promoting(function: Function) -> Function:
    """`function` under JAX's standard promotion of ranks and types. Each way in needs this."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if (
            jax.numpy_rank_promotion.value == "allow"
            and jax.numpy_dtype_promotion.value == "standard"
        ):
            return function(*args, **kwargs)
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            return function(*args, **kwargs)

    return cast(Function, call)


def promote_in_methods(kind: type, fields: tuple[str, ...]) -> None:
    """Apply `promoting` to a class's own constructor and public methods and properties."""
    for name, member in list(vars(kind).items()):
        if name in fields or (name[0] == "_" and name not in ("__init__", "__post_init__")):
            continue
        if inspect.isfunction(member):
            setattr(kind, name, promoting(member))
        elif isinstance(member, property) and member.fget is not None:
            setattr(kind, name, member.getter(promoting(member.fget)))
        elif isinstance(member, classmethod):
            setattr(kind, name, classmethod(promoting(member.__func__)))
