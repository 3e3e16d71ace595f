"""The Beta distribution function for any counts, in either precision.

`jax.scipy.special.betainc` subtracts log gamma functions, which in float32 leaves no digits by
a + b = 1e6. It is also slow to compile, and has no derivative in the counts.
"""

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import special

from dpjax.core.numerics import epsilon, first_true, real


def beta_cdf(a: Array, b: Array, x: Array) -> Array:
    """P(Beta(a, b) <= x), where a zero count means a point mass at 0 or 1.

    A continued fraction serves while either count is small, and a saddlepoint when both are large.
    """
    # Unbroadcast, the counts' own terms stay outside a search over x.
    a, b, x = real(a), real(b), real(x)
    regular = (a > 0) & (b > 0) & (x > 0) & (x < 1)
    limit = jnp.where(jnp.isnan(a + b + x), jnp.nan, (x >= 1) | ((a <= 0) & (x >= 0)))
    a, b = jnp.where(a > 0, a, 1), jnp.where(b > 0, b, 1)
    x = jnp.where((x > 0) & (x < 1), x, 0.5)

    log_tail, is_upper = log_beta_tail(a, b, x, 1 - x)
    by_fraction = jnp.where(is_upper, 1 - jnp.exp(log_tail), jnp.exp(log_tail))
    value = jnp.where(jnp.minimum(a, b) < _reach()[0], by_fraction, _saddlepoint(a, b, x))
    return jnp.where(regular, jnp.clip(value, 0, 1), limit)


def beta_quantile(a: Array, b: Array, probability: Array) -> Array:
    """The inverse of `beta_cdf`."""
    zero = jnp.zeros(jnp.broadcast_shapes(*map(jnp.shape, (a, b, probability))), float)
    found = first_true(lambda x: beta_cdf(a, b, x) >= probability, zero, zero + 1)
    return jnp.where(jnp.isnan(a + b + probability), jnp.nan, found)


def log_beta_tail(a: Array, b: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """The log of one tail of Beta(a, b) at x, and whether it is the upper one.

    The continued fraction is DiDonato and Morris's (1992). One count must be small, as `_reach`
    says. The caller gives y = 1 - x, since it may know more of its digits.
    """
    total = a + b
    errors = stirling_error(jnp.stack(jnp.broadcast_arrays(total, a, b)))
    excess = a * y - b * x
    log_front = (
        a * _log_ratio(x, a / total, -excess / a)
        + b * _log_ratio(y, b / total, excess / b)
        + jnp.log(jnp.minimum(a, b) * (jnp.maximum(a, b) / total) / (2 * math.pi)) / 2
        + (errors[0] - errors[1] - errors[2])
    )
    is_upper = excess < x - y
    a, b, x = jnp.where(is_upper, b, a), jnp.where(is_upper, a, b), jnp.where(is_upper, y, x)
    excess = jnp.where(is_upper, -excess, excess)

    def wrap(rest: Array, m: Array) -> tuple[Array, None]:
        odd = a + (2 * m - 1)
        shared = m * (b - m) * x / odd
        above = shared * (a + (m - 1)) * ((total + (m - 1)) * x / odd)
        below = m + shared + (a + m) / (odd + 2) * (excess + 1 + m * (2 - x))
        return above / (below + rest), None

    rest, _ = lax.scan(wrap, jnp.zeros_like(excess), jnp.arange(_reach()[1], 0, -1, dtype=float))
    return log_front - jnp.log(a / (a + 1) * (excess + 1) + rest), is_upper


def stirling_error(z: Array) -> Array:
    """log gamma(z) less Stirling's formula for it."""
    large = z > (3 if epsilon() > 1e-10 else 15)
    low, high = jnp.where(large, 1, z), jnp.where(large, z, 1)
    direct = special.gammaln(low) - (low - 0.5) * jnp.log(low) + low - math.log(2 * math.pi) / 2
    series = jnp.polyval(real([1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12]), high**-2) / high
    return jnp.where(large, series, direct)


def _reach() -> tuple[float, int]:
    """The smaller count up to which the fraction is used, and the terms that it then needs."""
    return (100.0, 24) if epsilon() > 1e-10 else (5e3, 96)


def _log_ratio(value: Array, centre: Array, change: Array) -> Array:
    """log(value / centre), given that ratio less one."""
    near = jnp.abs(change) < 0.5
    return jnp.where(near, jnp.log1p(jnp.where(near, change, 0)), jnp.log(value) - jnp.log(centre))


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
    value = special.erfc(-root / math.sqrt(2)) / 2
    value -= jnp.exp(-(root**2) / 2) / math.sqrt(2 * math.pi) * correction
    return jnp.where(jnp.isfinite(root), value, score > 0)


def _log_cubic(u: Array) -> Array:
    """(log(1 + u) - u + u^2 / 2) / u^3."""
    small = jnp.abs(u) < 0.1
    safe = jnp.where(small, 1, u)
    series = jnp.polyval(real([(-1) ** k / (k + 3) for k in range(13, -1, -1)]), u)
    return jnp.where(small, series, (jnp.log1p(safe) - safe + safe**2 / 2) / safe**3)
