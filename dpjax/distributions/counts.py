"""Families on the whole numbers. Draws and values are floats, as everywhere in dpjax."""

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
from dpjax.core.pytree import Requirement, as_real, require
from dpjax.core.special import log_rising
from dpjax.distributions.families import Family

_LARGE_RATE = 1e6
"""From here JAX's Poisson sampler loses its digits, and the normal is as good."""


class Counts(Family):
    """A subclass gives `_log_prob` and `_cdf` for counts within its bounds."""

    def log_prob(self, value: ArrayLike) -> Array:
        value = real(value)
        possible = (value >= 0) & (value <= self.bounds[1]) & (value % 1 == 0)
        masses = jnp.where(possible, self._log_prob(jnp.where(possible, value, 0)), -jnp.inf)
        return jnp.where(jnp.isnan(value), jnp.nan, masses)

    def cdf(self, value: ArrayLike) -> Array:
        count = jnp.floor(real(value))
        outside = (count < 0) | (count >= jnp.minimum(self.bounds[1], 1e30))
        return jnp.where(outside, count >= 0, self._cdf(jnp.where(outside, 0, count)))

    def log_mass(self, low: ArrayLike, high: ArrayLike) -> Array:
        first, last = jnp.maximum(jnp.ceil(real(low)), 0), jnp.ceil(real(high)) - 1
        # The first count's mass bounds the cell's from below where the CDFs round to 1.
        floor = jnp.where(first <= last, self.log_prob(first), -jnp.inf)
        return jnp.fmax(jnp.log(jnp.maximum(self.cdf(last) - self.cdf(first - 1), 0)), floor)

    @property
    def bounds(self) -> tuple[Any, Any]:
        return 0.0, jnp.inf

    def _log_prob(self, count: Array) -> Array:
        raise NotImplementedError

    def _cdf(self, count: Array) -> Array:
        raise NotImplementedError


class Poisson(Counts):
    """Poisson with mean `rate`."""

    rate: Any

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return _poisson(key, real(self.rate), self._shape(sample_shape))

    def _log_prob(self, count: Array) -> Array:
        return special.xlogy(count, self.rate) - self.rate - special.gammaln(count + 1)

    def _cdf(self, count: Array) -> Array:
        # gammaincc is slow or undefined far in the tail, where the answer is 1.
        rate = jnp.minimum(real(self.rate), 1e30)
        count = jnp.minimum(count, jnp.ceil(rate + 10 * jnp.sqrt(rate) + 30))
        return special.gammaincc(count + 1, rate)

    @property
    def mean(self) -> Array:
        return real(self.rate)

    @property
    def variance(self) -> Array:
        return real(self.rate)


class Trials(Counts):
    """Counts of successes, whose chance is given as either `probs` or `logits`."""

    probs: Any = None
    logits: Any = None

    def __post_init__(self) -> None:
        if (self.probs is None) == (self.logits is None):
            raise TypeError(f"{type(self).__name__} takes either probs= or logits=")
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        yield from super().requirements()
        if self.probs is not None:
            inside = (self.probs >= 0) & (self.probs <= 1)
            yield inside, f"{type(self).__name__} needs probs from 0 to 1; or give logits="

    @property
    def _parameters(self) -> tuple[str, ...]:
        unused = "logits" if self.logits is None else "probs"
        return tuple(name for name in self._children if name != unused)

    @property
    def _chances(self) -> tuple[Array, Array]:
        """Of a success and of a failure."""
        if self.logits is None:
            return real(self.probs), 1 - real(self.probs)
        return jax.nn.sigmoid(real(self.logits)), jax.nn.sigmoid(-real(self.logits))

    def _log_chance(self, successes: Any, failures: Any) -> Array:
        if self.logits is None:
            return special.xlogy(successes, self.probs) + special.xlog1py(failures, -self.probs)
        logits = real(self.logits)
        # One exponential serves both terms and their gradient, and no large terms cancel.
        size = jnp.where(logits > 0, logits, -logits)
        against = jnp.where(logits > 0, failures, successes)
        return -against * size - (successes + failures) * jnp.log1p(jnp.exp(-size))


