"""The skewness of a stream's mean: the third centred sum over the second to the power 3/2.

That is the samples' skewness over the root of their number. Unlike a sum of cubes it has no units,
so it neither overflows nor underflows.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from dpjax.core.numerics import per_row
from dpjax.sequential.moments import Moments


def running(moments: Moments, skewness: Array, samples: Array) -> Array:
    """After each of `samples` [N, ...], given the `moments` and `skewness` before them."""
    return _combined(moments, skewness, samples, lambda terms: jnp.cumsum(terms, axis=0))


def added(moments: Moments, skewness: Array, samples: Array, weights: Array) -> Array:
    """After all of `samples` [N, ...], which have `weights` [N]."""
    if not len(samples):
        return skewness
    shares = per_row(weights, samples)
    live = jnp.where(shares > 0, samples, samples[jnp.argmax(weights)])
    return _combined(moments, skewness, live, lambda terms: (shares * terms).sum(0))


def discounted(skewness: Array, factor: Array) -> Array:
    return jnp.where(factor > 0, skewness / jnp.sqrt(jnp.where(factor > 0, factor, 1)), 0)


def _combined(
    moments: Moments, skewness: Array, samples: Array, total: Callable[[Array], Array]
) -> Array:
    gaps = samples - jnp.where(moments.weight > 0, moments.centre.value, samples[0])
    spread = jnp.sqrt(moments.scatter)
    unit = jnp.maximum(spread, jnp.abs(gaps).max(0))
    gaps, spread = (each / jnp.where(unit > 0, unit, 1) for each in (gaps, spread))
    weight = moments.weight + total(jnp.ones_like(gaps))
    shift = total(gaps) / jnp.where(weight > 0, weight, 1)
    second = spread**2 + total(gaps**2)
    third = skewness * spread**3 + total(gaps**3) - 3 * shift * second + 2 * weight * shift**3
    second = jnp.maximum(second - weight * shift**2, 0)
    scale = second * jnp.sqrt(second)
    return jnp.where(scale > 0, third / jnp.where(scale > 0, scale, 1), 0)
