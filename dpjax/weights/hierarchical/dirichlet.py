"""The hierarchical Dirichlet process (Teh et al. 2006)."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from dpjax.core.variates import log_gamma
from dpjax.distributions.learnable import POSITIVE
from dpjax.weights.hierarchical.base import Hierarchical
from dpjax.weights.pitman_yor import Dirichlet, PitmanYor


class HierarchicalDirichlet(Hierarchical):
    """G_0 ~ DP(top_concentration), and for each group G_j ~ DP(concentration, G_0).

    A distribution in place of either number is its prior.

    Args:
        num_groups: x is a row's group, 0 to `num_groups` - 1. Any other x stands for a new group.
        concentration: the larger it is, the more alike the groups are.
        top_concentration: the larger it is, the more clusters there are.
        column: if x has several, the one with the group. The components read the others.
    """

    domains: ClassVar = {"concentration": POSITIVE, "top_concentration": POSITIVE}

    def _top(self) -> PitmanYor:
        return Dirichlet().replace(concentration=self.top_concentration)

    def _within(self) -> PitmanYor:
        return Dirichlet().replace(concentration=self.concentration)

    def _draw_masses(self, key: Array, log_priors: Array, counts: Array, tables: Array) -> Array:
        return log_gamma(key, jnp.exp(log_priors) + counts)
