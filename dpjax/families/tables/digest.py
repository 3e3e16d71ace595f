"""The draws of a fit that predictions use, without their many empty components."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from dpjax.posterior.fit import Fit

_LEAST_DRAWS = 8


class Digest(NamedTuple):
    """S draws of K components, the occupied ones first.

    Attributes:
        draws: as in the fit, with one leading axis, and with only these K `atoms` and `sizes`.
        order: which of the fit's components they are, shape [S, K].
        is_spare: of all the fit's components, those with no rows, shape [S, capacity].
        labels: each row's place in `order`, shape [S, N]; -1 for a masked row.
    """

    draws: Any
    order: np.ndarray
    is_spare: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, fit: Fit, most_draws: int, most_terms: float) -> Self:
        """With at most so many draws, and about so many draws times components."""
        draws = fit._labelled_draws().pooled()
        sizes, labels = draws.sizes, np.asarray(fit.labels).reshape(-1, len(fit.rows))
        width = int((sizes > 0).sum(1).max()) + 1
        width = min(width + -width % 4, sizes.shape[1])
        count = min(int(np.clip(most_terms // width, _LEAST_DRAWS, most_draws)), len(sizes))
        kept = ((np.arange(count) + 0.5) * len(sizes) / count).astype(int)
        draws = jax.tree.map(lambda leaf: leaf[kept], draws)
        whole = np.argsort(-draws.sizes, axis=1, kind="stable")
        labels = labels[kept].astype(np.intp)
        labels = np.where(labels < 0, -1, np.take_along_axis(np.argsort(whole), labels, axis=1))
        order, rows = whole[:, :width], np.arange(count)[:, None]
        atoms, sizes = jax.tree.map(lambda leaf: leaf[rows, order], (draws.atoms, draws.sizes))
        kept_draws = draws.replace(atoms=atoms, sizes=sizes)
        return cls(kept_draws, order, draws.sizes == 0, labels.astype(np.int16))

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Each component's sum [S, K] of its rows' `values` [N] or [S, N]."""
        width, each = self.order.shape[1], np.broadcast_to(values, self.labels.shape)
        pairs = zip(self.labels, each, strict=True)
        return np.stack([np.bincount(own + 1, v, width + 1)[1:] for own, v in pairs])[:, :width]


def gathered(log_weights: Array, order: Array, is_spare: Array) -> Array:
    """One draw's log weights [K]. The empty components that are kept share the mass of all."""
    leftover = logsumexp(jnp.where(is_spare, log_weights, -jnp.inf))
    kept = is_spare[order]
    return jnp.where(kept, leftover - jnp.log(jnp.maximum(kept.sum(), 1)), log_weights[order])
