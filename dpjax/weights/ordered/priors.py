"""Griffin and Steel's (2006) priors for the concentration and the rate of `OrderBased` weights."""

import math
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy import special
from jax.typing import ArrayLike

from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, static
from dpjax.core.sticks import draw_sticks
from dpjax.core.variates import open_uniform
from dpjax.distributions.base import Distribution
from dpjax.distributions.families import Family


class BetaOdds(Family):
    """A positive number a, for which a / (a + median) ~ Beta(shape, shape)."""

    median: Any = 1.0
    shape: Any = 3.0

    def requirements(self) -> Iterable[Requirement]:
        yield from super().requirements()
        yield (self.median > 0) & (self.shape > 0), "BetaOdds needs a median and a shape above 0"

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        shapes = jnp.full(self._shape(sample_shape), self.shape, float)
        return self.median * jnp.exp(draw_sticks(key, shapes, shapes))

    def log_prob(self, value: ArrayLike) -> Array:
        odds = real(value) / self.median
        density = special.xlogy(self.shape - 1, odds) - 2 * self.shape * jnp.log1p(odds)
        density += special.gammaln(2 * self.shape) - 2 * special.gammaln(self.shape)
        return jnp.where((odds < 0) | jnp.isinf(odds), -jnp.inf, density - jnp.log(self.median))

    def cdf(self, value: ArrayLike) -> Array:
        share = 1 / (1 + self.median / jnp.maximum(real(value), 0))
        return special.betainc(self.shape, self.shape, share)

    @property
    def mean(self) -> Array:
        return self._each(self.median * self.shape / jnp.maximum(real(self.shape) - 1, 0))

    @property
    def bounds(self) -> tuple[Any, Any]:
        return 0.0, jnp.inf


class UniformCorrelation(Distribution):
    """The rate of points on a line, if the correlation at `distance` is uniform from 0 to 1.

    As the `rate` of `OrderBased` weights, it takes their `concentration` and `ordering`.
    """

    distance: Any
    concentration: Any = 1.0
    ordering: str = static(default="permutations")

    def __post_init__(self) -> None:
        self._make_real("distance", "concentration")
        require_ordering(self.ordering)
        if jnp.ndim(self.distance) or jnp.ndim(self.concentration):
            raise ValueError("UniformCorrelation takes single numbers")
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        for name in "distance", "concentration":
            value = getattr(self, name)
            yield (value > 0) & (value < math.inf), f"{name} must be finite and above 0"

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        scale, second = self._mixture
        uniforms = open_uniform(key, (3, *sample_shape))
        return -scale * (jnp.log(uniforms[0]) + (uniforms[2] < second) * jnp.log(uniforms[1]))

    def log_prob(self, value: ArrayLike) -> Array:
        scale, second = self._mixture
        scaled = real(value) / scale
        density = jnp.log((1 - second + second * scaled) / scale) - scaled
        return jnp.where((scaled < 0) | jnp.isinf(scaled), -jnp.inf, density)

    def cdf(self, value: ArrayLike) -> Array:
        scale, second = self._mixture
        scaled = jnp.clip(real(value) / scale, 0, 1e4)
        return -jnp.expm1(-scaled) - second * scaled * jnp.exp(-scaled)

    @property
    def mean(self) -> Array:
        scale, second = self._mixture
        return real(scale * (1 + second))

    @property
    def bounds(self) -> tuple[Any, Any]:
        return 0.0, jnp.inf

    @property
    def _mixture(self) -> tuple[Any, Any]:
        """The rate is a scale times an exponential, plus a second one with some probability."""
        scale = (1 + self.concentration) / self.distance
        if self.ordering == "arrivals":
            return scale, 0.0
        return scale / 2, (1 + self.concentration) / (2 + self.concentration)


def require_ordering(ordering: Any) -> None:
    if not isinstance(ordering, str) or ordering not in ("permutations", "arrivals"):
        raise ValueError(f'ordering must be "permutations" or "arrivals"; got {ordering!r}')
