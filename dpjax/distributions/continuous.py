"""Continuous families for scales, proportions and waiting times."""

import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special
from jax.typing import ArrayLike

from dpjax.core.beta import beta_cdf
from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement
from dpjax.distributions.base import only_probabilities
from dpjax.distributions.families import Cauchy, Family, Gamma, Normal, orient_tails


class Positive(Family):
    """A family on the positive numbers."""

    @property
    def bounds(self) -> tuple[Any, Any]:
        return 0.0, jnp.inf


class Exponential(Positive):
    """Exponential with mean 1 / `rate`."""

    rate: Any = 1.0
    _closed_form = True

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return jax.random.exponential(key, self._shape(sample_shape)) / self.rate

    def log_prob(self, value: ArrayLike) -> Array:
        return jnp.where(real(value) < 0, -jnp.inf, jnp.log(self.rate) - self.rate * real(value))

    def cdf(self, value: ArrayLike) -> Array:
        return -jnp.expm1(-self.rate * jnp.maximum(real(value), 0))

    def icdf(self, probability: ArrayLike) -> Array:
        return only_probabilities(real(probability), -jnp.log1p(-real(probability)) / self.rate)

    def _log_tails(self, value: Array) -> tuple[Array, Array]:
        return jnp.log(self.cdf(value)), -self.rate * value

    @property
    def mean(self) -> Array:
        return 1 / real(self.rate)

    @property
    def variance(self) -> Array:
        return self.mean**2


class Weibull(Positive):
    """Weibull, which exceeds x with probability exp(-(x / `scale`) ** `concentration`)."""

    scale: Any
    concentration: Any
    _closed_form = True

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        waits = jax.random.exponential(key, self._shape(sample_shape))
        return self.scale * waits ** (1 / self.concentration)

    def log_prob(self, value: ArrayLike) -> Array:
        scaled = real(value) / self.scale
        log_hazard = special.xlogy(self.concentration - 1, scaled)
        density = jnp.log(self.concentration / self.scale) + log_hazard - scaled**self.concentration
        return jnp.where((scaled < 0) | jnp.isinf(scaled), -jnp.inf, density)

    def cdf(self, value: ArrayLike) -> Array:
        outside = real(value) <= 0
        scaled = jnp.where(outside, 1, real(value)) / self.scale
        return jnp.where(outside, 0, -jnp.expm1(-(scaled**self.concentration)))

    def icdf(self, probability: ArrayLike) -> Array:
        value = self.scale * (-jnp.log1p(-real(probability))) ** (1 / self.concentration)
        return only_probabilities(real(probability), value)

    def _log_tails(self, value: Array) -> tuple[Array, Array]:
        return jnp.log(self.cdf(value)), -((value / self.scale) ** self.concentration)

    @property
    def mean(self) -> Array:
        return self.scale * jnp.exp(special.gammaln(1 + 1 / real(self.concentration)))

    @property
    def variance(self) -> Array:
        first, second = (special.gammaln(1 + n / real(self.concentration)) for n in (1, 2))
        return self.mean**2 * jnp.expm1(second - 2 * first)


class HalfNormal(Positive):
    """The size of a normal with mean 0 and standard deviation `scale`."""

    scale: Any = 1.0

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return jnp.abs(Normal(0.0, self.scale).sample(key, sample_shape))

    def log_prob(self, value: ArrayLike) -> Array:
        density = Normal(0.0, self.scale).log_prob(value) + math.log(2)
        return jnp.where(real(value) < 0, -jnp.inf, density)

    def cdf(self, value: ArrayLike) -> Array:
        return special.erf(jnp.maximum(real(value), 0) / self.scale / math.sqrt(2))

    def _log_tails(self, value: Array) -> tuple[Array, Array]:
        return jnp.log(self.cdf(value)), Normal(0.0, self.scale)._log_tails(value)[1] + math.log(2)

    @property
    def mean(self) -> Array:
        return real(self.scale) * math.sqrt(2 / math.pi)

    @property
    def variance(self) -> Array:
        return real(self.scale) ** 2 * (1 - 2 / math.pi)


