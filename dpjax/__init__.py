"""Dirichlet processes and their dependent relatives in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dpjax import (
        components,
        distributions,
        images,
        inference,
        interop,
        plot,
        presets,
        stopping,
        testing,
        weights,
    )
    from dpjax.core.pytree import static
    from dpjax.core.status import Status, StatusError, check
    from dpjax.data.frames import read_table
    from dpjax.data.units import Units
    from dpjax.inference.infer import extend, infer
    from dpjax.io import load, save
    from dpjax.mixture import Mixture
    from dpjax.models.language.model import NGram, SequenceMemoizer
    from dpjax.models.polya_urn import PolyaUrn
    from dpjax.models.scene import Scene
    from dpjax.models.segmentation import Segmentation
    from dpjax.models.topics.corpus import Corpus
    from dpjax.models.topics.model import TopicModel
    from dpjax.posterior.diagnostics import ConvergenceWarning
    from dpjax.posterior.kriging import krige
    from dpjax.sequential.learner import Learner
    from dpjax.sequential.process import DirichletProcess
    from dpjax.sequential.simulator import Simulator
    from dpjax.sequential.tracking.tracker import Tracker
    from dpjax.sequential.tracking.tuning import tune
    from dpjax.studies.devices import use_all_cores
    from dpjax.studies.estimates import summarize
    from dpjax.studies.replicate import replicate

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "Corpus",
    "DirichletProcess",
    "Learner",
    "Mixture",
    "NGram",
    "PolyaUrn",
    "Scene",
    "Segmentation",
    "SequenceMemoizer",
    "Simulator",
    "Status",
    "StatusError",
    "TopicModel",
    "Tracker",
    "Units",
    "check",
    "components",
    "distributions",
    "extend",
    "images",
    "infer",
    "inference",
    "interop",
    "krige",
    "load",
    "plot",
    "presets",
    "read_table",
    "replicate",
    "save",
    "static",
    "stopping",
    "summarize",
    "testing",
    "tune",
    "use_all_cores",
    "weights",
]

_HOMES = {
    "core.pytree": ("static",),
    "core.status": ("Status", "StatusError", "check"),
    "sequential.learner": ("Learner",),
    "sequential.process": ("DirichletProcess",),
    "sequential.simulator": ("Simulator",),
    "sequential.tracking.tracker": ("Tracker",),
    "sequential.tracking.tuning": ("tune",),
    "inference.infer": ("extend", "infer"),
    "models.topics.corpus": ("Corpus",),
    "models.language.model": ("NGram", "SequenceMemoizer"),
    "mixture": ("Mixture",),
    "models.polya_urn": ("PolyaUrn",),
    "models.scene": ("Scene",),
    "models.segmentation": ("Segmentation",),
    "models.topics.model": ("TopicModel",),
    "data.frames": ("read_table",),
    "data.units": ("Units",),
    "posterior.diagnostics": ("ConvergenceWarning",),
    "posterior.kriging": ("krige",),
    "io": ("load", "save"),
    "studies.devices": ("use_all_cores",),
    "studies.estimates": ("summarize",),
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
