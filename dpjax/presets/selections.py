"""Selections of data whose size depends on the values, for known and traced arrays alike.

A known array shrinks to the selection, and NumPy summarizes it in float64. A traced array keeps its
shape, with NaN for what is left out.
"""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dpjax.core.numerics import per_row
from dpjax.core.pytree import is_concrete


def namespace(*arrays: Any) -> Any:
    return np if is_concrete(arrays) else jnp


def as_floats(values: Any) -> Any:
    return np.asarray(values, np.float64) if is_concrete(values) else jnp.asarray(values, float)


def either(condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """One of two results. Both are computed if the condition is traced."""
    if is_concrete(condition):
        return if_true() if condition else if_false()
    return jnp.where(condition, if_true(), if_false())


def by_column(function: Callable[..., Any], *tables: Any) -> Any:
    """The function of each column of some tables [N, D], shape [D, ...]."""
    if is_concrete(tables):
        return np.array(list(map(function, *(table.T for table in tables))))
    return jax.vmap(lambda *columns: jnp.asarray(function(*columns)), in_axes=1)(*tables)


def select(values: Any, kept: Any) -> Any:
    """The rows of `values` [N, ...] for which `kept` [N] holds."""
    if is_concrete(kept):
        return values[np.asarray(kept)]
    return jnp.where(per_row(kept, values), values, jnp.nan)


def size_of(values: Any) -> Any:
    """The number of rows in a selection."""
    if is_concrete(values) or not len(values):
        return len(values)
    return jnp.sum(~jnp.isnan(values).all(tuple(range(1, values.ndim))))


def distinct(values: Any) -> tuple[Any, Any]:
    """The distinct ones of `values` [N], ascending, and how often each comes."""
    if is_concrete(values):
        return np.unique(values, return_counts=True)
    levels, counts = jnp.unique(values, return_counts=True, size=len(values), fill_value=jnp.nan)
    return levels, select(counts.astype(float), ~jnp.isnan(levels))


def median(values: Any) -> Any:
    return np.median(values) if is_concrete(values) else jnp.nanmedian(values)


def lower_quantile(values: Any, probability: float) -> Any:
    """The largest of `values` [N] that is not above their quantile."""
    if is_concrete(values):
        return np.quantile(values, probability, method="lower")
    # In float32 the product could fall just short of a whole rank.
    share = Fraction(probability).limit_denominator(100)
    return jnp.sort(values)[(size_of(values) - 1) * share.numerator // share.denominator]


def weighted_median(values: Any, counts: Any) -> Any:
    """The lower median of `values` [N], each taken `counts` [N] times."""
    if is_concrete(values, counts):
        return np.quantile(values, 0.5, method="inverted_cdf", weights=counts)
    ordered, counts = jax.lax.sort((values, jnp.nan_to_num(counts)))
    return ordered[jnp.argmax(2 * jnp.cumsum(counts) >= counts.sum())]
