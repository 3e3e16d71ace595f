"""From batch means: where a series settles, and the standard error of its mean from there on."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.numerics import real
from dpjax.sequential.stopping.precision.batches import NUM_BATCHES, BatchMeans

_TRANSIENT_SCORE = 3.0
"""How many standard deviations off a stretch must lie to be discarded. Plain MSER has 0 here, and
so also discards the real excursions of a series that began in its steady state."""

_NUM_LAGS = 32
_MOST_CORRELATION = 0.5
_FEWEST_INDEPENDENT = 32


class Error(NamedTuple):
    """A mean and its sampling error, with shapes [D].

    Attributes:
        freedom: the degrees of freedom of `standard_error`.
        num_batches: Kish's effective number of them.
        skewness: of the mean's sampling distribution.
        num_events: how many batches of equal influence would give the same kurtosis.
        effective_size: how many independent samples would give the same standard error.
        mixed: whether the batches are long enough for `standard_error` to be trusted.
    """

    mean: Array
    standard_error: Array
    freedom: Array
    num_batches: Array
    skewness: Array
    num_events: Array
    effective_size: Array
    mixed: Array


def transient(batches: BatchMeans) -> tuple[Array, Array]:
    """How many batches to discard, and whether the series settles within its first half.

    This is White's (1997) MSER: discard what minimizes the naive standard error of the rest. One
    more batch goes with any transient, for its tail.
    """
    places, weights = jnp.arange(NUM_BATCHES), batches.weights[:, None]
    count = jnp.where(batches.weights > 0, places + 1, 1).max()
    late = batches.without(count // 2).weights[:, None]
    gaps = batches.means - (late * batches.means).sum(0) / _positive(late.sum())
    gaps = _normalized(jnp.where(weights > 0, gaps, 0))
    total, first, second = lax.cumsum(
        jnp.stack(jnp.broadcast_arrays(weights, weights * gaps, weights * gaps**2)), 1, reverse=True
    )
    squared_error = (second - first**2 / _positive(total)) / _positive(total) ** 2
    penalty = jnp.where(places > 0, 1 + _TRANSIENT_SCORE**2 / count, 1)
    costs = jnp.maximum(squared_error, 0) * penalty[:, None]
    # An excursion lowers the cost too, and a run that dropped it would stop too soon. So the start
    # must also lie off by more than the whole run's spread explains, as in a CUSUM test.
    early = total[0] - total
    excess = first[0] * total / _positive(total[0]) - first
    off = excess**2 > _TRANSIENT_SCORE**2 * squared_error[0] * early * total * weights.max()
    off &= early * total > 0
    allowed = (jnp.cumsum(off, 0) > 0) | (places == 0)[:, None]
    allowed &= (4 * places <= 3 * count)[:, None]
    end = jnp.argmin(jnp.where(allowed, costs, jnp.inf), axis=0).max()
    return jnp.minimum(end + (end > 0), count // 2).astype(jnp.int32), 2 * end < count


def error_of(batches: BatchMeans, correlated: bool) -> Error:
    """With weights the mean is a ratio, and its error is the delta method's."""
    moments = batches.moments
    shares = batches.weights / _positive(moments.weight)
    count = 1 / _positive((shares**2).sum())
    centre = (shares[:, None] * batches.means).sum(0)
    influence = shares[:, None] * (batches.means - centre)
    unit, influence = jnp.abs(influence).max(0), _normalized(influence)
    squares = (influence**2).sum(0)

    inflation, window, mixed = jnp.ones_like(unit), jnp.ones_like(unit), jnp.ones(len(unit), bool)
    if correlated:
        inflation, window, mixed = _inflation(influence, count)
    # Centring takes from each lag in the window its share of the variance.
    inflation /= jnp.maximum(1 - window / count, 1 / NUM_BATCHES)
    standard_error = unit * jnp.sqrt(squares * inflation)
    deviation = jnp.sqrt(moments.scatter / _positive(moments.weight))
    return Error(
        mean=moments.centre.value,
        standard_error=standard_error,
        freedom=(count - 1) / window,
        num_batches=count,
        skewness=(influence**3).sum(0) / _positive(squares) ** 1.5 * jnp.sqrt(inflation),
        num_events=squares**2 / _positive((influence**4).sum(0)),
        effective_size=jnp.where(unit > 0, (deviation / _positive(standard_error)) ** 2, jnp.inf),
        mixed=mixed,
    )


def _inflation(influence: Array, count: Array) -> tuple[Array, Array, Array]:
    """Geyer's (1992) initial monotone sequence, on what correlation the batches still have.

    Returns:
        The factor on the variance, the number of lags that it sums, and whether to trust it.
    """
    spectrum = jnp.fft.rfft(influence.T, NUM_BATCHES + _NUM_LAGS)
    covariances = jnp.fft.irfft(spectrum * spectrum.conj())[:, :_NUM_LAGS]
    correlations = covariances / _positive(covariances[:, :1])
    pairs = jnp.maximum(lax.cummin(correlations[:, 0::2] + correlations[:, 1::2], axis=1), 0)
    inflation = jnp.maximum(2 * pairs.sum(1) - 1, 1)
    # Pairs count by their size, or a tail of lags that add nothing would cost most of the freedom.
    window = jnp.maximum(2 * inflation - 1, 3)
    mixed = (correlations[:, 1] < _MOST_CORRELATION) & (count >= _FEWEST_INDEPENDENT * inflation)
    return inflation, real(window), mixed


def _normalized(values: Array) -> Array:
    return values / _positive(jnp.abs(values).max(0))


def _positive(values: Array) -> Array:
    return jnp.where(values > 0, values, 1)
