"""A Metropolis walk on hyperparameters whose likelihood is too costly for a lattice of points."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from dpjax.core.lanes import select
from dpjax.core.variates import open_uniform
from dpjax.distributions.base import Distribution
from dpjax.distributions.learnable import Values, constrain, unconstrain
from dpjax.moves.base import NO_PROPOSALS, MoveInfo


def walk(
    key: Array,
    priors: Mapping[str, Distribution],
    values: Values,
    evaluate: Callable[[Values], tuple[Array, Any]],
    ridges: Sequence[Mapping[str, float]],
    shortest: float,
    least_steps: int = 1,
    longest: float = 2.0,
) -> tuple[Values, Any, MoveInfo]:
    """Steps of random length along single coordinates or ridges, half as many as there are of both.

    Args:
        evaluate: from the hyperparameters in `priors`, their log likelihood and any by-products.
        ridges: directions in which some hyperparameters trade off, on the log scale for positive
            ones.
        shortest: the least step, about the posterior spread of the best known hyperparameter.

    Returns:
        The new values, their by-products, and the counts of proposals.
    """
    if not priors:
        return {}, evaluate({})[1], NO_PROPOSALS
    free = {name: unconstrain(priors[name], values[name]) for name in sorted(priors)}
    start, unravel = ravel_pytree(free)
    along = [
        np.concatenate([np.full(value.size, ridge.get(name, 0.0)) for name, value in free.items()])
        for ridge in ridges
        if ridge.keys() <= free.keys()
    ]
    directions = jnp.asarray(np.vstack([np.eye(len(start)), *along]), float)
    pick, sign, length = open_uniform(
        key, (3, 1 + max(math.ceil(len(directions) / 2), least_steps))
    )
    chances = open_uniform(jax.random.fold_in(key, 1), pick.shape)
    lengths = jnp.where(sign < 0.5, -shortest, shortest) * (longest / shortest) ** length
    steps = lengths[:, None] * directions[(pick * len(directions)).astype(int)]

    def visit(point: Array) -> Any:
        pairs = {name: constrain(priors[name], each) for name, each in unravel(point).items()}
        learned = {name: value for name, (value, _) in pairs.items()}
        log_likelihood, extras = evaluate(learned)
        return point, log_likelihood + sum(prior for _, prior in pairs.values()), learned, extras

    def step(index: Array, carry: Any) -> Any:
        old, count = carry
        # The first turn only scores the start, so that the likelihood compiles once.
        new = visit(jnp.where(index == 0, start, old[0] + steps[index]))
        accept = (index == 0) | (jnp.log(chances[index]) < new[1] - old[1])
        return select(accept, new, old), count + accept

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(visit, start))
    (_, _, new, extras), count = jax.lax.fori_loop(0, len(steps), step, (blank, jnp.int32(-1)))
    return new, extras, MoveInfo(count, len(steps) - 1)
