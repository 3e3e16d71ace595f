"""What a distribution offers, and the parts that follow from its CDF and density."""

import math
from typing import Any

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

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Independent draws, shape `sample_shape` followed by the parameters' shape."""
        raise NotImplementedError

    def log_prob(self, value: ArrayLike) -> Array:
        """The log density; minus infinity outside the support."""
        raise NotImplementedError

    def cdf(self, value: ArrayLike) -> Array:
        """P(X <= value)."""
        raise NotImplementedError

    def icdf(self, probability: ArrayLike) -> Array:
        """The smallest value whose CDF reaches `probability`."""
        probability = real(probability)
        shape = jax.eval_shape(self.cdf, probability).shape
        return jnp.clip(invert(self.cdf, jnp.broadcast_to(probability, shape)), *self.bounds)

    @property
    def mean(self) -> Array:
        """The mean; NaN where there is none."""
        return real(jnp.nan)

    @property
    def variance(self) -> Array:
        """The variance; infinite or NaN where there is none."""
        return real(jnp.nan)

    @property
    def bounds(self) -> tuple[Any, Any]:
        """The ends of the support."""
        return -jnp.inf, jnp.inf

    def log_mass(self, low: ArrayLike, high: ArrayLike) -> Array:
        """log P(low <= X < high), accurate for narrow cells and far tails.

        A difference of CDFs is zero for most neighbouring float32 samples. So wide cells subtract
        within the smaller tail, in logs, and narrow ones integrate the density.
        """
        low, high = (jnp.clip(real(edge), *self.bounds) for edge in (low, high))
        (below_low, above_low), (below_high, above_high) = map(self._log_tails, (low, high))
        upper = above_low < below_high
        outer = jnp.where(upper, above_low, below_high)
        gap = jnp.where(upper, above_high, below_low) - outer
        by_tails = outer + jnp.log(-jnp.expm1(gap))
        resolved = (gap < -(epsilon() ** 0.25)) & (~upper | (by_tails > self._log_tail_floor()))
        value = jnp.where(resolved, by_tails, self._log_integral(low, high))
        return jnp.where(high > low, value, -jnp.inf)

    def _log_tails(self, value: Array) -> tuple[Array, Array]:
        """log P(X < value) and log P(X >= value)."""
        below = self.cdf(value)
        return jnp.log(below), jnp.log1p(-below)

    def _log_tail_floor(self) -> float:
        """The log of the smallest upper-tail mass that `_log_tails` resolves."""
        inherited = type(self)._log_tails is Distribution._log_tails
        return math.log(1e3 * epsilon()) if inherited else -math.inf

    def _log_integral(self, low: Array, high: Array) -> Array:
        """Gauss-Legendre on a bounded cell; on an unbounded one, an exponential tail."""
        bounded = jnp.isfinite(high - low)
        end = jnp.where(jnp.isfinite(low), low, high)
        width = jnp.where(bounded, high - low, 0)
        terms = [
            self.log_prob(end + float(node + 1) / 2 * width) + math.log(weight / 2)
            for node, weight in zip(*np.polynomial.legendre.leggauss(3), strict=True)
        ]
        _, slope = jax.jvp(self.log_prob, (end,), (jnp.ones_like(end),))
        reach = jnp.where(bounded, width, 1 / jnp.abs(slope))
        return logsumexp(jnp.stack(terms), axis=0) + jnp.log(reach)


def draw_shape(distribution: Distribution) -> tuple[int, ...]:
    """The shape of one draw."""
    return jax.eval_shape(lambda: distribution.sample(jax.random.key(0), ())).shape
