"""What the clusters of a partition hold, in each draw.

A draw's components are shared among the clusters as their rows are, so no label has to match.
"""

from typing import Any

import numpy as np

from dpjax.data.schema import Variable
from dpjax.families.tables.answers import interval

_MOST_LEVELS = 12


def overlaps(digest: Any, partition: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each component's share [S, K, C] in the clusters, by the `weights` [N] of its rows."""
    tables = np.stack(
        [digest.totals(weights * (partition == c)) for c in range(partition.max() + 1)], -1
    )
    return tables / np.maximum(tables.sum(-1, keepdims=True), 1e-300)


def profile_draws(fit: Any, partition: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The clusters' shares [S, C], and each column's means [S, C] or levels' shares [S, C, L]."""
    digest, weights = fit._predictor().digest, fit._padded(fit._weights, 0)
    shares = overlaps(digest, fit._padded(partition, -1), weights)
    # Rubin's (1981) bootstrap gives the sizes, and whatever the model does not describe.
    random = np.random.default_rng(0).exponential(size=digest.labels.shape) * weights
    masses = digest.totals(random)[..., None] * shares
    found = {}
    for variable in fit._roles.variables:
        if hasattr(fit._predictor(), "by_component"):
            part = fit._predictor().by_component(variable.name)
            each = (
                fit._chances(variable, part)
                if variable.levels
                else part.mean(fit._scale(variable.name))
            )
            each, known = each.swapaxes(0, 1), masses
        elif variable.name in fit._observed.bounds or variable.name == fit._roles.group:
            continue
        else:
            values = fit._padded(fit._observed.values[variable.name], np.nan)
            columns = [values == code for code in range(len(variable.levels))] or [
                np.nan_to_num(values)
            ]
            present = digest.totals(random * ~np.isnan(values))
            each = (
                np.stack([digest.totals(random * v) for v in columns], -1)
                / np.maximum(present, 1e-300)[..., None]
            )
            each, known = each if variable.levels else each[..., 0], present[..., None] * shares
        with np.errstate(invalid="ignore"):
            each = np.where((digest.draws.sizes > 0).T, each.T, 0).T
            found[variable.name] = np.einsum(
                "skc,sk...->sc...", known / known.sum(1, keepdims=True), each
            )
    return masses.sum(1) / masses.sum((1, 2))[:, None], found


def cluster_table(fit: Any, partition: np.ndarray, level: float) -> dict[str, Any]:
    shares, found = profile_draws(fit, partition)
    sizes = np.bincount(partition[partition >= 0], fit._repeats[partition >= 0]).astype(int)
    table: dict[str, Any] = {"cluster": np.arange(len(sizes)), "size": sizes}

    def add(name: str, draws: np.ndarray, variable: Variable | None = None) -> None:
        while {name, f"{name}_low", f"{name}_high"} & table.keys():
            name += "_mean"
        for suffix, values in zip(
            ("", "_low", "_high"), (draws.mean(0), *interval(draws.T, level)), strict=True
        ):
            table[name + suffix] = values if variable is None else variable.shown(values)

    add("share", shares)
    for name, draws in found.items():
        variable = fit._roles[name]
        if not variable.levels:
            add(name, draws, variable)
        for code in shown_levels(draws.mean(0), shares.mean(0)) if variable.levels else ():
            add(f"{name}={variable.labels[code]}", draws[..., code])
    return table


def shown_levels(chances: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """From the clusters' chances [C, L]: the commonest levels, and each cluster's commonest."""
    return np.union1d(
        np.argsort(-shares @ np.nan_to_num(chances))[:_MOST_LEVELS], chances.argmax(1)
    )
