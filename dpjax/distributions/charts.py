"""Unconstrained coordinates for any continuous prior, and a normal that resembles it in them."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.numerics import real
from dpjax.core.special import times
from dpjax.core.triangles import solve_lower
from dpjax.distributions.adapters import as_distribution, is_discrete
from dpjax.distributions.base import Distribution
from dpjax.distributions.families import total_log_prob
from dpjax.distributions.learnable import by_support

_EXACTLY_NORMAL = "Normal", "LogNormal", "MultivariateNormal"


def shape_of(distribution: Any) -> tuple[int, ...]:
    """The shape of one draw."""
    if hasattr(distribution, "batch_shape"):
        return (*distribution.batch_shape, *distribution.event_shape)
    return as_distribution(distribution)._coordinate_shape()


class Chart:
    """A map from real numbers, the `free` coordinates, onto a prior's support.

    Where the support is the whole line the map is the identity, whatever the prior's parameters.
    """

    def __init__(self, prior: Any) -> None:
        self.prior, inner = prior, getattr(prior, "wrapped", prior)
        while type(inner).__name__ in ("Independent", "ExpandedDistribution"):
            inner = inner.base_dist
        self._inner, self._entries = inner, as_distribution(inner)
        support: Any = getattr(inner, "support", None)
        while hasattr(support, "base_constraint"):
            support = support.base_constraint
        self._bijection = None
        if getattr(support, "event_dim", 0) and not support.is_discrete:
            from numpyro.distributions import biject_to

            self._bijection = biject_to(inner.support)

    @property
    def is_discrete(self) -> bool:
        return is_discrete(self._entries)

    @property
    def is_normal(self) -> bool:
        """Whether the scores are exactly standard normal."""
        kind = type(self._inner)
        return (
            kind.__module__.startswith(("dpjax.", "numpyro.")) and kind.__name__ in _EXACTLY_NORMAL
        )

    def free_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(self._bijection.inverse_shape(shape)) if self._bijection else shape

    def value(self, free: Array) -> tuple[Array, Array]:
        """The value at some coordinates, and their log density."""
        if self._bijection:
            value = self._bijection(free)
            log_slope = self._bijection.log_abs_det_jacobian(free, value)
        else:
            value, log_slope = by_support(self._entries, free, _between, _beyond, _unbounded)
        return value, total_log_prob(self.prior, value) + jnp.sum(log_slope)

    def free(self, value: Array) -> Array:
        """The inverse of `value`, kept finite for a value on a bound."""
        if self._bijection:
            return self._bijection.inv(value)
        return by_support(
            self._entries,
            value,
            lambda low, high, value: _log_gap(low, 1, value) - _log_gap(high, -1, value),
            _log_gap,
            lambda centre, spread, value: value,
        )

    def from_scores(self, scores: Array) -> tuple[Array, Array, Array]:
        """The value and coordinates at the resembling normal's scores, and their log density."""
        centre, spread, is_matrix = self._normal()
        if is_matrix:
            free = centre + jnp.vectorize(times, signature="(n,n),(n)->(n)")(spread, scores)
            spread = jnp.diagonal(spread, axis1=-2, axis2=-1)
        else:
            free = centre + spread * scores
        if self.is_normal:
            # From the value, a spread below the centre's rounding would give nonsense.
            value = jnp.exp(free) if type(self._inner).__name__ == "LogNormal" else free
            log_density = -jnp.sum(scores**2 + math.log(2 * math.pi)) / 2
            return value, free, jnp.where(jnp.all(spread > 0), log_density, -jnp.inf)
        value, log_density = self.value(free)
        return value, free, log_density + jnp.log(jnp.broadcast_to(spread, scores.shape)).sum()

    def scores(self, free: Array) -> Array:
        """The inverse of `from_scores`."""
        centre, spread, is_matrix = self._normal()
        if is_matrix:
            return jnp.vectorize(solve_lower, signature="(n,n),(n)->(n)")(spread, free - centre)
        return (free - centre) / spread

    def _normal(self) -> tuple[Any, Any, bool]:
        """Its centre, its spread, and whether that is a lower triangle."""
        inner = self._inner
        if self._bijection:
            return 0.0, 1.0, False
        if hasattr(inner, "loc") and hasattr(inner, "scale_tril"):
            return inner.loc, inner.scale_tril, True
        is_whole_line = all(type(end) is float and math.isinf(end) for end in self._entries.bounds)
        is_located = hasattr(inner, "loc") and hasattr(inner, "scale")
        if is_located and (is_whole_line or type(inner).__name__ == "LogNormal"):
            return inner.loc, inner.scale, False
        return *_matched(self._entries, getattr(inner, "scale", 1.0)), False


def _matched(prior: Distribution, scale: Any) -> tuple[Array, Array]:
    """The centre and spread in free coordinates, from the prior's moments if it has them."""
    known = jnp.isfinite(prior.mean) & jnp.isfinite(prior.variance) & (prior.variance > 0)
    mean, variance = jnp.where(known, prior.mean, 0), jnp.where(known, prior.variance, 1)

    def between(low: Array, high: Array, _: Array) -> tuple[Array, Array]:
        share = jnp.where(known, (mean - low) / (high - low), 0.5)
        spread = jnp.sqrt(variance) / (high - low) / (share * (1 - share))
        return jnp.log(share / (1 - share)), jnp.where(known, 1.5 * spread, 1.5)

    def beyond(end: Array, sign: Any, _: Array) -> tuple[Array, Array]:
        gap = jnp.where(known, jnp.abs(mean - end), scale)
        log_variance = jnp.where(known, jnp.log1p(variance / gap**2), 1)
        return jnp.log(gap) - log_variance / 2, jnp.sqrt(log_variance)

    return by_support(prior, mean, between, beyond, lambda *_: (mean, jnp.sqrt(variance)))


def _between(low: Array, high: Array, free: Array) -> tuple[Array, Array]:
    value = low + (high - low) * jax.nn.sigmoid(free)
    log_slope = jnp.log(high - low) + jax.nn.log_sigmoid(free) + jax.nn.log_sigmoid(-free)
    # A value that rounds onto a bound has no way back, so it is ruled out.
    return value, jnp.where((value > low) & (value < high), log_slope, -jnp.inf)


def _beyond(end: Array, sign: Any, free: Array) -> tuple[Array, Array]:
    value = end + sign * jnp.exp(free)
    return value, jnp.where(value != end, free, -jnp.inf)


def _unbounded(centre: Array, spread: Array, free: Array) -> tuple[Array, Array]:
    return free, real(0)


def _log_gap(end: Array, sign: Any, value: Array) -> Array:
    # A gap that rounds to nothing would rule the value out, and with it every move from there.
    limits = jnp.finfo(end.dtype)
    least = jnp.maximum(4 * limits.eps * jnp.abs(end), limits.tiny**0.4)
    return jnp.log(jnp.maximum(sign * (value - end), least))
