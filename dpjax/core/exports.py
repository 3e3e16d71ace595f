"""Public names that load on first use.

That lets the command line answer --help without importing JAX, and a namespace export a name from
a family that is itself built on that namespace.
"""

import importlib
import sys
from collections.abc import Callable
from typing import Any


def lazy_exports(
    namespace: str, homes: dict[str, tuple[str, ...]], extras: tuple[str, ...] = ()
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`.

    Args:
        namespace: the package's name. Any other name in its `__all__` is a module of its own.
        homes: for modules under `dpjax`, the names to take from each.
        extras: modules that stay out of `__all__`, since they need a package that may be absent.
    """
    package = sys.modules[namespace]

    def get(name: str) -> Any:
        if name not in (*package.__all__, *extras):
            raise AttributeError(f"module {namespace!r} has no attribute {name!r}")
        for home, names in homes.items():
            if name in names:
                return getattr(importlib.import_module(f"dpjax.{home}"), name)
        return importlib.import_module(f"{namespace}.{name}")

    return get, lambda: list(package.__all__)
