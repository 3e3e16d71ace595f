"""The learned base measure of `Normal` components."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.components.normal import Normal
from dpjax.distributions.learnable import Values
from dpjax.moves.base import NO_PROPOSALS, MoveInfo
from dpjax.moves.base_measure import served_by_statistics, update_from_statistics
from dpjax.moves.scales import is_entrywise, update_scale


@served_by_statistics.register(Normal)
def _served(components: Normal) -> set[str]:
    # A subclass may use its hyperparameters in other ways.
    names = {"mean_count", "rate"} if type(components) is Normal else set()
    return {
        name for name in names & components.priors.keys() if is_entrywise(components.priors[name])
    }


@update_from_statistics.register(Normal)
def _update(
    components: Normal,
    key: Array,
    values: Values,
    atoms: Any,
    statistics: Any,
    origins: Array | None,
    occupied: Array,
) -> tuple[Values, Any, MoveInfo]:
    keys, given = jax.random.split(key), components.given(values)
    precisions = jnp.where(occupied, 1 / atoms["variance"].T, 0).T
    distances = jnp.where(occupied, ((atoms["mean"] - components.mean) ** 2 * precisions).T, 0).T
    count = occupied.sum()
    kernels = {
        "mean_count": (count / 2, distances.sum(0) / 2),
        "rate": (count * given.shape, precisions.sum(0)),
    }
    new = {
        name: update_scale(key, components.priors[name], values[name], *kernels[name])
        for name, key in zip(sorted(values), keys, strict=False)
    }
    return new, statistics, NO_PROPOSALS
