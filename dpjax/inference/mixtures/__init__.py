"""Inference for `Mixture`: three Markov chains that share one sweep, and variational Bayes."""

from dpjax.inference.mixtures import fits
from dpjax.inference.mixtures.blocked import Blocked, Slice
from dpjax.inference.mixtures.collapsed import Collapsed
from dpjax.inference.mixtures.variational import Variational

__all__ = ["Blocked", "Collapsed", "Slice", "Variational", "fits"]
