"""Completely random measures of the generalized gamma family (Kingman 1967; Brix 1999)."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special
from jax.typing import ArrayLike

from dpjax.core.numerics import first_true, real
from dpjax.core.pytree import Pytree, Requirement, register, require_size
from dpjax.core.special import expm1_over
from dpjax.core.variates import open_uniform
from dpjax.weights.normalized import Normalized


@register
class Jumps(NamedTuple):
    """The logs of a measure's largest jumps, in falling order, and of the rest's mean total."""

    log_jumps: Array
    log_omitted: Array

    @property
    def omitted_fraction(self) -> Array:
        return jax.nn.sigmoid(self.log_omitted - special.logsumexp(self.log_jumps, axis=-1))


class GeneralizedGamma(Pytree):
    """Jumps s with intensity mass * s ** (-1 - discount) * exp(-tilt s) / Gamma(1 - discount).

    Pair them with independent draws from any distribution to get a measure on its space.
    """

    mass: Any = 1.0
    discount: Any = 0.5
    tilt: Any = 1.0

    def __post_init__(self) -> None:
        self._make_real(*self._children)
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        return self.normalized().requirements()

    @classmethod
    def gamma(cls, mass: Any = 1.0, tilt: Any = 1.0) -> Self:
        """The gamma process, which normalizes to the Dirichlet process."""
        return cls(mass, 0.0, tilt)

    @classmethod
    def inverse_gaussian(cls, mass: Any = 1.0, tilt: Any = 1.0) -> Self:
        """The measure whose total mass is inverse Gaussian."""
        return cls(mass, 0.5, tilt)

    @classmethod
    def stable(cls, discount: Any, mass: Any = 1.0) -> Self:
        """The measure with no tilt, which normalizes to Pitman-Yor with no concentration."""
        return cls(mass, discount, 0.0)

    def normalized(self) -> Normalized:
        """The `Normalized` weights for a mixture."""
        return Normalized(self.mass, self.discount, self.tilt)

    @property
    def mean(self) -> Array:
        """Of the total mass; infinite for the stable measure."""
        return self.mass * real(self.tilt) ** (self.discount - 1)

    @property
    def variance(self) -> Array:
        """Of the total mass."""
        return (1 - self.discount) * self.mean / self.tilt

    def laplace_exponent(self, value: ArrayLike) -> Array:
        """Minus the log of E exp(-value * total mass)."""
        shifted = real(value) + self.tilt
        shrink = -expm1_over(self.discount, -jnp.log1p(real(value) / self.tilt))
        return jnp.where(real(value) == 0, 0, self.mass * shifted**self.discount * shrink)

    def tail(self, size: ArrayLike) -> Array:
        """The expected number of jumps above `size`."""
        return self._tail(jnp.log(real(size)))

    def sample(self, key: Array, num_jumps: int) -> Jumps:
        """The largest jumps, by Ferguson and Klass's (1972) inversion of the tail.

        Returns:
            Their `log_jumps` [`num_jumps`] in falling order, and `log_omitted`, the log of the
            mean total of the rest.
        """
        return _ferguson_klass(self, key, require_size("num_jumps", num_jumps))

    def _tail(self, log_size: Array) -> Array:
        """By series and quadrature: the closed form cancels as the discount falls to 0."""
        discount, log_tilt = real(self.discount), jnp.log(real(self.tilt))
        log_scaled = jnp.minimum(log_size + log_tilt, 6)
        # The integral of t ** (-1 - discount) exp(-t) from max(scaled, 1) on, in log t.
        start = jnp.maximum(log_scaled, 0)[..., None]
        width = jnp.logaddexp(start, np.log(40)) - start
        nodes, shares = np.polynomial.legendre.leggauss(48)
        logs = start + width * real((nodes + 1) / 2)
        above = jnp.sum(width * real(shares / 2) * jnp.exp(-discount * logs - jnp.exp(logs)), -1)
        # From scaled up to 1, term by term.
        below, powers = jnp.minimum(log_scaled, 0), jnp.arange(1.0, 20)
        terms = -jnp.expm1((powers - discount) * below[..., None]) / (powers - discount)
        between = jnp.sum((-1) ** powers * terms / special.factorial(powers), -1)
        tilted = self.tilt**discount * (above + between + expm1_over(discount, -below))
        stable = jnp.exp(-discount * log_size) / discount
        return self.mass * jnp.where(self.tilt > 0, tilted, stable) / special.gamma(1 - discount)


@jax.jit(static_argnums=2)
def _ferguson_klass(measure: GeneralizedGamma, key: Array, num_jumps: int) -> Jumps:
    arrivals = jnp.cumsum(-jnp.log(open_uniform(key, (num_jumps,))))
    edge = jnp.full_like(arrivals, 1e30)
    log_jumps = first_true(lambda log: measure._tail(log) <= arrivals, -edge, edge)
    rest, scaled = 1 - measure.discount, measure.tilt * jnp.exp(log_jumps[-1])
    untilted = jnp.log(measure.mass) + rest * log_jumps[-1] - special.gammaln(1 + rest)
    tilted = jnp.log(measure.mean * special.gammainc(rest, scaled))
    return Jumps(log_jumps, jnp.where(scaled > 1e-12, tilted, untilted))
