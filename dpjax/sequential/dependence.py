"""Notice autocorrelation in samples that a rule takes to be independent."""

import math
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.numerics import per_row, real
from dpjax.core.pytree import is_concrete
from dpjax.core.warning import warn
from dpjax.sequential import skewness
from dpjax.sequential.moments import Moments

_SCORE, _FALSE_ALARMS = 2.8, 0.003
"""The normal score beyond which a correlation is clear, and how often chance gets there."""

_HARMLESS = 0.03
"""A correlation this small widens an interval by about as much."""


class AutocorrelationWarning(UserWarning):
    """A rule for independent samples met correlated ones."""


class Stream(NamedTuple):
    """Sums over all of a run's samples, for each coordinate.

    Attributes:
        skewness: of their mean.
        steps: the sum of the squared differences between successive samples.
    """

    moments: Moments
    skewness: Array
    steps: Array
    last: Array

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Self:
        zeros = jnp.zeros(shape, float)
        return cls(Moments.empty(shape), zeros, zeros, zeros)

    def add(self, samples: Array, count: Array) -> Self:
        """With the first `count` of `samples` [N, ...]."""
        if not len(samples):
            return self
        taken = jnp.arange(len(samples)) < count
        before = jnp.where(self.moments.weight > 0, self.last, samples[0])
        values = jnp.concatenate([before[None], samples])
        steps = jnp.where(per_row(taken, samples), jnp.diff(values, axis=0), 0)
        return type(self)(
            self.moments.add(samples, count),
            skewness.added(self.moments, self.skewness, samples, real(taken)),
            self.steps + (steps**2).sum(0),
            values[count],
        )

    @property
    def autocorrelated(self) -> Array:
        """Whether any coordinate's lag-one correlation is clearly positive (von Neumann 1941)."""
        count, scatter = jnp.maximum(self.moments.weight, 1), self.moments.scatter
        correlation = 1 - self.steps / jnp.where(scatter > 0, 2 * scatter, 1)
        score = math.sqrt(_SCORE**2 + 2 * math.log(scatter.size))
        # Two outliers side by side look like correlation; this is the Cornish-Fisher term for them.
        limit = score / jnp.sqrt(count) + (score**2 - 1) / 6 * self.skewness**2
        return jnp.any((scatter > 0) & (correlation > jnp.maximum(limit, _HARMLESS)))


def is_beyond_chance(autocorrelated: np.ndarray) -> bool:
    """Whether more of these runs or intervals are flagged than independent ones would be."""
    expected = _FALSE_ALARMS * autocorrelated.size
    return bool(autocorrelated.sum() > expected + 3 * math.sqrt(expected) + 0.7)


def warn_if_autocorrelated(autocorrelated: Array) -> None:
    if is_concrete(autocorrelated) and is_beyond_chance(np.asarray(autocorrelated)):
        warn(
            "the samples are autocorrelated, but the rule takes them to be independent, so it "
            "stops too soon and its intervals are too narrow; use a precision rule with "
            "correlated=True",
            AutocorrelationWarning,
        )
