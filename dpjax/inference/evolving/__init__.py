"""Inference for `PolyaUrn`: a particle filter, and Markov chains over the whole series."""

from dpjax.inference.evolving import fits
from dpjax.inference.evolving.gibbs import UrnGibbs
from dpjax.inference.evolving.metropolis import ParticleMetropolis
from dpjax.inference.evolving.particle import Particle

__all__ = ["Particle", "ParticleMetropolis", "UrnGibbs", "fits"]
