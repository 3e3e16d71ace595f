"""The methods that `infer` can use. Those with `init` and `step` serve a loop of your own too."""

from dpjax.inference.evolving import Particle, ParticleMetropolis, UrnGibbs
from dpjax.inference.language import Franchise
from dpjax.inference.mixtures import Blocked, Collapsed, Slice, Variational
from dpjax.inference.segmentation import ExpectationPropagation, LayerVariational
from dpjax.inference.topics import TopicGibbs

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
