"""Inference for `Mixture`: three Markov chains that share one sweep, and variational Bayes."""

from dpjax.inference.mixtures.fits import default_sweep
from dpjax.inference.mixtures.named import Blocked, Collapsed, Slice
from dpjax.inference.mixtures.sweep import Sweep
from dpjax.inference.mixtures.variational import Variational

__all__ = ["Blocked", "Collapsed", "Slice", "Sweep", "Variational", "default_sweep"]
