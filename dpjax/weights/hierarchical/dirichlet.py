"""The hierarchical Dirichlet process (Teh et al. 2006)."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from dpjax.core.tables import draw_tables
from dpjax.core.variates import log_gamma
from dpjax.distributions.learnable import POSITIVE, Values
from dpjax.weights.hierarchical.base import Hierarchical, distinct, log_arrivals
from dpjax.weights.pitman_yor import Dirichlet, PitmanYor


class HierarchicalDirichlet(Hierarchical):
    """G_0 ~ DP(top_concentration), and for each group G_j ~ DP(concentration, G_0).

    A distribution in place of either number is its prior. See `Hierarchical` for the arguments.
    """

    domains: ClassVar = {"concentration": POSITIVE, "top_concentration": POSITIVE}

    def _top(self) -> PitmanYor:
        return Dirichlet().replace(concentration=self.top_concentration)

    def _within(self) -> PitmanYor:
        return Dirichlet().replace(concentration=self.concentration)

    def _draw_tables(self, key: Array, log_priors: Array, counts: Array, most: int) -> Array:
        return draw_tables(key, counts, jnp.exp(log_priors), most)

    def _update_settings(
        self, key: Array, values: Values, counts: Array, tables: Array, most: int
    ) -> Values:
        sizes, extra = distinct(counts.sum(1), most), tables.sum() - counts.any(1).sum()

        def log_likelihood(part: HierarchicalDirichlet) -> Array:
            return extra * jnp.log(part.concentration) - log_arrivals(part.concentration, *sizes)

        return self.update_values(key, values, log_likelihood)

    def _draw_masses(self, key: Array, log_priors: Array, counts: Array, tables: Array) -> Array:
        return log_gamma(key, jnp.exp(log_priors) + counts)
