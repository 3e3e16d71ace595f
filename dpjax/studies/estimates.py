"""Means over replications, with their Monte Carlo standard errors."""

from typing import Any

import jax
import numpy as np

from dpjax.core.pytree import Pytree, as_real
from dpjax.core.status import raise_failures, statuses


class Estimate(Pytree):
    """A quantity's `mean` over `count` replications, and its `standard_deviation` among them."""

    mean: Any
    standard_deviation: Any
    count: int

    @property
    def standard_error(self) -> Any:
        """The Monte Carlo standard error of the mean."""
        return self.standard_deviation / np.sqrt(self.count)

    def __str__(self) -> str:
        cells = np.vectorize(_rounded, otypes=[object])(self.mean, self.standard_error)
        return np.array2string(cells, separator=", ", formatter={"all": str})


def summarize(results: Any) -> Any:
    """An `Estimate` in place of each array [replications, ...] of a pytree, computed in float64.

    A pandas `groupby` gives a dict by group. A list of numbers counts as one array, and a list of
    lists as several. Results with failure flags, and values that are not finite, are refused.

    Args:
        results: arrays [replications, ...], alone or in a pytree, as from `replicate`.

    Returns:
        The same pytree. Each `Estimate`'s `mean` and `standard_error` have shape [...].

    Example:
        >>> import dpjax as dp
        >>> print(dp.summarize({"wait": [1.0, 3.0]})["wait"])
        2.0 ± 1.0
    """
    if hasattr(type(results), "ngroups"):
        results = dict(iter(results))
    raise_failures(statuses(results))

    def estimate(path: Any, leaf: Any) -> Estimate:
        name = f"results{jax.tree_util.keystr(path)}"
        values = np.asarray(
            leaf if isinstance(leaf, jax.Array) else as_real(leaf, name), np.float64
        )
        if not values.ndim or len(values) < 2:
            raise ValueError(f"{name} needs a leading axis of at least two replications")
        if not np.isfinite(values).all():
            place = np.argwhere(~np.isfinite(values))[0, 0]
            raise ValueError(f"{name} is not finite in replication {place}; leave it out")
        return Estimate(values.mean(0), values.std(0, ddof=1), len(values))

    def is_column(node: Any) -> bool:
        return type(node) in (list, tuple) and any(map(np.isscalar, node))

    return jax.tree.map_with_path(estimate, results, is_leaf=is_column)


def _rounded(mean: float, error: float) -> str:
    """To the error's second significant digit."""
    if error == 0:
        return f"{mean:g} ± 0"
    places = max(1 - int(np.floor(np.log10(error))), 0)
    return f"{mean:.{places}f} ± {error:.{places}f}"
