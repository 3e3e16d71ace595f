"""How far a mixture's slots may grow, and what to say when they grow far."""

import functools
from typing import Any

import jax
import numpy as np

from dpjax.data.rows import Rows
from dpjax.inference.driver import TOO_SHARP
from dpjax.inference.mixtures.gibbs import Gibbs
from dpjax.inference.mixtures.method import MOST_SLOTS
from dpjax.mixture import Mixture
from dpjax.posterior.draws import Draws

_MOST_BYTES = 2**32
_MANY_SLOTS, _FEW_CLUSTERS = 1024, 48


def most_slots(
    method: Gibbs, model: Mixture, rows: Rows, draws: Draws, num_draws: int
) -> tuple[int, str]:
    """The bound on slots that ran out in `draws`, and what sets it, for chains of `num_draws`."""
    num_chains, _, capacity = draws.sizes.shape
    count, clusters = len(rows), _most_clusters(draws)
    has_spare = capacity > min(count + 8, 2 * clusters + 256)
    # At equilibrium this bounds how often rows choose the last component, or their slices reach it.
    if (
        has_spare
        and float(_most_unassigned(model.weights, draws.weights, rows.x)) * count**2 < 1e-6
    ):
        return capacity, (
            f"only {clusters:,} hold rows, so more would not help; some rows fit no cluster, and "
            f"take any slot at random. {TOO_SHARP}"
        )
    kept = sum(leaf.nbytes for leaf in jax.tree.leaves(draws)) / draws.overflow.size / capacity
    # Covariates can bring a few tables of slots by rows to each chain's sweep.
    working = 0 if rows.x is None else 8 * count
    affordable = int(_MOST_BYTES / (num_chains * (num_draws * kept + working)))
    useful = min(max(2 * count + 8 * method._slots_wanted(model, count), _MANY_SLOTS), MOST_SLOTS)
    found = f"{count:,} rows form up to {clusters:,} clusters"
    if affordable < useful:
        return affordable, (
            f"{found}, and more slots would take over {_MOST_BYTES / 2**30:g} GiB. If you expect "
            f"so many, lower num_draws or num_chains. {TOO_SHARP}"
        )
    return useful, (
        f"{found}. If the weights have a large discount, use the collapsed method, or pass a "
        f"method with a larger capacity, up to {MOST_SLOTS:,}. {TOO_SHARP}"
    )


def doubt(rows: Rows, draws: Draws, capacity: int) -> str:
    """A warning, if `draws` call for so large a capacity that the model is probably at fault."""
    count, clusters = int(rows.count), _most_clusters(draws)
    if capacity <= _MANY_SLOTS and clusters <= max(count / 2, _FEW_CLUSTERS):
        return ""
    return (
        f"{count:,} rows have formed {clusters:,} clusters, and the slots have grown to "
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
