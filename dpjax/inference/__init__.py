"""The methods that `infer` can use. Each has `init` and `step` for a loop of your own."""

from dpjax.inference.blocked import Blocked, Slice
from dpjax.inference.collapsed import Collapsed
from dpjax.inference.evolving import Particle, ParticleMetropolis, UrnGibbs
from dpjax.inference.language import Franchise
from dpjax.inference.layered import ExpectationPropagation, LayerVariational
from dpjax.inference.topic_chains import TopicGibbs
from dpjax.inference.variational import Variational

__all__ = [
    "Blocked",
    "Collapsed",
    "ExpectationPropagation",
    "Franchise",
    "LayerVariational",
    "Particle",
    "ParticleMetropolis",
    "Slice",
    "TopicGibbs",
    "UrnGibbs",
    "Variational",
]
