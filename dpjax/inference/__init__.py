"""The methods that `infer` can use. Those with `init` and `step` serve a loop of your own too."""

from typing import TYPE_CHECKING

from dpjax.core.exports import lazy_exports
from dpjax.inference.mixtures import Blocked, Collapsed, Slice, Sweep, Variational, default_sweep

if TYPE_CHECKING:
    from dpjax.families.language.franchise import Franchise
    from dpjax.families.segmentation.search import ExpectationPropagation
    from dpjax.families.segmentation.variational import LayerVariational
    from dpjax.families.topics.gibbs import TopicGibbs
    from dpjax.families.urn.gibbs import UrnGibbs
    from dpjax.families.urn.metropolis import ParticleMetropolis
    from dpjax.families.urn.particle import Particle
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "families.language.franchise": ("Franchise",),
            "families.segmentation.search": ("ExpectationPropagation",),
            "families.segmentation.variational": ("LayerVariational",),
            "families.topics.gibbs": ("TopicGibbs",),
            "families.urn.gibbs": ("UrnGibbs",),
            "families.urn.metropolis": ("ParticleMetropolis",),
            "families.urn.particle": ("Particle",),
        },
    )

__all__ = [
    "Blocked",
    "Collapsed",
    "ExpectationPropagation",
    "Franchise",
    "LayerVariational",
    "Particle",
    "ParticleMetropolis",
    "Slice",
    "Sweep",
    "TopicGibbs",
    "UrnGibbs",
    "Variational",
    "default_sweep",
]
