"""Distributions made from others: a foreign object, or one coordinate of a vector."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dpjax.core.numerics import real
from dpjax.core.pytree import static
from dpjax.distributions.base import Distribution, draw_shape
from dpjax.distributions.discrete import Discrete
from dpjax.distributions.families import Normal


def as_distribution(value: Any) -> Distribution:
    """`value` with the full `Distribution` interface."""
    if isinstance(value, Distribution):
        return value
    if isinstance(value, type) or not hasattr(value, "sample"):
        raise TypeError(
            "expected a distribution with sample(key, shape), such as "
            f"dpjax.distributions.Normal(0.0, 1.0) or one of NumPyro's; got {value!r}"
        )
    is_pytree = not jax.tree_util.all_leaves([value])
    return Foreign(value, None) if is_pytree else Foreign(None, value)


class Foreign(Distribution):
    """A NumPyro distribution, or any object with its method names.

    One that is a pytree is held in `traced`, so its parameters can be swept and differentiated.
    """

    traced: Any
    constant: Any = static()

    @property
    def wrapped(self) -> Any:
        return self.constant if self.traced is None else self.traced

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return real(self.wrapped.sample(key, sample_shape))

    def log_prob(self, value: ArrayLike) -> Array:
        return self.wrapped.log_prob(real(value))

    def cdf(self, value: ArrayLike) -> Array:
        value = jnp.floor(real(value)) if self._is_discrete else real(value)
        low, high = self.bounds
        below = (value < low) if self._is_discrete else (value <= low)
        # NumPyro's formulas give NaN or nonsense outside the support.
        outside = below | (value >= high)
        typical = jax.lax.stop_gradient(self.sample(jax.random.key(0)))
        try:
            inside = self.wrapped.cdf(jnp.where(outside, typical, value))
        except (AttributeError, NotImplementedError):
            raise TypeError(
                f"{type(self.wrapped).__name__} has no cdf, which CDFs, quantiles and the KL rules "
                "need of a base measure; choose a base that has one"
            ) from None
        # What still fails inside the support is overflow, far out in a tail.
        inside = jnp.where(jnp.isnan(inside) & (jnp.abs(value) > 1e15), value > 0, inside)
        return jnp.where(outside, ~below, inside)

    def log_mass(self, low: ArrayLike, high: ArrayLike) -> Array:
        if hasattr(self.wrapped, "log_mass"):
            return self.wrapped.log_mass(low, high)
        if not self._is_discrete:
            return super().log_mass(low, high)
        first, last = jnp.ceil(real(low)), jnp.ceil(real(high)) - 1
        first = jnp.maximum(first, self.bounds[0])
        # The first point's mass bounds the cell's from below where the CDFs round to 1.
        floor = jnp.where(
            first <= jnp.minimum(last, self.bounds[1]), self.log_prob(first), -jnp.inf
        )
        return jnp.fmax(jnp.log(jnp.maximum(self.cdf(last) - self.cdf(first - 1), 0)), floor)

    @property
    def mean(self) -> Array:
        return self._moment("mean")

    @property
    def variance(self) -> Array:
        return self._moment("variance")

    @property
    def bounds(self) -> tuple[Any, Any]:
        support = getattr(self.wrapped, "support", None)
        return getattr(support, "lower_bound", -jnp.inf), getattr(support, "upper_bound", jnp.inf)

    @property
    def _is_discrete(self) -> bool:
        return getattr(getattr(self.wrapped, "support", None), "is_discrete", False)

    def _moment(self, name: str) -> Array:
        try:
            moment = getattr(self.wrapped, name)
        except (AttributeError, NotImplementedError):
            return real(jnp.nan)
        return real(moment() if callable(moment) else moment)


def marginal(distribution: Distribution, axis: int) -> Distribution:
    """One coordinate of a distribution over vectors."""
    if isinstance(distribution, Discrete):
        return distribution.replace(atoms=distribution.atoms[:, axis])
    wrapped = distribution.wrapped if isinstance(distribution, Foreign) else None
    if type(wrapped).__name__ == "MultivariateNormal":
        return Normal(distribution.mean[axis], jnp.sqrt(distribution.variance[axis]))
    if wrapped is not None and type(wrapped).__name__ == "Independent":
        distribution = as_distribution(wrapped.base_dist)
    return Coordinate(distribution, axis, draw_shape(distribution)[0])


class Coordinate(Distribution):
    """One of the `size` coordinates of a distribution whose methods work coordinatewise."""

    joint: Distribution
    axis: int = static()
    size: int = static()

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self._pick(self.joint.sample(key, sample_shape))

    def log_prob(self, value: ArrayLike) -> Array:
        return self._pick(self.joint.log_prob(real(value)[..., None]))

    def cdf(self, value: ArrayLike) -> Array:
        return self._pick(self.joint.cdf(real(value)[..., None]))

    def log_mass(self, low: ArrayLike, high: ArrayLike) -> Array:
        return self._pick(self.joint.log_mass(real(low)[..., None], real(high)[..., None]))

    @property
    def mean(self) -> Array:
        return self._pick(self.joint.mean)

    @property
    def variance(self) -> Array:
        return self._pick(self.joint.variance)

    @property
    def bounds(self) -> tuple[Any, Any]:
        low, high = self.joint.bounds
        return self._pick(low), self._pick(high)

    def _pick(self, values: Array) -> Array:
        return jnp.broadcast_to(values, (*jnp.shape(values)[:-1], self.size))[..., self.axis]
