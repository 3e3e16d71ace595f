"""Whole models, with priors scaled to the data. Each is a short function over the public parts."""

from dpjax.presets.exchangeable import dirichlet_mixture, normalized_mixture, pitman_yor_mixture
from dpjax.presets.gated import kernel_sticks, local
from dpjax.presets.linked_base import linked_base
from dpjax.presets.order_based import order_based
from dpjax.presets.probit_sticks import probit_sticks
from dpjax.presets.single_p import single_p

__all__ = [
    "dirichlet_mixture",
    "kernel_sticks",
    "linked_base",
    "local",
    "normalized_mixture",
    "order_based",
    "pitman_yor_mixture",
    "probit_sticks",
    "single_p",
]