class Bernoulli(Trials):
    """1 with the chance `probs`, or the log odds `logits`, and otherwise 0."""

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return real(jax.random.uniform(key, self._shape(sample_shape)) < self.mean)

    def _log_prob(self, count: Array) -> Array:
        return self._log_chance(count, 1 - count)

    def _cdf(self, count: Array) -> Array:
        return self._chances[1] + count

    @property
    def mean(self) -> Array:
        return self._chances[0]

    @property
    def variance(self) -> Array:
        return jnp.multiply(*self._chances)

    @property
    def bounds(self) -> tuple[Any, Any]:
        return 0.0, 1.0


class Binomial(Trials):
    """The successes in `total_count` trials, each with the chance `probs` or log odds `logits`."""

    total_count: Any = 1.0

    def __init__(self, total_count: Any = 1, probs: Any = None, logits: Any = None) -> None:
        self._assign(total_count=total_count, probs=probs, logits=logits)
        self.__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        yield from super().requirements()
        whole = (self.total_count >= 0) & (self.total_count % 1 == 0)
        yield whole, "Binomial needs a whole total_count of at least 0"

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        shape = self._shape(sample_shape)
        return jax.random.binomial(key, real(self.total_count), self._chances[0], shape)

    def _log_prob(self, count: Array) -> Array:
        failures = self.total_count - count
        fewer, more = jnp.minimum(count, failures), jnp.maximum(count, failures)
        orders = log_rising(more + 1, fewer) - special.gammaln(fewer + 1)
        return orders + self._log_chance(count, failures)

    def _cdf(self, count: Array) -> Array:
        return _trials_cdf(count, self.total_count - count, *self._chances)

    @property
    def mean(self) -> Array:
        return self.total_count * self._chances[0]

    @property
    def variance(self) -> Array:
        return self.mean * self._chances[1]

    @property
    def bounds(self) -> tuple[Any, Any]:
        return 0.0, self.total_count


class NegativeBinomial(Trials):
    """The successes before `total_count` failures, which need not be a whole number.

    A success has the chance `probs`, or the log odds `logits`. SciPy's `p` is 1 - `probs`.
    """

    total_count: Any = 1.0

    def __init__(self, total_count: Any, probs: Any = None, logits: Any = None) -> None:
        self._assign(total_count=total_count, probs=probs, logits=logits)
        self.__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        yield from super().requirements()
        yield self.total_count > 0, "NegativeBinomial needs a total_count above 0"
        yield self.probs is None or self.probs < 1, "NegativeBinomial needs probs below 1"

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        (rate_key, count_key), shape = jax.random.split(key), self._shape(sample_shape)
        rates = jax.random.gamma(rate_key, self.total_count, shape) * jnp.divide(*self._chances)
        return _poisson(count_key, rates, shape)

    def _log_prob(self, count: Array) -> Array:
        orders = log_rising(self.total_count, count) - special.gammaln(count + 1)
        return orders + self._log_chance(count, self.total_count)

    def _cdf(self, count: Array) -> Array:
        return _trials_cdf(count, self.total_count, *self._chances)

    @property
    def mean(self) -> Array:
        return self.total_count * jnp.divide(*self._chances)

    @property
    def variance(self) -> Array:
        return self.mean / self._chances[1]


def NegativeBinomial2(mean: Any, concentration: Any) -> NegativeBinomial:
    """A negative binomial with this `mean`, and the variance mean + mean ** 2 / `concentration`."""
    mean, concentration = as_real(mean, "mean"), as_real(concentration, "concentration")
    fine = (mean > 0) & (mean < math.inf) & (concentration > 0) & (concentration < math.inf)
    require([(fine, "NegativeBinomial2 needs a finite mean and concentration above 0")])
    return NegativeBinomial(concentration, logits=jnp.log(mean) - jnp.log(concentration))


def _trials_cdf(successes: Array, failures: Any, chance: Array, against: Array) -> Array:
    """P(at most so many successes come before so many failures), from the smaller chance."""
    is_rare = chance < against
    first = jnp.where(is_rare, successes + 1, failures)
    tail = beta_cdf(
        first, jnp.where(is_rare, failures, successes + 1), jnp.minimum(chance, against)
    )
    return jnp.where(is_rare, 1 - tail, tail)


def _poisson(key: Array, rate: Array, shape: tuple[int, ...]) -> Array:
    exact_key, normal_key = jax.random.split(key)
    exact = real(jax.random.poisson(exact_key, jnp.minimum(rate, _LARGE_RATE), shape))
    rough = jnp.round(rate * (1 + jax.random.normal(normal_key, shape) / jnp.sqrt(rate)))
    return jnp.where(rate < _LARGE_RATE, exact, rough)
