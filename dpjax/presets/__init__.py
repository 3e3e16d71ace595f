"""Whole models, with priors scaled to the data. Each is a short function over the public parts."""

from typing import TYPE_CHECKING

from dpjax.core.exports import lazy_exports
from dpjax.presets.curves import single_p
from dpjax.presets.exchangeable import dirichlet_mixture, normalized_mixture, pitman_yor_mixture
from dpjax.presets.gated import kernel_sticks, local
from dpjax.presets.grouped import hierarchical
from dpjax.presets.linked import linked_base
from dpjax.presets.ordered import order_based
from dpjax.presets.probit import probit_sticks
from dpjax.presets.spatial import spatial_gamma

if TYPE_CHECKING:
    from dpjax.families.urn.preset import polya_urn
else:
    __getattr__, __dir__ = lazy_exports(__name__, {"families.urn.preset": ("polya_urn",)})

__all__ = [
    "dirichlet_mixture",
    "hierarchical",
    "kernel_sticks",
    "linked_base",
    "local",
    "normalized_mixture",
    "order_based",
    "pitman_yor_mixture",
    "polya_urn",
    "probit_sticks",
    "single_p",
    "spatial_gamma",
]
