"""Random variates that are much faster than `jax.random`'s on the CPU."""

import functools
import itertools
from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dpjax.core.lanes import max_over_lanes

_UNROLLED_CHOICES = 64


def student_t(key: Array, df: ArrayLike, shape: tuple[int, ...]) -> Array:
    """Student t draws by Bailey's (1994) polar method, which needs no rejection loop."""
    radial, angular = jax.random.uniform(key, (2, *shape))
    radius = jnp.sqrt(df * jnp.expm1(-2 * jnp.log1p(-radial) / df))
    return radius * jnp.cos(2 * jnp.pi * angular)


def open_uniform(key: Array, shape: tuple[int, ...]) -> Array:
    """Uniform draws that are never 0 or 1."""
    draws = jax.random.uniform(key, shape)
    return draws + jnp.finfo(draws.dtype).eps / 2


def log_gamma(key: Array, shape_parameter: ArrayLike) -> Array:
    """Logs of unit-rate gamma draws (Marsaglia and Tsang 2000), safe for tiny shapes.

    All entries try at once, so the loop seldom repeats. There is no gradient.
    """
    shape = jax.lax.stop_gradient(jnp.asarray(shape_parameter, float))
    small = shape < 1
    d = jnp.where(small, shape + 1, shape) - 1 / 3
    tries = 3

    def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        round_, pending, result = carry
        uniforms = open_uniform(jax.random.fold_in(key, round_), (3, tries, *shape.shape))
        normal = jnp.sqrt(2.0) * jax.scipy.special.erfinv(2 * uniforms[0] - 1)
        step = normal / jnp.sqrt(9 * d)
        log_cube = 3 * jnp.log1p(step)
        # For large shapes the exact bound cancels; its series does not.
        series = -d * step**4 * jnp.polyval(jnp.array([3 / 8, -3 / 7, 3 / 6, -3 / 5, 3 / 4]), step)
        exact = normal**2 / 2 + d * (log_cube - jnp.expm1(log_cube))
        good = (step > -1) & (jnp.log(uniforms[1]) < jnp.where(jnp.abs(step) < 0.03, series, exact))
        values = jnp.log(d) + log_cube + jnp.where(small, jnp.log(uniforms[2]) / shape, 0)
        for index in range(tries):
            result = jnp.where(pending & good[index], values[index], result)
            pending &= ~good[index]
        return round_ + 1, pending, result

    start = (
        jnp.int32(0),
        jnp.isfinite(shape) & (shape > 0),
        jnp.where(shape == 0, -jnp.inf, jnp.nan),
    )
    return jax.lax.while_loop(lambda carry: max_over_lanes(carry[1]), attempt, start)[2]


def choose(uniforms: Array, log_weights: Array) -> Array:
    """An index along the first axis of `log_weights` [K, ...] for each open uniform [...].

    It is -1 where no weight is positive and finite.
    """
    if log_weights.ndim > 1 and len(log_weights) <= _UNROLLED_CHOICES:
        # With a reduction here, XLA would hand all the arithmetic to a much slower library.
        top = functools.reduce(jnp.maximum, log_weights)
        return choose_by_weights(uniforms, [jnp.exp(each - top) for each in log_weights])
    weights = jnp.exp(log_weights - log_weights.max(0))
    if weights.ndim == 1:
        through = jnp.cumsum(weights)
        total, index = through[-1], jnp.sum(through < uniforms * through[-1], dtype=jnp.int32)
    else:
        # First a group of categories, then one within it by a rescaled uniform.
        size = 16
        padding = [(0, -len(weights) % size)] + [(0, 0)] * (weights.ndim - 1)
        groups = jnp.pad(weights, padding).reshape(-1, size, *weights.shape[1:])
        sums = groups.sum(1)
        through = jnp.cumsum(sums, axis=0)
        total, target = through[-1], uniforms * through[-1]
        group = jnp.argmax((through >= target) & (sums > 0), axis=0).astype(jnp.int32)
        own = jnp.take_along_axis(groups, group[None, None], axis=0)[0]
        excess = jnp.take_along_axis(through, group[None], axis=0)[0] - target
        within = jnp.clip(1 - excess / own.sum(0), jnp.finfo(own.dtype).eps / 2, 1)
        index = group * size + _count_below(within, own)[1]
    return jnp.where(total > 0, index, -1)


def choose_by_weights(uniforms: Array, weights: Iterable[Array]) -> Array:
    """As `choose`, from the weights themselves, for a few dozen at most."""
    total, index = _count_below(uniforms, weights)
    return jnp.where(total > 0, index, -1)


def _count_below(uniforms: Array, weights: Iterable[Array]) -> tuple[Array, Array]:
    """The total of `weights` [K, ...], and how many running totals are below that share of it.

    Written out row by row this is one vectorized kernel, where XLA's cumulative sum is a slow one.
    """
    through = list(itertools.accumulate(weights))
    target = uniforms * through[-1]
    return through[-1], jnp.asarray(sum((each < target).astype(jnp.int32) for each in through[:-1]))
