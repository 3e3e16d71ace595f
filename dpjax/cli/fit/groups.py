"""How groups share their clusters: as JSON, as text and as a picture."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from dpjax import plot
from dpjax.cli.fit.columns import Columns
from dpjax.cli.report import aligned, counted, plain
from dpjax.posterior.fit import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GROUPS_SHOWN, _CLUSTERS_SHOWN = 40, 8


def describe(labels: np.ndarray, data: Columns) -> list[dict[str, Any]]:
    """Each group that has a row, with its rows in each cluster of the partition `labels`."""
    codes, places = np.unique(data.codes, return_inverse=True)
    counts = np.zeros((len(codes), labels.max() + 1), int)
    np.add.at(counts, (places, labels), 1)
    saved = _saved_codes(data.x_columns[0].alone(codes))
    return [
        {"name": str(data.groups[code]), "code": taken, "size": sum(row), "cluster_sizes": row}
        for code, taken, row in zip(codes.tolist(), saved, counts.tolist(), strict=True)
    ]


def lines(result: dict[str, Any]) -> Iterator[str]:
    groups, count = result["groups"], min(len(result["clusters"]), _CLUSTERS_SHOWN)
    table = [[plain(result["covariates"][0]), "rows", *(f"cluster {k}" for k in range(count))]]
    for group in groups[:_GROUPS_SHOWN]:
        shares = (f"{size / group['size']:.0%}" for size in group["cluster_sizes"][:count])
        table.append([plain(group["name"]), f"{group['size']:,}", *shares])
    yield "The share of each group's rows in the largest clusters:"
    yield from aligned(table)
    if len(groups) > _GROUPS_SHOWN:
        yield f"There are {len(groups):,} groups; --json gives them all."


def notes(data: Columns, test: Columns | None) -> Iterator[str]:
    if test and len(new := np.setdiff1d(test.codes, data.codes)):
        yield (
            f"--test has {counted(len(new), 'group')} with no fitted row, such as "
            f"{plain(str(test.groups[new[0]]))!r}; each is scored as a new group"
        )


def draw(fit: Fit, labels: np.ndarray, data: Columns, ax: "Axes") -> None:
    codes = np.unique(data.codes)
    codes = codes[np.argsort(data.x_columns[0].alone(codes))]
    names = [plain(str(data.groups[code])) for code in codes]
    plot.clusters_by_group(fit, names, partition=labels, ax=ax)


def _saved_codes(labels: np.ndarray) -> list[Any]:
    """What a saved fit takes as x for these groups, as a number if it takes one."""
    if labels.dtype == float:
        return [int(number) if number.is_integer() else number for number in labels.tolist()]
    if any(map(str.isdecimal, labels)):
        return labels.tolist()
    return np.argsort(np.argsort(labels)).tolist()
