"""What the built-in families share, and the commonest continuous ones."""

import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special, stats
from jax.typing import ArrayLike

from dpjax.core.beta import log_beta_tail, stirling_error
from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement
from dpjax.core.variates import student_t
from dpjax.distributions.base import Distribution, only_probabilities

POSITIVE_PARAMETERS = "scale", "df", "concentration", "rate"
_NEVER_NEGATIVE = *POSITIVE_PARAMETERS, "concentration1", "concentration0", "total_count", "probs"


class Family(Distribution):
    """A distribution whose fields are all real parameters that broadcast together."""

    def __post_init__(self) -> None:
        self._make_real(*self._parameters)
        self._shape()
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        family = type(self).__name__
        for name in self._parameters:
            value = getattr(self, name)
            yield abs(value) < math.inf, f"{family} needs a finite {name}"
            if name in POSITIVE_PARAMETERS:
                yield value > 0, f"{family} needs a {name} above 0"

    @property
    def _parameters(self) -> tuple[str, ...]:
        """The fields in use."""
        return self._children

    def _shape(self, sample_shape: int | tuple[int, ...] = ()) -> tuple[int, ...]:
        leading = (sample_shape,) if isinstance(sample_shape, int) else tuple(sample_shape)
        return leading + jnp.broadcast_shapes(*map(jnp.shape, jax.tree.leaves(self)))

    def _coordinate_shape(self) -> tuple[int, ...]:
        return self._shape()

    def _each(self, value: ArrayLike) -> Array:
        return jnp.broadcast_to(real(value), self._shape())


def total_log_prob(distribution: Any, value: Any) -> Array:
    """The sum of `log_prob`, or minus infinity if a traced parameter has left its range.

    A formula may stay finite there. The range's end is allowed, since a rate can underflow to 0.
    """
    total = real(jnp.sum(distribution.log_prob(value)))
    for name in distribution._parameters if isinstance(distribution, Family) else ():
        if name in _NEVER_NEGATIVE:
            given = getattr(distribution, name)
            outside = (given < 0) | (given > 1) if name == "probs" else given < 0
            total = jnp.where(jnp.any(outside), -jnp.inf, total)
    return total


class Uniform(Family):
    """Uniform between `low` and `high`."""

    low: Any = 0.0
    high: Any = 1.0
    _closed_form = True

    def requirements(self) -> Iterable[Requirement]:
        yield from super().requirements()
        yield self.low < self.high, "Uniform needs low below high"
        yield self.high - self.low < math.inf, "Uniform needs a finite width"

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        shares = jax.random.uniform(key, self._shape(sample_shape))
        return self.low + shares * (self.high - self.low)

    def log_prob(self, value: ArrayLike) -> Array:
        return stats.uniform.logpdf(real(value), self.low, self.high - self.low)

    def cdf(self, value: ArrayLike) -> Array:
        return jnp.clip((real(value) - self.low) / (self.high - self.low), 0, 1)

    def icdf(self, probability: ArrayLike) -> Array:
        probability = real(probability)
        value = self.low + probability * (self.high - self.low)
        return only_probabilities(probability, jnp.where(probability == 1, self.high, value))

    def log_mass(self, low: ArrayLike, high: ArrayLike) -> Array:
        width = jnp.minimum(real(high), self.high) - jnp.maximum(real(low), self.low)
        return jnp.log(jnp.maximum(width, 0) / (self.high - self.low))

    @property
    def mean(self) -> Array:
        return real((self.low + self.high) / 2)

    @property
    def variance(self) -> Array:
        return real((self.high - self.low) ** 2 / 12)

    @property
    def bounds(self) -> tuple[Any, Any]:
        return self.low, self.high


