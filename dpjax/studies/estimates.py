"""Means over replications, with their Monte Carlo standard errors."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from dpjax.core.pytree import Pytree, as_real
from dpjax.core.status import raise_failures, statuses
from dpjax.studies.grids import Grid, label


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


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class EstimateTable:
    """It prints a row for each combination of a grid, and each quantity's mean ± standard error."""

    _settings: list[dict[str, Any]]
    _estimates: dict[str, Estimate]

    @property
    def columns(self) -> dict[str, Any]:
        """For a data frame: the grid's values, then each quantity's means and "NAME error"."""
        columns: dict[str, Any] = {
            name: [
                row[name] if np.isscalar(row[name]) else label(row[name]) for row in self._settings
            ]
            for name in self._settings[0]
        }
        for name, estimate in self._estimates.items():
            columns |= {name: estimate.mean, f"{name} error": estimate.standard_error}
        return columns

    def __repr__(self) -> str:
        columns = [
            _aligned([name, *(label(row[name]) for row in self._settings)], str.ljust)
            for name in self._settings[0]
        ] + [
            _aligned([name, *map(_rounded, estimate.mean, estimate.standard_error)], str.rjust)
            for name, estimate in self._estimates.items()
        ]
        return "\n".join("   ".join(cells) for cells in zip(*columns, strict=True))


def summarize(results: Any, *, grid: Mapping[str, Any] | None = None) -> Any:
    """An `Estimate` in place of each array [replications, ...] of a pytree, computed in float64.

    A pandas `groupby` gives a dict by group. A list of numbers counts as one array, and a list of
    lists as several. Results with failure flags, and values that are not finite, are refused.

    Args:
        results: arrays [replications, ...], alone or in a pytree, as from `replicate`.
        grid: the one that `replicate` had, or {} if it had none, to get a table.

    Returns:
        The same pytree. Each `Estimate`'s `mean` and `standard_error` have shape [...]. With a
        `grid`, an `EstimateTable` instead, with a column for each entry of one run's results.

    Example:
        >>> import dpjax as dp
        >>> print(dp.summarize({"wait": [1.0, 3.0]})["wait"])
        2.0 ± 1.0
        >>> import numpy as np
        >>> dp.summarize({"wait": np.array([[1, 4], [3, 8]])}, grid={"load": [0.5, 0.9]})
        load        wait
        0.5    2.0 ± 1.0
        0.9    6.0 ± 2.0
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

    estimates = jax.tree.map_with_path(estimate, results, is_leaf=is_column)
    if grid is None:
        return estimates
    axes = Grid.of(grid)
    columns: dict[str, Estimate] = {}
    for name, column in _columns(estimates, axes.shape):
        while name in columns or name in axes.values:
            name += "'"
        columns[name] = column
    return EstimateTable(list(axes.combinations(axes.values)), columns)


def _columns(estimates: Any, shape: tuple[int, ...]) -> Iterator[tuple[str, Estimate]]:
    """Each entry of each quantity by name, with one axis for the grid. Flags are left out."""
    for path, whole in jax.tree.leaves_with_path(estimates, lambda node: type(node) is Estimate):
        name = jax.tree_util.keystr(path, simple=True, separator=".") or "result"
        if whole.mean.shape[: len(shape)] != shape:
            raise ValueError(
                f"{name} has the shape {[whole.count, *whole.mean.shape]}, but this grid gives "
                f"{[whole.count, *shape]} first; pass the grid that replicate had"
            )
        if name.rpartition(".")[2] == "status" and not whole.mean.any():
            continue
        for entry in np.ndindex(whole.mean.shape[len(shape) :]):
            mean, deviation = (
                np.ravel(each[..., *entry]) for each in (whole.mean, whole.standard_deviation)
            )
            yield f"{name}{list(entry) or ''}", Estimate(mean, deviation, whole.count)


def _aligned(cells: list[str], justify: Callable[[str, int], str]) -> list[str]:
    width = max(map(len, cells))
    return [justify(cell, width) for cell in cells]


def _rounded(mean: float, error: float) -> str:
    """To the error's second significant digit."""
    if error == 0:
        return f"{mean:g} ± 0"
    places = max(1 - int(np.floor(np.log10(error))), 0)
    return f"{mean:.{places}f} ± {error:.{places}f}"