class HalfCauchy(Positive):
    """The size of a Cauchy with median 0 and half-width `scale`. Its mean is infinite."""

    scale: Any = 1.0

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return jnp.abs(Cauchy(0.0, self.scale).sample(key, sample_shape))

    def log_prob(self, value: ArrayLike) -> Array:
        density = Cauchy(0.0, self.scale).log_prob(value) + math.log(2)
        return jnp.where(real(value) < 0, -jnp.inf, density)

    def cdf(self, value: ArrayLike) -> Array:
        return jnp.arctan2(jnp.maximum(real(value), 0), real(self.scale)) * (2 / math.pi)

    def _log_tails(self, value: Array) -> tuple[Array, Array]:
        return jnp.log(self.cdf(value)), Cauchy(0.0, self.scale)._log_tails(value)[1] + math.log(2)

    @property
    def mean(self) -> Array:
        return self._each(jnp.inf)

    @property
    def variance(self) -> Array:
        return self._each(jnp.inf)


class InverseGamma(Positive):
    """The reciprocal of a `Gamma(concentration, rate)`."""

    concentration: Any
    rate: Any = 1.0

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return 1 / Gamma(self.concentration, self.rate).sample(key, sample_shape)

    def log_prob(self, value: ArrayLike) -> Array:
        outside = real(value) <= 0
        scaled = self.rate / jnp.where(outside, 1, real(value))
        density = (self.concentration + 1) * jnp.log(scaled) - scaled - jnp.log(self.rate)
        return jnp.where(outside, -jnp.inf, density - special.gammaln(self.concentration))

    def cdf(self, value: ArrayLike) -> Array:
        return jnp.exp(self._log_tails(jnp.maximum(real(value), 0))[0])

    def _log_tails(self, value: Array) -> tuple[Array, Array]:
        above, below = Gamma(self.concentration, self.rate)._log_tails(1 / value)
        return below, above

    @property
    def mean(self) -> Array:
        exists = real(self.concentration) > 1
        return jnp.where(exists, self.rate / jnp.where(exists, self.concentration - 1, 1), jnp.inf)

    @property
    def variance(self) -> Array:
        exists = real(self.concentration) > 2
        shape = jnp.where(exists, self.concentration, 3)
        return jnp.where(exists, (self.rate / (shape - 1)) ** 2 / (shape - 2), jnp.inf)


class Beta(Family):
    """Beta, whose mean is `concentration1` over its sum with `concentration0`."""

    concentration1: Any
    concentration0: Any

    def requirements(self) -> Iterable[Requirement]:
        yield from super().requirements()
        for name in self._children:
            yield getattr(self, name) > 0, f"Beta needs a {name} above 0"

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        shapes = self.concentration1, self.concentration0
        return jax.random.beta(key, *shapes, self._shape(sample_shape))

    def log_prob(self, value: ArrayLike) -> Array:
        value, first, second = real(value), real(self.concentration1), real(self.concentration0)
        kernel = special.xlogy(first - 1, value) + special.xlog1py(second - 1, -value)
        constant = special.gammaln(first + second) - special.gammaln(first)
        density = kernel + constant - special.gammaln(second)
        return jnp.where((value < 0) | (value > 1), -jnp.inf, density)

    def cdf(self, value: ArrayLike) -> Array:
        return beta_cdf(self.concentration1, self.concentration0, real(value))

    @property
    def mean(self) -> Array:
        return real(self.concentration1 / (self.concentration1 + self.concentration0))

    @property
    def variance(self) -> Array:
        total = self.concentration1 + self.concentration0
        return self.mean * (self.concentration0 / total) / (total + 1)

    @property
    def bounds(self) -> tuple[Any, Any]:
        return 0.0, 1.0


class Laplace(Family):
    """Two exponential tails of mean `scale`, about `loc`."""

    loc: Any = 0.0
    scale: Any = 1.0

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.loc + self.scale * jax.random.laplace(key, self._shape(sample_shape))

    def log_prob(self, value: ArrayLike) -> Array:
        return -jnp.abs(real(value) - self.loc) / self.scale - jnp.log(2 * self.scale)

    def cdf(self, value: ArrayLike) -> Array:
        return jnp.exp(self._log_tails(real(value))[0])

    def _log_tails(self, value: Array) -> tuple[Array, Array]:
        score = (value - self.loc) / self.scale
        return orient_tails(score, jnp.where(score < 0, score, -score) - math.log(2))

    @property
    def mean(self) -> Array:
        return self._each(self.loc)

    @property
    def variance(self) -> Array:
        return self._each(2 * self.scale**2)
