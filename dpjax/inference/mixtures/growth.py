"""How far a mixture's truncation level may grow, and what to say when it grows far."""

import functools
from typing import Any

import jax
import numpy as np

from dpjax.data.rows import Rows
from dpjax.inference.driver import TOO_SHARP
from dpjax.inference.mixtures.gibbs import Gibbs
from dpjax.inference.mixtures.method import MAX_CAPACITY
from dpjax.mixture import Mixture
from dpjax.posterior.draws import Draws

_MOST_BYTES = 2**32
_LARGE_CAPACITY, _FEW_CLUSTERS = 1024, 48


def capacity_bound(
    method: Gibbs, model: Mixture, rows: Rows, draws: Draws, num_draws: int
) -> tuple[int, str]:
    """How far a level that was too low in `draws` may grow in chains of `num_draws`, and why."""
    num_chains, _, capacity = draws.sizes.shape
    count, clusters = len(rows), _most_clusters(draws)
    has_spare = capacity > min(count + 8, 2 * clusters + 256)
    # At equilibrium this bounds how often rows choose the last component, or their slices reach it.
    if (
        has_spare
        and float(_most_unassigned(model.weights, draws.weights, rows.x)) * count**2 < 1e-6
    ):
        return capacity, (
            f"only {clusters:,} components hold rows, so more would not help; some rows fit no "
            f"cluster, and take any component at random. {TOO_SHARP}"
        )
    kept = sum(leaf.nbytes for leaf in jax.tree.leaves(draws)) / draws.overflow.size / capacity
    # Covariates can bring a few tables of components by rows to each chain's sweep.
    working = 0 if rows.x is None else 8 * count
    affordable = int(_MOST_BYTES / (num_chains * (num_draws * kept + working)))
    useful = min(
        max(2 * count + 8 * method._capacity_wanted(model, count), _LARGE_CAPACITY), MAX_CAPACITY
    )
    found = f"{count:,} rows form up to {clusters:,} clusters"
    if affordable < useful:
        return affordable, (
            f"{found}, and a higher level would take over {_MOST_BYTES / 2**30:g} GiB. If you "
            f"expect so many, lower num_draws or num_chains. {TOO_SHARP}"
        )
    return useful, (
        f"{found}. If the weights have a large discount, use the collapsed method, or pass a "
        f"method with a larger capacity, up to {MAX_CAPACITY:,}. {TOO_SHARP}"
    )


def doubt(rows: Rows, draws: Draws, capacity: int) -> str:
    """A warning, if `draws` call for so large a capacity that the model is probably at fault."""
    count, clusters = int(rows.count), _most_clusters(draws)
    if capacity <= _LARGE_CAPACITY and clusters <= max(count / 2, _FEW_CLUSTERS):
        return ""
    return (
        f"{count:,} rows have formed {clusters:,} clusters, and the truncation level has grown to "
        f"{capacity:,}. If you expect so many, pass a method with a larger capacity. {TOO_SHARP}"
    )


@jax.jit
def _most_unassigned(weights: Any, states: Any, x: Any) -> jax.Array:
    """Over all the rows, and states with the leading axes [chains, draws]."""

    def most(state: Any) -> jax.Array:
        at = functools.partial(weights.unassigned_mass, state)
        return at(None) if x is None else jax.vmap(at)(x).max()

    return jax.lax.map(lambda chain: jax.lax.map(most, chain), states).max()


def _most_clusters(draws: Draws) -> int:
    return int(np.sum(draws.sizes > 0, axis=-1).max())
