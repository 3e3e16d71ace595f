"""The presets' hyperpriors, for standardized data. They leave every scale to be learned."""

import dataclasses
from typing import Any

import numpy as np

from dpjax import components
from dpjax.core.numerics import epsilon
from dpjax.distributions import Gamma, LogNormal, Normal
from dpjax.distributions.power_law import PowerLaw
from dpjax.presets.selections import by_column, either, namespace, select, size_of
from dpjax.presets.ties import is_determined, residuals, tie_rate

_POWER = 0.25
"""A prior this flat in the logarithm still has a tenth of its mass four decades down."""


def scale_prior(least: Any = 0.0, most: float = 1.0, power: float = _POWER) -> PowerLaw:
    """For a variance or a ratio of variances. It reaches down to what the precision can resolve."""
    high = least + namespace(least, most).maximum(least, most)
    return PowerLaw(least + 64 * epsilon() ** 2, high, power)


def mean_count_prior(size: int = 1) -> PowerLaw:
    """Clusters' means lie well apart a priori, or one blob could pass for many.

    A cluster pays for that in each of `size` columns. The bound rises with them, or else many
    columns would make it cheaper to give every row a cluster of its own.
    """
    return scale_prior(0.0, max(0.01, size / 500))


def diagonal_normal(y: Any) -> components.Normal:
    """For y [N] or [N, D], with NaN where a value is missing."""
    rate = scale_prior(_least_rates(y))
    return components.Normal(np.zeros(y.shape[1:]), mean_count_prior(y[0].size), 1.0, rate)


def full_normal(y: Any) -> components.MultivariateNormal:
    """For y [N, D], with NaN where a value is missing."""
    xp, count, size = namespace(y), size_of(y), y.shape[1]
    whole = select(y, ~xp.isnan(y).any(1))
    # A few whole rows among many would make every column a sum of the others.
    are_enough = size_of(whole) > xp.minimum(2 * size, count - 1)
    is_sum = either(are_enough, lambda: is_determined(whole), lambda: np.zeros(size))
    return components.MultivariateNormal(
        Normal(np.zeros(size), 1.0),
        mean_count_prior(size),
        PowerLaw(size + 1.0, 20.0 * size, -0.5),
        scale_prior(np.zeros(size), 4.0),
        shared_spread=PowerLaw(0.003, 3.0, 0.1),
        least_scale=xp.maximum(2 * _least_rates(y), 1e-4 * count * is_sum),
    )


def for_short_lives(normal: Any) -> Any:
    """Those normals, for clusters that come and go and so may differ in little but their time."""
    changes: dict[str, Any] = {"mean_count": Gamma(0.5, 1.0)}
    if isinstance(normal, components.Normal):
        changes["rate"] = scale_prior(normal.rate.low, 2.0, 0.5)
    return dataclasses.replace(normal, **changes)


def lines(y: Any, x: Any) -> components.LinearRegression:
    """For y [N] and x [N, D]."""
    size = x.shape[1]
    return components.LinearRegression(
        np.zeros(1 + size),
        mean_count_prior(),
        1.0,
        noise_prior(y, x),
        # The more slopes a cluster has, the less freedom in each its rows can pay for.
        slope_count=scale_prior(0.0, min(0.1 * size**5, 1e4), 0.1),
        shared_spread=LogNormal(np.log(0.5 / np.sqrt(size)), 1.5),
    )


def noise_prior(y: Any, x: Any) -> PowerLaw:
    """For the rate of the prior on a regression's precision."""
    xp, of_ties, count = namespace(y, x), _least_rates(y), size_of(y)
    least = either(
        count > 2 * (x.shape[1] + 1),
        # Whole numbers that a line predicts exactly were not rounded.
        lambda: xp.minimum(of_ties, xp.nansum(residuals(y, x) ** 2) / 4),
        lambda: of_ties,
    )
    # Below this, a line's own rounding would pass for noise.
    return scale_prior(least + count * (64 * epsilon()) ** 2)


def _least_rates(y: Any) -> Any:
    xp, table = namespace(y), y.reshape(len(y), -1)
    # Among several columns, a sharp one of two or three values would dictate the clusters.
    sharpness = 30.0 if table.shape[1] == 1 else 2.0
    rates = by_column(lambda column: tie_rate(select(column, ~xp.isnan(column)), sharpness), table)
    return rates.reshape(y.shape[1:])
