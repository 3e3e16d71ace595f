"""How far one sample moves the posterior, in forms that do not cancel in float32.

The cell divergences take the count m in the sample's cell before the update, and the
total weight w before it (the paper's v - 1). A count of zero gives infinity for (19) and (21).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import digamma, gammaln
from jax.typing import ArrayLike

from dpjax.core.numerics import epsilon, real
from dpjax.core.promotion import promoting

_TINY = 1e-20


class Count(NamedTuple):
    """A cell's count, and its log for when it is below 1e-20 and may have underflowed."""

    value: Array
    log_if_tiny: Array

    @classmethod
    def of(cls, log_base: Array, samples: Array) -> "Count":
        """The base's share, given in logs, plus the samples'."""
        return cls(jnp.exp(log_base) + samples, log_base)

    @classmethod
    def plain(cls, value: Array) -> "Count":
        return cls(value, jnp.log(value))


@promoting
def dirichlet_kl(first: ArrayLike, second: ArrayLike) -> Array:
    """KL(Dirichlet(first) || Dirichlet(second)) along the last axis (Lemma 1)."""
    first, second = real(first), real(second)
    total = first.sum(-1, keepdims=True)
    cells = gammaln(second) - gammaln(first) + (first - second) * (digamma(first) - digamma(total))
    return gammaln(first.sum(-1)) - gammaln(second.sum(-1)) + cells.sum(-1)


def dirichlet_step(count: Count, before: Array) -> Array:
    """(19): the induced Dirichlet, new against old."""
    return _fall(_digamma_gap, count, before)


def predictive_step(count: Count, before: Array) -> Array:
    """(21): the predictive on the partition, new against old."""
    return _fall(_excess, count, before) / (before + 1)


def reverse_step(count: Count, before: Array) -> Array:
    """(22): the predictive on the partition, old against new. An empty cell gives (26)."""
    return _fall(_shortfall, count, before) / before


def partition_free_step(before: Array) -> Array:
    """(26): the predictive itself, old against new."""
    return jnp.log1p(1 / before)


def gaussian_step(square_score: Array, before: Array) -> Array:
    """(53): moment-matched normals, new against old, for a sample's squared z-score."""
    share = 1 / (before + 1)
    growth = share * (square_score * (1 - share) - 1)
    series = growth**2 * jnp.polyval(
        jnp.array([(-1) ** k / (k + 2) for k in range(9, -1, -1)]), growth
    )
    gap = jnp.where(jnp.abs(growth) < 0.03, series, growth - jnp.log1p(growth))
    return (gap + share**2 * square_score) / 2


def look_ahead_risk(counts: Array, horizon: int) -> Array:
    """(14): the expected (19), summed over the next `horizon` samples, for counts [..., K].

    Each cell's future gain is beta-binomial, so its law is carried forward one sample at a time.
    """
    total = counts.sum(-1, keepdims=True)[..., None]
    future = counts[..., None] + jnp.arange(horizon)
    # An empty cell is never hit, so its infinite divergence must not meet its zero probability.
    gaps = _digamma_gap(Count.plain(jnp.where(future > 0, future, 1)))

    def ahead(gains: Array, step: Array) -> tuple[Array, Array]:
        hits = gains * future / (total + step)
        risk = hits * (gaps - _digamma_gap(Count.plain(total + step)))
        return gains - hits + jnp.roll(hits, 1, axis=-1), risk.sum((-2, -1))

    start = jnp.zeros_like(future).at[..., 0].set(1)
    return jax.lax.scan(ahead, start, jnp.arange(horizon))[1].sum(0)


def _fall(falling: Callable[[Count], Array], count: Count, before: Array) -> Array:
    """From the cell's count to the total. A cell that holds it all gives 0, not rounding error."""
    fall = jnp.maximum(falling(count) - falling(Count.plain(before)), 0)
    return jnp.where(jnp.abs(count.value - before) < 4 * epsilon() * before, 0, fall)


def _or_series(count: Count, coefficients: list[float], direct: Array) -> Array:
    """`direct` for small counts; for large ones, a series in 1 / m with no constant term."""
    single = epsilon() > 1e-10
    inverse = 1 / count.value
    series = jnp.zeros_like(inverse)
    for coefficient in reversed(coefficients[: 7 if single else None]):
        series = (series + coefficient) * inverse
    return jnp.where(count.value > (8 if single else 40), series, direct)


def _excess(count: Count) -> Array:
    """(1 + m) log(1 + 1 / m) - 1."""
    log_ratio = jnp.where(count.value < _TINY, -count.log_if_tiny, jnp.log1p(1 / count.value))
    terms = [(-1) ** (k + 1) / (k * (k + 1)) for k in range(1, 11)]
    return _or_series(count, terms, (1 + count.value) * log_ratio - 1)


def _shortfall(count: Count) -> Array:
    """1 - m log(1 + 1 / m)."""
    direct = jnp.where(count.value < _TINY, 1, 1 - count.value * jnp.log1p(1 / count.value))
    return _or_series(count, [(-1) ** k / (k + 2) for k in range(10)], direct)


def _digamma_gap(count: Count) -> Array:
    """digamma(m + 1) - log m."""
    log_count = jnp.where(count.value < _TINY, count.log_if_tiny, jnp.log(count.value))
    terms = [1 / 2, -1 / 12, 0, 1 / 120, 0, -1 / 252, 0, 1 / 240, 0, -1 / 132]
    return _or_series(count, terms, digamma(count.value + 1) - log_count)
