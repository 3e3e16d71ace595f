"""What a distribution offers, and the parts that follow from its CDF and density."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp
from jax.typing import ArrayLike

from dpjax.core.numerics import epsilon, invert, real
from dpjax.core.pytree import Pytree


class Distribution(Pytree):
    """A distribution with NumPyro's method names.

    A subclass gives `sample`, `log_prob` and `cdf`. Array parameters make a vector of independent
    coordinates, and every method then works coordinate by coordinate.
    """

    _closed_form: ClassVar[bool] = False
    """Whether this is continuous, with a formula for `icdf` and log tails that never underflow."""

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Independent draws, shape `sample_shape` followed by the parameters' shape."""
        raise NotImplementedError

    def log_prob(self, value: ArrayLike) -> Array:
        """The log density at `value`, broadcast likewise; minus infinity outside the support."""
        raise NotImplementedError

    def cdf(self, value: ArrayLike) -> Array:
        """P(X <= value), with `value` broadcast against the parameters."""
        raise NotImplementedError

    def icdf(self, probability: ArrayLike) -> Array:
        """The smallest value whose CDF reaches `probability`, broadcast against the parameters."""
        probability = real(probability)
        shape = jax.eval_shape(self.cdf, probability).shape
        low, high = self.bounds
        value = invert(self.cdf, jnp.broadcast_to(probability, shape))
        value = jnp.where(probability == 1, high, jnp.where(probability == 0, low, value))
        return only_probabilities(probability, jnp.clip(value, low, high))

    @property
    def mean(self) -> Array:
        """The mean, in the parameters' shape; NaN where there is none."""
        return real(jnp.nan)

    @property
    def variance(self) -> Array:
        """The variance, in the parameters' shape; infinite or NaN where there is none."""
        return real(jnp.nan)

    @property
    def bounds(self) -> tuple[Any, Any]:
        """The ends of the support, (low, high)."""
        return -jnp.inf, jnp.inf

    def log_mass(self, low: ArrayLike, high: ArrayLike) -> Array:
        """log P(low <= X < high), accurate for narrow cells and far tails.

        A difference of CDFs is zero for most neighbouring float32 samples. So wide cells subtract
        within the smaller tail, in logs, and narrow ones integrate the density.
        """
        low, high = (jnp.clip(real(edge), *self.bounds) for edge in (low, high))
        low, high, _ = jnp.broadcast_arrays(low, high, np.zeros(self._coordinate_shape()))
        ends = jnp.stack([low, high])
        (below_low, below_high), (above_low, above_high) = self._log_tails(ends)
        upper = above_low < below_high
        outer = jnp.where(upper, above_low, below_high)
        gap = jnp.where(upper, above_high, below_low) - outer
        by_tails = outer + jnp.log(-jnp.expm1(gap))
        resolved = (gap < -(epsilon() ** 0.25)) & (~upper | (by_tails > self._log_tail_floor()))
        width = high - low
        if self._closed_form:
            integral = self._log_narrow_integral(low, width)
        else:
            integral = self._log_tail_integral(jnp.where(upper, low, high), upper, width)
        value = jnp.where(resolved, by_tails, integral)
        return jnp.where(high <= low, -jnp.inf, value)

    @property
    def _central(self) -> Array:
        """Where a chain starts, if this is a hyperparameter's prior."""
        return self.mean

    def _coordinate_shape(self) -> tuple[int, ...]:
        return draw_shape(self)

    def _log_tails(self, value: Array) -> tuple[Array, Array]:
        """log P(X < value) and log P(X >= value)."""
        below = self.cdf(value)
        return jnp.log(below), jnp.log1p(-below)

    def _log_tail_floor(self) -> float:
        """The log of the smallest upper-tail mass that `_log_tails` resolves."""
        inherited = type(self)._log_tails is Distribution._log_tails
        return math.log(1e3 * epsilon()) if inherited else -math.inf

    def _log_narrow_integral(self, low: Array, width: Array) -> Array:
        """Gauss-Legendre on a cell over which the density hardly changes."""
        nodes, log_weights = _legendre(3, width.ndim)
        terms = self.log_prob(low + nodes * width) + log_weights
        return jnp.log(width) + logsumexp(terms, axis=0)

    def _log_tail_integral(self, inner: Array, upward: Array, width: Array) -> Array:
        """Gauss-Legendre outward from a cell's denser end, which may lie where the CDF is flat.

        The nodes start on the density's own scale and spread geometrically, so that they suit both
        exponential and polynomial tails.
        """
        _, slope = jax.jvp(self.log_prob, (inner,), (jnp.ones_like(inner),))
        scale = jnp.fmin(width, 1 / jnp.abs(jnp.where(jnp.isinf(slope), 0, slope)))
        span = jnp.fmin(jnp.log1p(width / scale), 10)
        nodes, log_weights = _legendre(32, inner.ndim)
        points = inner + jnp.where(upward, scale, -scale) * jnp.expm1(nodes * span)
        terms = self.log_prob(points) + nodes * span + log_weights
        value = jnp.log(scale * span) + logsumexp(terms, axis=0)
        # An unbounded cell with no slope lies where even the log density has underflowed.
        return jnp.where(jnp.isinf(scale), -jnp.inf, value)


def only_probabilities(probability: Array, value: Array) -> Array:
    """`value`, but NaN where `probability` is not one."""
    return jnp.where((probability >= 0) & (probability <= 1), value, jnp.nan)


def _legendre(count: int, ndim: int) -> tuple[Array, Array]:
    """Nodes on (0, 1) and their log weights, with `ndim` trailing axes of length 1."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    shape = (count,) + (1,) * ndim
    return real((nodes.reshape(shape) + 1) / 2), real(np.log(weights.reshape(shape) / 2))


def draw_shape(distribution: Distribution) -> tuple[int, ...]:
    """The shape of one draw."""
    return jax.eval_shape(lambda: distribution.sample(jax.random.key(0), ())).shape