class Normal(Family):
    """Normal with mean `loc` and standard deviation `scale`."""

    loc: Any = 0.0
    scale: Any = 1.0
    _closed_form = True

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.loc + self.scale * jax.random.normal(key, self._shape(sample_shape))

    def log_prob(self, value: ArrayLike) -> Array:
        return stats.norm.logpdf(real(value), self.loc, self.scale)

    def cdf(self, value: ArrayLike) -> Array:
        return stats.norm.cdf(real(value), self.loc, self.scale)

    def icdf(self, probability: ArrayLike) -> Array:
        return self.loc + self.scale * special.ndtri(real(probability))

    def _log_tails(self, value: Array) -> tuple[Array, Array]:
        score = (value - self.loc) / self.scale
        log_tail = special.log_ndtr(-jnp.abs(score), series_order=5)
        return orient_tails(score, log_tail)

    @property
    def mean(self) -> Array:
        return self._each(self.loc)

    @property
    def variance(self) -> Array:
        return self._each(self.scale**2)


class StudentT(Family):
    """`loc` plus `scale` times a Student t with `df` degrees of freedom."""

    df: Any
    loc: Any = 0.0
    scale: Any = 1.0

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.loc + self.scale * student_t(key, self.df, self._shape(sample_shape))

    def log_prob(self, value: ArrayLike) -> Array:
        score = (real(value) - self.loc) / self.scale
        return _student_log_density(real(self.df), score) - jnp.log(self.scale)

    def cdf(self, value: ArrayLike) -> Array:
        return jnp.exp(self._log_tails(real(value))[0])

    def _log_tails(self, value: Array) -> tuple[Array, Array]:
        df, score = real(self.df), (value - self.loc) / self.scale
        # Squares underflow in the middle, where the CDF is linear, and overflow far out.
        middle = jnp.abs(score) < 1e-8
        square, log_excess = _capped_square(jnp.where(middle | jnp.isinf(score), 1, score))
        log_part, is_inside = log_beta_tail(
            df / 2, real(0.5), df / (df + square), square / (df + square)
        )
        log_outside = jnp.log1p(-jnp.exp(jnp.where(is_inside, log_part, -1)))
        log_tail = jnp.where(is_inside, log_outside, log_part - df * log_excess) - math.log(2)
        distance = jnp.where(middle, jnp.where(score < 0, -score, score), 0)
        linear = jnp.log(0.5 - jnp.exp(_student_log_density(df, real(0))) * distance)
        log_tail = jnp.where(middle, linear, jnp.where(jnp.isinf(score), -jnp.inf, log_tail))
        return orient_tails(score, log_tail)

    @property
    def mean(self) -> Array:
        return self._each(jnp.where(self.df > 1, self.loc, jnp.nan))

    @property
    def variance(self) -> Array:
        finite = self.scale**2 * self.df / jnp.where(self.df > 2, self.df - 2, 1)
        return self._each(jnp.where(self.df > 2, finite, jnp.where(self.df > 1, jnp.inf, jnp.nan)))


class Cauchy(Family):
    """Cauchy with median `loc` and half-width `scale`. It has no mean."""

    loc: Any = 0.0
    scale: Any = 1.0
    _closed_form = True

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.loc + self.scale * jax.random.cauchy(key, self._shape(sample_shape))

    def log_prob(self, value: ArrayLike) -> Array:
        square, log_excess = _capped_square((real(value) - self.loc) / self.scale)
        return -jnp.log1p(square) - 2 * log_excess - jnp.log(jnp.pi * self.scale)

    def cdf(self, value: ArrayLike) -> Array:
        return jnp.arctan2(real(self.scale), self.loc - real(value)) / jnp.pi

    def icdf(self, probability: ArrayLike) -> Array:
        probability = real(probability)
        # Measuring the angle from the nearer end keeps the tails' digits.
        upper = probability > 0.5
        tail = jnp.where(upper, 1 - probability, probability)
        distance = jnp.sin(jnp.pi * (0.5 - tail)) / jnp.sin(jnp.pi * tail)
        value = self.loc + self.scale * jnp.where(upper, distance, -distance)
        return only_probabilities(probability, value)

    def _log_tails(self, value: Array) -> tuple[Array, Array]:
        offset = value - self.loc
        return orient_tails(
            offset, jnp.log(jnp.arctan2(real(self.scale), jnp.abs(offset)) / jnp.pi)
        )


