"""The methods that `infer` can use. Each has `init` and `step` for a loop of your own."""

from dpjax.inference.evolving import Particle, ParticleMetropolis, UrnGibbs
from dpjax.inference.language.fits import Franchise
from dpjax.inference.mixtures.blocked import Blocked, Slice
from dpjax.inference.mixtures.collapsed import Collapsed
from dpjax.inference.mixtures.variational import Variational
from dpjax.inference.segmentation import ExpectationPropagation, LayerVariational
from dpjax.inference.topics.chains import TopicGibbs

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
