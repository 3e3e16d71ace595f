"""How narrow a cluster may be, where values repeat or columns are sums of others."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.numerics import epsilon
from dpjax.core.pytree import is_concrete
from dpjax.presets.selections import (
    distinct,
    either,
    lower_quantile,
    namespace,
    size_of,
    weighted_median,
)

_EVEN_STEPS, _ANY_STEPS = 4, 8
_CONSTANT_RATE = 0.02
"""One value says nothing of a spread, so this is arbitrary."""
_NEGLIGIBLE = 3e-3


def tie_rate(values: Any, sharpness: float) -> Any:
    """The least rate for the prior of a cluster's precision, from one standardized column.

    A cluster on m equal values has a variance of about 2 rate / m. On a grid, keeping that above
    a sixth of the squared step means that it gains nothing by collapsing onto one value. A few
    repeated values show no grid: they are point masses, `sharpness` times narrower than that.
    """
    xp, (levels, counts) = namespace(values), distinct(values)
    if len(levels) == 1:
        return _CONSTANT_RATE
    gaps, repeats = xp.diff(levels), xp.minimum(counts[1:], counts[:-1]) - 1
    are_few, most = size_of(levels) <= 10, xp.nanmax(counts)

    def of_point_masses() -> Any:
        step = lower_quantile(gaps, 0.25) / xp.where(are_few, sharpness, 1)
        return step**2 * (most - 1) / 12

    def of_grid(step: Any) -> Any:
        # A few round values among finer ones are not the column's grid.
        nearest = xp.fmin(xp.append(gaps, np.inf), xp.append(np.inf, gaps))
        step = xp.minimum(step, weighted_median(nearest, counts))
        ties = xp.where(are_few, most, lower_quantile(counts, 0.9))
        return step**2 * xp.maximum(ties - 1, 1) / 12

    def of_repeats() -> Any:
        step = weighted_median(gaps, repeats)
        is_even = xp.isclose(gaps, step, 0.01, 0).sum() >= _EVEN_STEPS
        is_grid = is_even | ((repeats > 0).sum() >= _ANY_STEPS)
        return either(is_grid, lambda: of_grid(step), of_point_masses)

    rate = either((repeats > 0).any(), of_repeats, of_point_masses)
    return either(size_of(levels) == 1, lambda: _CONSTANT_RATE, lambda: rate)


def is_determined(table: Any) -> Any:
    """Whether each standardized column [N, D] is, but for rounding, linear in those before it."""
    if not is_concrete(table):
        return jnp.nanquantile(jnp.abs(_unexplained(table)), 0.99, axis=0) < _NEGLIGIBLE
    sample = table[np.random.default_rng(0).permutation(len(table))[:16_384]]
    basis, triangle = np.linalg.qr(np.column_stack([np.ones(len(sample)), sample]))
    sizes = np.quantile(np.abs(basis), 0.99, axis=0) * np.abs(np.diag(triangle))
    # With no more rows than columns, the last columns are sums of the first ones.
    return np.pad(sizes[1:], (0, table.shape[1] + 1 - len(sizes))) < _NEGLIGIBLE


def residuals(y: Any, x: Any) -> Any:
    """What least squares with an intercept leaves of y [N], given x [N, D]."""
    if not is_concrete(y, x):
        return _unexplained(jnp.column_stack([x, y]))[:, -1]
    design = np.column_stack([np.ones(len(y)), x])
    return y - design @ np.linalg.lstsq(design, y)[0]


def _unexplained(table: Array) -> Array:
    """What an intercept and the columns before it leave of each column [N, D]; NaN rows stay so.

    It is by Gram-Schmidt, since batched LAPACK calls can deadlock beside those of a sampler.
    """
    kept = ~jnp.isnan(table).any(1, keepdims=True)
    design = jnp.where(kept, jnp.column_stack([jnp.ones(len(table)), table]), 0)
    rounding = (16 * epsilon()) ** 2 * (design**2).sum(0)

    def remove(index: Array, left: Array) -> Array:
        column = left[:, index, None]
        length = (column**2).sum()
        is_removed = (jnp.arange(design.shape[1]) > index) & (length > rounding[index])
        # The second pass takes out what the first one's sums rounded.
        for _ in range(2):
            left -= column * jnp.where(is_removed, (column * left).sum(0) / length, 0)
        return left

    return jnp.where(kept, lax.fori_loop(0, table.shape[1], remove, design)[:, 1:], jnp.nan)
