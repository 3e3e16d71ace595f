"""Dirichlet processes and their dependent relatives in JAX."""

from typing import TYPE_CHECKING

from dpjax.core.exports import lazy_exports

if TYPE_CHECKING:
    from dpjax import (
        components,
        distributions,
        images,
        inference,
        interop,
        moves,
        plot,
        presets,
        stopping,
        testing,
        weights,
    )
    from dpjax.core.caching import use_compilation_cache
    from dpjax.core.pytree import static
    from dpjax.core.status import Status, StatusError, check
    from dpjax.data.frames import read_table
    from dpjax.data.units import Units
    from dpjax.families.language.model import NGram, SequenceMemoizer
    from dpjax.families.online.model import OnlineMixture
    from dpjax.families.segmentation.model import Segmentation
    from dpjax.families.segmentation.scene import Scene
    from dpjax.families.tables.fitting import fit
    from dpjax.families.topics.corpus import Corpus
    from dpjax.families.topics.model import TopicModel
    from dpjax.families.urn.model import PolyaUrn
    from dpjax.inference.infer import extend, infer
    from dpjax.io import load, save
    from dpjax.mixture import Mixture
    from dpjax.posterior.diagnostics import ConvergenceWarning
    from dpjax.posterior.kriging import krige
    from dpjax.sequential.changes.points import change_points
    from dpjax.sequential.learner import Learner
    from dpjax.sequential.process import DirichletProcess
    from dpjax.sequential.simulator import Simulator
    from dpjax.sequential.tracking.tracker import Tracker
    from dpjax.sequential.tracking.tuning import tune
    from dpjax.studies.devices import use_all_cores
    from dpjax.studies.estimates import summarize
    from dpjax.studies.replicate import replicate

__version__ = "0.2.0"

__all__ = [
    "ConvergenceWarning",
    "Corpus",
    "DirichletProcess",
    "Learner",
    "Mixture",
    "NGram",
    "OnlineMixture",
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
    "change_points",
    "check",
    "components",
    "distributions",
    "extend",
    "fit",
    "images",
    "infer",
    "inference",
    "interop",
    "krige",
    "load",
    "moves",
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
    "use_compilation_cache",
    "weights",
]

_HOMES = {
    "core.caching": ("use_compilation_cache",),
    "core.pytree": ("static",),
    "core.status": ("Status", "StatusError", "check"),
    "sequential.changes.points": ("change_points",),
    "sequential.learner": ("Learner",),
    "sequential.process": ("DirichletProcess",),
    "sequential.simulator": ("Simulator",),
    "sequential.tracking.tracker": ("Tracker",),
    "sequential.tracking.tuning": ("tune",),
    "inference.infer": ("extend", "infer"),
    "families.topics.corpus": ("Corpus",),
    "families.language.model": ("NGram", "SequenceMemoizer"),
    "families.online.model": ("OnlineMixture",),
    "families.tables.fitting": ("fit",),
    "mixture": ("Mixture",),
    "families.urn.model": ("PolyaUrn",),
    "families.segmentation.scene": ("Scene",),
    "families.segmentation.model": ("Segmentation",),
    "families.topics.model": ("TopicModel",),
    "data.frames": ("read_table",),
    "data.units": ("Units",),
    "posterior.diagnostics": ("ConvergenceWarning",),
    "posterior.kriging": ("krige",),
    "io": ("load", "save"),
    "studies.devices": ("use_all_cores",),
    "studies.estimates": ("summarize",),
    "studies.replicate": ("replicate",),
}

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_exports(__name__, _HOMES, ("sklearn",))
