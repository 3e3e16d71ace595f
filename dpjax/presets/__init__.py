"""Whole models, with priors scaled to the data. Each is a short function over the public parts."""

from dpjax.presets.exchangeable import dirichlet_mixture, normalized_mixture, pitman_yor_mixture
from dpjax.presets.gated import kernel_sticks, local

__all__ = [
    "dirichlet_mixture",
    "kernel_sticks",
    "local",
    "normalized_mixture",
    "pitman_yor_mixture",
]
