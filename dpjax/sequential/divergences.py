"""How far one sample moves the posterior, in forms that do not cancel in float32.

The cell divergences take the log of the count m in the sample's cell before the update, and the
total weight w before it (the paper's v - 1). A count of zero gives infinity for (19) and (21).
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import digamma, gammaln
from jax.typing import ArrayLike

from dpjax.core.numerics import epsilon, real


def dirichlet_kl(first: ArrayLike, second: ArrayLike) -> Array:
    """KL(Dirichlet(first) || Dirichlet(second)) along the last axis (Lemma 1)."""
    first, second = real(first), real(second)
    total = first.sum(-1, keepdims=True)
    cells = gammaln(second) - gammaln(first) + (first - second) * (digamma(first) - digamma(total))
    return gammaln(first.sum(-1)) - gammaln(second.sum(-1)) + cells.sum(-1)


def dirichlet_step(log_count: Array, before: Array) -> Array:
    """(19): the induced Dirichlet, new against old."""
    return jnp.maximum(_digamma_gap(log_count) - _digamma_gap(jnp.log(before)), 0)


def predictive_step(log_count: Array, before: Array) -> Array:
    """(21): the predictive on the partition, new against old."""
    return jnp.maximum(_excess(log_count) - _excess(jnp.log(before)), 0) / (before + 1)


def reverse_step(log_count: Array, before: Array) -> Array:
    """(22): the predictive on the partition, old against new. An empty cell gives (26)."""
    return jnp.maximum(_shortfall(log_count) - _shortfall(jnp.log(before)), 0) / before


def partition_free_step(before: Array) -> Array:
    """(26): the predictive itself, old against new."""
    return jnp.log1p(1 / before)


def gaussian_step(square_score: Array, before: Array) -> Array:
    """(53): moment-matched normals, new against old, for a sample's squared z-score."""
    share = 1 / (before + 1)
    growth = share * (square_score * (1 - share) - 1)
    series = growth**2 * jnp.polyval(real([(-1) ** k / (k + 2) for k in range(9, -1, -1)]), growth)
    gap = jnp.where(jnp.abs(growth) < 0.03, series, growth - jnp.log1p(growth))
    return (gap + share**2 * square_score) / 2


def look_ahead_risk(counts: Array, horizon: int) -> Array:
    """(14): the expected (19), summed over the next `horizon` samples, for counts [..., K].

    Each cell's future gain is beta-binomial, so its law is carried forward one sample at a time.
    """
    total = counts.sum(-1, keepdims=True)[..., None]
    future = counts[..., None] + jnp.arange(horizon)
    # An empty cell is never hit, so its infinite divergence must not meet its zero probability.
    log_future = jnp.log(jnp.where(future > 0, future, 1))
    gaps = _digamma_gap(log_future)

    def ahead(gains: Array, step: Array) -> tuple[Array, Array]:
        hits = gains * future / (total + step)
        risk = hits * (gaps - _digamma_gap(jnp.log(total + step)))
        return gains - hits + jnp.roll(hits, 1, axis=-1), risk.sum((-2, -1))

    start = jnp.zeros_like(future).at[..., 0].set(1)
    return jax.lax.scan(ahead, start, jnp.arange(horizon))[1].sum(0)


def _with_series(log_count: Array, coefficients: list[float]) -> tuple[Array, Array, Array]:
    """The count, whether it is large, and the series in its reciprocal (no constant term)."""
    count = jnp.exp(log_count)
    single = epsilon() > 1e-10
    series = jnp.zeros_like(count)
    for coefficient in reversed(coefficients[: 7 if single else None]):
        series = (series + coefficient) / count
    return count, count > (8 if single else 40), series


def _log_ratio(log_count: Array, count: Array) -> Array:
    """log(1 + 1 / m), also where m has underflowed."""
    return jnp.where(log_count < -40, -log_count, jnp.log1p(1 / count))


def _excess(log_count: Array) -> Array:
    """(1 + m) log(1 + 1 / m) - 1."""
    terms = [(-1) ** (k + 1) / (k * (k + 1)) for k in range(1, 11)]
    count, large, series = _with_series(log_count, terms)
    return jnp.where(large, series, (1 + count) * _log_ratio(log_count, count) - 1)


def _shortfall(log_count: Array) -> Array:
    """1 - m log(1 + 1 / m)."""
    count, large, series = _with_series(log_count, [(-1) ** k / (k + 2) for k in range(10)])
    direct = jnp.where(log_count == -math.inf, 1, 1 - count * _log_ratio(log_count, count))
    return jnp.where(large, series, direct)


def _digamma_gap(log_count: Array) -> Array:
    """digamma(m + 1) - log m."""
    terms = [1 / 2, -1 / 12, 0, 1 / 120, 0, -1 / 252, 0, 1 / 240, 0, -1 / 132]
    count, large, series = _with_series(log_count, terms)
    return jnp.where(large, series, digamma(count + 1) - log_count)
