"""Notice samples whose spread the working precision loses, to an offset or to underflow.

On the host the true values are at hand, and their rounding draws a warning. Compiled code sees only
rounded ones, which may look constant, so it goes by the scales that the user has declared.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.lanes import max_over_lanes
from dpjax.core.numerics import epsilon, per_row, real
from dpjax.core.status import Status, flag
from dpjax.data.samples import rounding_of, warn_if_coarse
from dpjax.distributions.adapters import is_discrete, is_numpyro
from dpjax.distributions.families import Family
from dpjax.sequential.base_measure import BaseMeasure
from dpjax.sequential.moments import Moments


def least_variance() -> float:
    """Below this, so many squares underflow that a variance is wrong."""
    return 64 * float(jnp.finfo(jnp.result_type(float)).tiny)


def is_unresolved(distance: Array, place: Array) -> Array:
    """Whether `distance` is at most about the gap between floats near `place`."""
    return distance < epsilon() / 2 * jnp.abs(place)


def flag_lost_spread(
    base: BaseMeasure, moments: Moments, before: Array, samples: Array, taken: Array
) -> Array:
    """`SPREAD_LOST` if `moments` miss the base's scale, or the spread of new `samples` [N, ...].

    Args:
        before: the sample that came before those.
        taken: which of them count.
    """
    base, moments, before, samples = lax.stop_gradient((base, moments, before, samples))
    variance = moments.scatter / jnp.maximum(moments.weight, 1)
    underflows = variance < least_variance()
    for weight, part in base.terms():
        underflows &= (weight == 0) | (_declared_moments(part)[1] < least_variance())

    def has_tiny_steps() -> Array:
        # Forgetting also takes a variance to zero, rightly, once the samples stay constant.
        steps = jnp.abs(jnp.diff(samples, axis=0, prepend=before[None]))
        tiny = (steps > 0) & (steps < 16 * least_variance() ** 0.5)
        return underflows & jnp.any(tiny & per_row(taken, samples), axis=0)

    underflows = lax.cond(max_over_lanes(underflows), has_tiny_steps, lambda: underflows)
    rounded = is_unresolved(jnp.sqrt(variance) / 2, moments.centre.high) & (moments.weight > 1)
    return flag(jnp.any(underflows | (rounded & _is_too_narrow(base.parts[0]))), Status.SPREAD_LOST)


def flag_narrow_source(source: Any) -> Array:
    """`SPREAD_LOST` if rounding would take the spread from a source's draws."""
    return flag(jnp.any(_is_too_narrow(source)), Status.SPREAD_LOST)


def _is_too_narrow(distribution: Any) -> Array:
    mean, variance = _declared_moments(distribution)
    return is_unresolved(jnp.sqrt(variance) / 2, mean) & jnp.isfinite(mean)


def _declared_moments(distribution: Any) -> tuple[Array, Array]:
    """The mean and variance of a known kind of continuous distribution; otherwise NaN."""
    known = isinstance(distribution, Family) or is_numpyro(distribution)
    if not known or is_discrete(distribution):
        return real(jnp.nan), real(jnp.nan)
    return real(distribution.mean), real(distribution.variance)


def warn_if_rounded_to_a_tie(value: np.ndarray, base: Any, moments: Moments) -> None:
    """For a sample that came alone, and so has no range: go by the base's, if it ties the rest."""
    rounding, weight = rounding_of(value), np.asarray(moments.weight)
    tied = np.sqrt(np.asarray(moments.scatter, float)) < rounding * np.sqrt(weight)
    if weight > 1 and np.any(tied):
        deviation = np.sqrt(np.asarray(_declared_moments(base)[1]))
        warn_if_coarse(np.where(tied, rounding, 0), 6 * deviation)
