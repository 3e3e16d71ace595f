"""Normalized generalized gamma weights (Lijoi, Mena and Prünster 2007).

James, Lijoi and Prünster (2009) seat rows given a latent u. Here the latent is the log of
xi = mass * psi(u), the Laplace exponent at u. It stays near the log of the number of clusters
whatever the hyperparameters, so it neither overflows nor holds them back when they are learned.
"""

import math
from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln, logsumexp

from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement
from dpjax.core.special import expm1_over, log1p_over
from dpjax.core.variates import log_gamma, open_uniform
from dpjax.distributions import Distribution
from dpjax.distributions.learnable import POSITIVE
from dpjax.weights.urn import Urn, expected_clusters


class Normalized(Urn):
    """The jumps of a `GeneralizedGamma` measure with these hyperparameters, divided by their total.

    Discount 0 gives the Dirichlet process, 1/2 the normalized inverse Gaussian, and tilt 0 the
    normalized stable process. Only the discount and mass * tilt ** discount matter, so the tilt
    cannot be learned.
    """

    mass: Any = 1.0
    discount: Any = 0.5
    tilt: Any = 1.0

    domains: ClassVar = {"mass": POSITIVE, "discount": (0.0, 1.0)}
    may_be_zero: ClassVar = ("discount",)

    def __post_init__(self) -> None:
        if hasattr(self.tilt, "log_prob"):
            raise TypeError("the tilt cannot be learned; fix it, and put a prior on the mass")
        self._make_real("tilt")
        if jnp.ndim(self.tilt):
            raise ValueError("Normalized takes single numbers; vmap over several")
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        yield from super().requirements()
        yield (self.tilt >= 0) & (self.tilt < math.inf), "tilt must be finite and at least 0"
        if not isinstance(self.discount, Distribution):
            yield (self.tilt > 0) | (self.discount > 0), "tilt and discount cannot both be 0"

    def opening_weight(self, num_clusters: Array | None, latent: Array) -> Array:
        return self._strength + self.discount * jnp.exp(latent)

    def sample_weights(self, key: Array, sizes: Array, latent: Array) -> Array:
        """The unoccupied jumps come in the order in which further rows would find them.

        The total of those beyond the last component is a gamma with the right mean and variance.
        """
        arrival_key, jump_key = jax.random.split(key)
        opening, rest = self.opening_weight(None, latent), 1 - self.discount
        is_last = jnp.arange(len(sizes)) == len(sizes) - 1
        waits = -jnp.log(open_uniform(arrival_key, sizes.shape))
        arrivals = jnp.cumsum(jnp.where((sizes > 0) | is_last, 0, waits))
        shapes = jnp.where(is_last, (opening + self.discount * arrivals) / rest, rest)
        log_scales = jnp.where(is_last, jnp.log(rest), 0) - log1p_over(
            self.discount, arrivals / opening
        )
        log_jumps = log_gamma(jump_key, jnp.where(sizes > 0, sizes - self.discount, shapes))
        return jax.nn.log_softmax(log_jumps + jnp.where(sizes > 0, 0, log_scales))

    @property
    def _strength(self) -> Any:
        return self.mass * self.tilt**self.discount

    def _like_pitman_yor(self, num_rows: int) -> tuple[float, float]:
        strength = float(self._strength)
        return strength, expected_clusters(strength, float(self.discount), num_rows)

    def _openings(self, uniforms: Array) -> tuple[Array, Array]:
        # As u grows, new clusters come at unit rate in xi, and old ones gain rows at the rate of
        # their weights in log(tilt + u). Whichever clock rings first seats the row.
        def seat(state: tuple[Array, Array, Array], waits: Array) -> tuple[Any, Array]:
            rows, clusters, exponent = state
            opening = self._strength + self.discount * exponent
            to_join = opening * expm1_over(
                self.discount, waits[1] / (rows - self.discount * clusters)
            )
            opens = (rows == 0) | (waits[0] < to_join)
            exponent += jnp.where(opens, waits[0], to_join)
            return (rows + 1, clusters + opens, exponent), opens

        start = jnp.int32(0), jnp.int32(0), real(0)
        (_, _, exponent), opens = jax.lax.scan(seat, start, -jnp.log(uniforms))
        return opens, jnp.log(exponent)

    def log_count_factor(self, sizes: Array, latent: Array) -> Array:
        exponent = jnp.exp(latent)
        # The log of u / (tilt + u), from that of (tilt + u) / tilt.
        growth = log1p_over(self.discount, exponent / self._strength)
        log_share = jnp.where(
            growth < 1, jnp.log(-jnp.expm1(-growth)), jnp.log1p(-jnp.exp(-growth))
        )
        openings = (jnp.sum(sizes > 0) - 1) * jnp.log(self.opening_weight(None, latent))
        return latent - exponent + (sizes.sum() - 1) * log_share + openings

    def _log_marginal_count_factor(self, sizes: Array) -> Array:
        # A coarse pass finds the peak, which narrows as the counts grow, and a fine one covers it.
        def over(low: Array, high: Array) -> tuple[Array, Array]:
            grid = jnp.linspace(low, high, 1024)
            return grid, jax.vmap(lambda latent: self.log_count_factor(sizes, latent))(grid)

        grid, values = over(real(-40), real(25))
        near = values > values.max() - 40
        low, high = jnp.where(near, grid, 25).min() - 0.07, jnp.where(near, grid, -40).max() + 0.07
        return logsumexp(over(low, high)[1]) + jnp.log((high - low) / 1023)


def falling_jumps(
    arrivals: Array, chances: Array, log_mass: Array, discount: Array
) -> tuple[Array, Array]:
    """Candidate log jumps of a measure with tilt 1, largest first, and which of them are kept.

    They thin a process whose tail inverts in closed form: intensity exp(-s) above 1, and
    s ** (-1 - discount) below. That has the law of Ferguson and Klass's series.

    Args:
        arrivals: of a unit Poisson process.
        chances: as many unit exponentials.
    """
    tails = arrivals * jnp.exp(gammaln(1 - discount) - log_mass)
    large = tails < 1 / math.e
    log_jumps = jnp.where(
        large, jnp.log(-jnp.log(tails)), -log1p_over(discount, tails - 1 / math.e)
    )
    return log_jumps, chances > jnp.where(large, (1 + discount) * log_jumps, jnp.exp(log_jumps))
