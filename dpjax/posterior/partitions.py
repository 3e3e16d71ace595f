"""One partition to stand for many draws (Binder 1978; Wade and Ghahramani 2018), on the host.

Both losses are sums of a function of cell sizes over the contingency table of two partitions, so
nothing here is rows by rows.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from dpjax.core.pytree import is_concrete

Cost = Callable[[Any], Any]


def _entropy_cost(sizes: Any) -> Any:
    xp: Any = np if is_concrete(sizes) else jnp
    return sizes * xp.log(xp.maximum(sizes, 1))


LOSSES: dict[str, Cost] = {"vi": _entropy_cost, "binder": lambda sizes: sizes.astype(float) ** 2}

_MOST_ENTRIES, CANDIDATES, ROUNDS = 2**22, 16, 50


def best_partition(draws: np.ndarray, loss: str) -> np.ndarray:
    """Labels [N], largest cluster first, of low expected loss against `draws` [S, N].

    The best of a few draws is improved by moving rows and merging clusters until neither helps.
    """
    # Each draw costs its labels or its contingency table, whichever is larger.
    entries, cost = max(draws.shape[1], (int(draws.max()) + 1) ** 2), cost_of(loss)
    draws = evenly(draws, max(_MOST_ENTRIES // entries, 16)).astype(np.intp)
    best = min(evenly(draws, CANDIDATES), key=lambda labels: expected_loss(labels, draws, cost))
    best, lowest = _by_size(best), expected_loss(best, draws, cost)
    for _ in range(ROUNDS + len(np.unique(best))):
        tables = contingency(best, draws)
        options = [_best_merge(best, tables, cost), *_moves(best, draws, tables, cost)]
        losses = [expected_loss(labels, draws, cost) for labels in options]
        if min(losses) >= lowest - 1e-12 * abs(lowest) - 1e-12:
            break
        best, lowest = _by_size(options[int(np.argmin(losses))]), min(losses)
    return best


def cost_of(loss: str) -> Cost:
    if loss not in LOSSES:
        raise ValueError(f"loss must be one of {list(LOSSES)}; got {loss!r}")
    return LOSSES[loss]


def contingency(labels: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """How many rows each draw's components share with each cluster, shape [S, K, C]."""
    shape = len(draws), int(draws.max()) + 1, int(labels.max()) + 1
    cells = (np.arange(len(draws))[:, None] * shape[1] + draws) * shape[2] + labels
    return np.bincount(cells.ravel(), minlength=int(np.prod(shape))).reshape(shape)


def expected_loss(labels: np.ndarray, draws: np.ndarray, cost: Cost) -> float:
    """Up to a factor, and a term that depends on the draws alone."""
    return float(
        cost(np.bincount(labels)).sum() - 2 * cost(contingency(labels, draws)).sum() / len(draws)
    )


def evenly(draws: Any, most: int) -> Any:
    return draws[np.linspace(0, len(draws) - 1, min(most, len(draws))).astype(int)]


def _by_size(labels: np.ndarray) -> np.ndarray:
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]


def _best_merge(labels: np.ndarray, tables: np.ndarray, cost: Cost) -> np.ndarray:
    sizes, cells = np.bincount(labels), tables.reshape(-1, tables.shape[2])
    changes = cost(sizes[:, None] + sizes) - cost(sizes)[:, None] - cost(sizes)
    for cluster in range(len(sizes)):
        shared = cells[cells[:, cluster] > 0]
        own = shared[:, [cluster]]
        changes[cluster] -= 2 * (cost(own + shared) - cost(own) - cost(shared)).sum(0) / len(tables)
    np.fill_diagonal(changes, np.inf)
    kept, merged = np.unravel_index(np.argmin(changes), changes.shape)
    return np.where(labels == merged, kept, labels)


def _moves(
    labels: np.ndarray, draws: np.ndarray, tables: np.ndarray, cost: Cost
) -> list[np.ndarray]:
    """Make all the moves that would help alone, the best quarter of them, or the best one."""
    tables = np.pad(tables, ((0, 0), (0, 0), (0, 1)))
    sizes, rows = np.append(np.bincount(labels), 0), np.arange(len(labels))
    joining, leaving = np.zeros((len(labels), len(sizes))), np.zeros(len(labels))
    for table, draw in zip(tables, draws, strict=True):
        joining += (cost(table + 1) - cost(table))[draw]
        leaving += cost(table[draw, labels] - 1) - cost(table[draw, labels])
    changes = cost(sizes + 1) - cost(sizes) - 2 * joining / len(draws)
    changes += (cost(sizes[labels] - 1) - cost(sizes[labels]) - 2 * leaving / len(draws))[:, None]
    changes[rows, labels] = 0
    targets, gains = changes.argmin(1), changes.min(1)
    movers = np.argsort(gains)[: np.sum(gains < 0)]
    options = []
    for count in {len(movers), -(-len(movers) // 4), 1}:
        options.append(labels.copy())
        options[-1][movers[:count]] = targets[movers[:count]]
    return options
