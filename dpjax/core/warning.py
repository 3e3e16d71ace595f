"""Warnings that point to the user's own line, from any depth of the library."""

import inspect
import warnings

_INSIDE = "dpjax", "jax", "functools"


def warn(message: str, kind: type[Warning] = UserWarning) -> None:
    """A warning from the nearest caller outside dpjax and JAX."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _INSIDE:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, kind, stacklevel=level)
