"""The Dirichlet and Pitman-Yor processes (Ferguson 1973; Pitman and Yor 1997)."""

import math
from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, require_size
from dpjax.core.special import log_gamma_function, log_rising
from dpjax.core.sticks import log_stick_weights, split_logs
from dpjax.core.variates import log_gamma
from dpjax.distributions import Distribution
from dpjax.distributions.learnable import POSITIVE
from dpjax.weights.base import Weights
from dpjax.weights.beta_sticks import BetaSticks
from dpjax.weights.urn import Urn, expected_clusters


class PitmanYor(Urn, BetaSticks):
    """Sticks V_k ~ Beta(1 - discount, concentration + k discount), for k = 1, 2, ...

    A positive discount gives cluster sizes a power law. A distribution in place of either number
    is its prior.
    """

    concentration: Any = 1.0
    discount: Any = 0.0

    domains: ClassVar = {"concentration": (-1.0, math.inf), "discount": (0.0, 1.0)}
    may_be_zero: ClassVar = ("discount",)

    def requirements(self) -> Iterable[Requirement]:
        yield from Weights.requirements(self)
        both = self.concentration, self.discount
        least = sum(each.bounds[0] if isinstance(each, Distribution) else each for each in both)
        yield least >= 0 if self.priors else least > 0, "concentration must be above -discount"

    def stick_parameters(self, num_sticks: int) -> tuple[Array, Array]:
        """The two parameters [num_sticks] of the first sticks' Beta distributions."""
        self._require_fixed()
        steps, discount = jnp.arange(1, num_sticks + 1), real(self.discount)
        return jnp.full(num_sticks, 1 - discount), self.concentration + steps * discount

    def expected_clusters(self, num_rows: int) -> float:
        """The prior mean of the number of clusters among so many rows."""
        self._require_fixed()
        rows = require_size("num_rows", num_rows, high=2**53)
        return expected_clusters(float(self.concentration), float(self.discount), rows)

    def opening_weight(self, num_clusters: Array, latent: Array) -> Array:
        return jnp.where(num_clusters > 0, self.concentration + self.discount * num_clusters, 1)

    def sample_weights(self, key: Array, sizes: Array, latent: Array) -> Array:
        # Given the partition, the occupied components and the rest are Dirichlet, and the rest is a
        # Pitman-Yor process whose sticks start where the occupied components end (Pitman 1996).
        occupied = sizes > 0
        taken, left = self.stick_parameters(len(sizes))
        rest = self.opening_weight(occupied.sum(), latent)
        shapes = jnp.stack(
            [jnp.where(occupied, sizes - self.discount, taken), left.at[-1].set(rest)]
        )
        own, others = log_gamma(key, shapes)
        log_taken, log_left = split_logs(own[:-1], others[:-1])
        fresh = others[-1] + log_stick_weights(log_taken, jnp.where(occupied[:-1], 0, log_left))
        return jax.nn.log_softmax(jnp.where(occupied, own, fresh))

    def _like_pitman_yor(self, num_rows: int) -> tuple[float, float]:
        return float(self.concentration), self.expected_clusters(num_rows)

    def log_count_factor(self, sizes: Array, latent: Array) -> Array:
        steps = jnp.arange(1, len(sizes))
        openings = jnp.where(
            steps < jnp.sum(sizes > 0), self.concentration + self.discount * steps, 1
        )
        # Rising from the larger of the two keeps float32's digits.
        ends = sizes.sum(), self.concentration + 1.0
        small, large = jnp.minimum(*ends), jnp.maximum(*ends)
        rising = log_rising(large, small - 1) - log_gamma_function(small)
        return jnp.log(openings).sum() - rising


class Dirichlet(PitmanYor):
    """The Dirichlet process: sticks V_k ~ Beta(1, concentration).

    Args:
        concentration: a positive number, or a prior. The larger it is, the more clusters there are.
    """

    domains: ClassVar = {"concentration": POSITIVE}

    def __init__(self, concentration: Any = 1.0) -> None:
        self._assign(concentration=concentration, discount=0.0)
        self.__post_init__()