class Gamma(Family):
    """Gamma with shape `concentration` and inverse scale `rate`."""

    concentration: Any
    rate: Any = 1.0

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return jax.random.gamma(key, self.concentration, self._shape(sample_shape)) / self.rate

    def log_prob(self, value: ArrayLike) -> Array:
        density = stats.gamma.logpdf(real(value), self.concentration, scale=1 / self.rate)
        return jnp.where(jnp.isinf(real(value)), -jnp.inf, density)

    def cdf(self, value: ArrayLike) -> Array:
        scaled = real(value) * self.rate
        # gammainc overflows near the largest floats, where the answer is long since 1.
        inside = special.gammainc(self.concentration, jnp.clip(scaled, jnp.finfo(float).tiny, 1e30))
        return jnp.where(scaled <= 0, 0, inside)

    def _log_tails(self, value: Array) -> tuple[Array, Array]:
        above = special.gammaincc(self.concentration, jnp.clip(value * self.rate, 0, 1e30))
        return jnp.log(self.cdf(value)), jnp.log(above)

    @property
    def mean(self) -> Array:
        return real(self.concentration / self.rate)

    @property
    def variance(self) -> Array:
        return real(self.concentration / self.rate**2)

    @property
    def bounds(self) -> tuple[Any, Any]:
        return 0.0, jnp.inf


class LogNormal(Family):
    """The exponential of a normal with mean `loc` and standard deviation `scale`."""

    loc: Any = 0.0
    scale: Any = 1.0
    _closed_form = True

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return jnp.exp(Normal(self.loc, self.scale).sample(key, sample_shape))

    def log_prob(self, value: ArrayLike) -> Array:
        outside = real(value) <= 0
        log = jnp.log(jnp.where(outside, 1, real(value)))
        return jnp.where(outside, -jnp.inf, stats.norm.logpdf(log, self.loc, self.scale) - log)

    def cdf(self, value: ArrayLike) -> Array:
        outside = real(value) <= 0
        log = jnp.log(jnp.where(outside, 1, real(value)))
        return jnp.where(outside, 0, stats.norm.cdf(log, self.loc, self.scale))

    def icdf(self, probability: ArrayLike) -> Array:
        return jnp.exp(Normal(self.loc, self.scale).icdf(probability))

    def _log_tails(self, value: Array) -> tuple[Array, Array]:
        return Normal(self.loc, self.scale)._log_tails(jnp.log(value))

    @property
    def mean(self) -> Array:
        return jnp.exp(real(self.loc + self.scale**2 / 2))

    @property
    def variance(self) -> Array:
        return jnp.expm1(real(self.scale**2)) * self.mean**2

    @property
    def bounds(self) -> tuple[Any, Any]:
        return 0.0, jnp.inf


def orient_tails(offset: Array, log_tail: Array) -> tuple[Array, Array]:
    """Both log tails of a symmetric distribution, from the smaller one."""
    log_rest = jnp.log1p(-jnp.exp(log_tail))
    return jnp.where(offset < 0, log_tail, log_rest), jnp.where(offset < 0, log_rest, log_tail)


def _capped_square(score: Array) -> tuple[Array, Array]:
    """The square of `score` capped short of overflow, and the log of the factor cut from it."""
    cap = 1e15
    return jnp.clip(score, -cap, cap) ** 2, jnp.log(jnp.maximum(jnp.abs(score) / cap, 1))


def _student_log_density(df: Array, score: Array) -> Array:
    # In Stirling's form the log gamma functions cancel exactly, however large df is.
    errors = stirling_error(jnp.stack([(df + 1) / 2, df / 2]))
    log_peak = errors[0] - errors[1] + (df * jnp.log1p(1 / df) - 1 - math.log(2 * math.pi)) / 2
    square, log_excess = _capped_square(score)
    return log_peak - (df + 1) * (jnp.log1p(square / df) / 2 + log_excess)
