"""A stretch's marginal likelihood, slowly: a Dirichlet-multinomial for each pruning."""

import jax
import numpy as np
from scipy.special import gammaln, logsumexp

from dpjax.sequential.changes.cells import NUM_CELLS, cells_of, level_scores, with_spread


@jax.jit
def cells(values):
    present = values == values
    return cells_of(with_spread(level_scores(values, present), present), present)


def counted(cells):
    return np.array([np.bincount(view, minlength=NUM_CELLS) for view in np.asarray(cells)], float)


def prunings(shares, low=0, high=NUM_CELLS):
    """Each partition of the cells from `low` to `high`, as their first indices, and its chance."""
    if np.count_nonzero(shares[low:high]) < 2:
        return [([low], 1.0)]
    middle, whole = (low + high) // 2, 0.5 * (high - low < NUM_CELLS)
    return [([low], whole)] + [
        (left + right, (1 - whole) * first * second)
        for left, first in prunings(shares, low, middle)
        for right, second in prunings(shares, middle, high)
    ]


def log_evidence(counts, pooled, concentration=2.0):
    """Of `counts` [2, NUM_CELLS], relative to the distribution of the `pooled` counts."""
    terms, chances = [], []
    for own, shares in zip(counts, pooled / pooled.sum(1, keepdims=True), strict=True):
        for starts, chance in prunings(shares):
            n, g = np.add.reduceat(own, starts), np.add.reduceat(shares, starts)
            n, g = n[g > 0], g[g > 0]
            each = gammaln(concentration * g + n) - gammaln(concentration * g) - n * np.log(g)
            terms.append(each.sum() + gammaln(concentration) - gammaln(concentration + n.sum()))
            chances.append(chance / 2)
    return logsumexp(terms, b=chances)
