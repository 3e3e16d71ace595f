"""The prior variances of an additive model's terms, by MacKay's (1992) evidence updates.

An interval enters as the normal observation with the same slope and curvature (Breslow and Clayton
1993). This only sets the prior: the sampler then uses the exact likelihood.
"""

from typing import NamedTuple

import numpy as np

from dpjax.families.tables.covariates import Term
from dpjax.families.tables.intervals import inner_points, truncated

_ROUNDS, _LEAST_NOISE, _LEAST_CURVATURE = 12, 1e-6, 0.02
_SPARSITY = 0.5
"""A term that may be absent must explain this many more degrees of freedom than chance would."""


class Evidence(NamedTuple):
    """The fitted model.

    Attributes:
        variances: of each term's coefficients [T]; `noise` and `group_variance` are variances too.
        fitted: each row's mean [N], of which `effects` [N] is its group's part.
        targets, curvatures: a row counts as its target, with its variance over its curvature.
    """

    variances: np.ndarray
    noise: float
    group_variance: float
    fitted: np.ndarray
    effects: np.ndarray
    targets: np.ndarray
    curvatures: np.ndarray


def fit_terms(
    terms: list[Term], cells: np.ndarray, extra: np.ndarray, groups: np.ndarray, *, is_binary: bool
) -> Evidence:
    """For latent `cells` [2, N], whose variances are the noise plus `extra` [N].

    Args:
        groups: codes [N], or -1.
        is_binary: whether the cells leave the latent unit open, so that the noise is 1.
    """
    count, sizes = len(groups), [term.features.shape[1] for term in terms]
    design = np.hstack([*(term.features for term in terms), np.ones((count, 1))])
    owners, is_main = (
        np.repeat(np.arange(len(terms)), sizes),
        np.array([t.is_main for t in terms], bool),
    )
    variances, noise, group_variance = np.full(len(terms), 0.3), 1.0 if is_binary else 0.5, 0.3
    fitted = np.full(count, np.nan_to_num(inner_points(cells)).mean())
    order = np.argsort(groups, kind="stable")
    codes, starts, places = np.unique(groups[order], return_index=True, return_inverse=True)
    places = places[np.argsort(order)]

    def by_group(values: np.ndarray) -> np.ndarray:
        return (np.add.reduceat(values[order], starts).T * (codes >= 0)).T

    for _ in range(_ROUNDS):
        _, means, doubts = truncated(cells, fitted, noise + extra)
        curvatures = np.maximum(1 - doubts / (noise + extra), _LEAST_CURVATURE)
        targets, precisions = fitted + (means - fitted) / curvatures, curvatures / (noise + extra)
        both = np.column_stack([design, targets])
        rooted, within = np.sqrt(precisions)[:, None] * both, by_group(precisions)
        shrinking = 1 / (within + 1 / group_variance)
        totals = np.sqrt(shrinking)[:, None] * by_group(precisions[:, None] * both)
        products = rooted.T @ rooted - totals.T @ totals
        roots = np.sqrt(np.append(variances[owners], 100.0))
        inverse = np.linalg.inv(np.outer(roots, roots) * products[:-1, :-1] + np.eye(len(roots)))
        coefficients, used = roots * (inverse @ (roots * products[:-1, -1])), 1 - np.diag(inverse)
        fitted = design @ coefficients
        effects = shrinking * by_group(precisions * (targets - fitted))
        fitted, by_groups = fitted + effects[places], np.sum(within * shrinking)

        squares, shares = (np.bincount(owners, v[:-1], len(terms)) for v in (coefficients**2, used))
        # Main effects share a t prior, wide enough that no interval for one shrinks to a point.
        least = min(4, 16 / max(is_main.sum(), 1)) / precisions.sum()
        typical = max(1 / np.mean(1 / variances[is_main]), least) if is_main.any() else 0.0
        pull = np.where(is_main, 1.0, _SPARSITY)
        variances = np.maximum((squares + is_main * typical) / (shares + pull), 1e-12)
        variances = np.where(is_main, np.maximum(variances, least), variances)
        group_variance = (effects @ effects + 0.05 * noise) / (by_groups + 0.5)
        freedom = max(1 - (used.sum() + by_groups) / count, 0.05)
        if not is_binary:
            _, means, doubts = truncated(cells, fitted, noise + extra)
            scores = ((means - fitted) ** 2 + doubts) / (noise + extra)
            ratio = np.average(scores, weights=1 / (noise + extra)) / freedom
            noise = max(noise * ratio, _LEAST_NOISE)
    return Evidence(variances, noise, group_variance, fitted, effects[places], targets, curvatures)
