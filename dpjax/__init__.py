"""Dirichlet processes and their dependent relatives in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dpjax import distributions, stopping
    from dpjax.core.status import Status, StatusError, check
    from dpjax.sequential.learner import Learner
    from dpjax.sequential.process import DirichletProcess
    from dpjax.sequential.tracker import Tracker
    from dpjax.studies.replicate import replicate

__version__ = "0.1.0"

__all__ = [
    "DirichletProcess",
    "Learner",
    "Status",
    "StatusError",
    "Tracker",
    "check",
    "distributions",
    "replicate",
    "stopping",
]

_HOMES = {
    "core.status": ("Status", "StatusError", "check"),
    "sequential.learner": ("Learner",),
    "sequential.process": ("DirichletProcess",),
    "sequential.tracker": ("Tracker",),
    "studies.replicate": ("replicate",),
}


def __getattr__(name: str) -> Any:
    # Names load on first use so that the command line can answer --help without importing JAX.
    if name not in __all__:
        raise AttributeError(f"module 'dpjax' has no attribute {name!r}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"dpjax.{home}"), name)
    return importlib.import_module(f"dpjax.{name}")


def __dir__() -> list[str]:
    return __all__
