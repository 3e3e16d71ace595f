"""The Beta distribution function for any counts, in either precision."""

import jax.numpy as jnp
from jax import Array
from jax.scipy import special, stats

from dpjax.core.numerics import epsilon, first_true, real


def beta_cdf(a: Array, b: Array, x: Array) -> Array:
    """P(Beta(a, b) <= x), where a zero count means a point mass at 0 or 1.

    `betainc` subtracts log gamma functions, which in float32 leaves no digits by a + b = 1e6. Large
    totals therefore use a gamma limit when one count is small and a saddlepoint otherwise.
    """
    a, b, x = jnp.broadcast_arrays(real(a), real(b), real(x))
    large_total, small_count = (1e3, 20.0) if epsilon() > 1e-10 else (1e6, 1e3)
    regular = (a > 0) & (b > 0) & (x > 0) & (x < 1)
    limit = (x >= 1) | ((a <= 0) & (x >= 0))
    a, b, x = (jnp.where(regular, value, 0.5) for value in (a, b, x))

    exact = a + b < large_total
    lopsided = ~exact & (jnp.minimum(a, b) < small_count)
    # The iterative functions get easy arguments wherever their result is not used.
    by_fraction = special.betainc(jnp.where(exact, a, 1), jnp.where(exact, b, 1), x)
    few = jnp.where(lopsided, jnp.minimum(a, b), 1)
    distance = -jnp.where(a < b, jnp.log1p(-x), jnp.log(x)) * (jnp.maximum(a, b) + (few - 1) / 2)
    below = special.gammainc(few, jnp.where(lopsided, distance, 1))
    by_gamma = jnp.where(a < b, below, 1 - below)
    value = jnp.where(exact, by_fraction, jnp.where(lopsided, by_gamma, _saddlepoint(a, b, x)))
    return jnp.where(regular, value, limit)


def beta_quantile(a: Array, b: Array, probability: Array) -> Array:
    """The inverse of `beta_cdf`."""
    zero = jnp.zeros(jnp.broadcast_shapes(*map(jnp.shape, (a, b, probability))), float)
    return first_true(lambda x: beta_cdf(a, b, x) >= probability, zero, zero + 1)


def _saddlepoint(a: Array, b: Array, x: Array) -> Array:
    """Lugannani and Rice's approximation; its error falls as min(a, b) ** -1.5."""
    total = a + b
    mean, rest = a / total, b / total
    shift = jnp.where(a < b, x - mean, rest - (1 - x))
    spread = jnp.sqrt(mean * rest / total)
    score = shift / spread
    # The deviance is score^2 (1 + score * skew); keeping that form avoids 0/0 at the mean.
    skew = mean / rest * _log_cubic(-shift / rest) - rest / mean * _log_cubic(shift / mean)
    skew = 2 * spread * skew
    stretch = jnp.sqrt(1 + score * skew)
    root = score * stretch
    correction = skew / (stretch * (1 + stretch))
    value = stats.norm.cdf(root) - stats.norm.pdf(root) * correction
    return jnp.clip(jnp.where(jnp.isfinite(root), value, score > 0), 0, 1)


def _log_cubic(u: Array) -> Array:
    """(log(1 + u) - u + u^2 / 2) / u^3."""
    small = jnp.abs(u) < 0.1
    safe = jnp.where(small, 1, u)
    series = jnp.polyval(real([(-1) ** k / (k + 3) for k in range(13, -1, -1)]), u)
    return jnp.where(small, series, (jnp.log1p(safe) - safe + safe**2 / 2) / safe**3)
