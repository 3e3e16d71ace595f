"""The update of the weights given the labels. Each kind's own is in `for_weights`."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.numerics import real
from dpjax.core.special import log_gamma_function, log_rising
from dpjax.core.sticks import draw_sticks
from dpjax.data.rows import Rows
from dpjax.distributions.learnable import Values
from dpjax.mixture import Mixture
from dpjax.moves.base import Move, MoveInfo, or_gibbs
from dpjax.moves.state import ChainState
from dpjax.weights.base import Weights


class WeightUpdate(Move):
    """Draw the weights and their hyperparameters given the labels; it may reorder the components.

    Weights that define `update` are moved by it, and count as accepted if their state changes.
    Otherwise the rate is that of any Metropolis steps, such as the label swaps of `BetaSticks`.
    """

    reads: ClassVar = ("labels",)
    redraws: ClassVar = ("weights",)

    def step(
        self, key: Array, state: ChainState, model: Mixture, data: Rows
    ) -> tuple[ChainState, MoveInfo]:
        weights, order, info = updated(
            model.weights, key, state.weights, state.labels, state.sizes, data.x
        )
        places = jnp.zeros_like(order).at[order].set(jnp.arange(len(order), dtype=order.dtype))
        return state.replace(
            labels=jnp.where(data.mask, places[state.labels], -1).astype(jnp.int32),
            atoms=jax.tree.map(lambda leaf: leaf[order], state.atoms),
            weights=weights,
        ), or_gibbs(info)

    def _covers(self, model: Mixture) -> set[str]:
        is_own = type(model.weights).update is not Weights.update
        return {"weights", *["sticks"] * is_own}


def updated(
    weights: Weights, key: Array, state: Any, labels: Array, sizes: Array, x: Any
) -> tuple[Any, Array, MoveInfo]:
    """By the weights' own `update` if they have one, and otherwise by `update_weights`."""
    if type(weights).update is Weights.update:
        return update_weights(weights, key, state, labels, sizes, x)
    new, order = weights.update(key, state, labels, sizes, x)
    changes = jax.tree.leaves(jax.tree.map(lambda a, b: jnp.any(a != b), new, state))
    return new, order, MoveInfo(jnp.any(jnp.array(changes)))


@functools.singledispatch
def update_weights(
    weights: Weights, key: Array, state: Any, labels: Array, sizes: Array, x: Any
) -> tuple[Any, Array, MoveInfo]:
    """As `Weights.update`, with the counts of any proposals."""
    raise NotImplementedError(f"to be fitted, {type(weights).__name__} needs `start` and `update`")


@functools.singledispatch
def start_weights(weights: Weights, key: Array, labels: Array, x: Any, capacity: int) -> Any:
    """As `Weights.start`."""
    raise NotImplementedError(f"to be fitted, {type(weights).__name__} needs `start` and `update`")


def update_sticks(
    key: Array,
    weights: Any,
    values: Values,
    parameters: Callable[[Any], tuple[Any, Any]],
    taken: Array,
    passed: Array,
    held: tuple[str, ...] = (),
    log_rest: Callable[[Any], Any] = lambda part: 0.0,
) -> tuple[Values, Array]:
    """Hyperparameters and the logits of Beta sticks, given the rows that each took and passed.

    The hyperparameters on which the prior's two `parameters` depend are drawn with the sticks
    summed out. `log_rest` is any other term of their log likelihood. Those named in `held` are left
    alone.
    """
    value_key, stick_key = jax.random.split(key)

    def log_likelihood(part: Any) -> Array:
        return log_stick_likelihood(*parameters(part), taken, passed) + log_rest(part)

    fixed = {name: value for name, value in values.items() if name in held}
    free = {name: value for name, value in values.items() if name not in held}
    values = fixed | weights.given(fixed).update_values(value_key, free, log_likelihood)
    first, second = parameters(weights.given(values))
    return values, draw_sticks(stick_key, first + real(taken), second + real(passed))


def log_stick_likelihood(first: Any, second: Any, taken: Array, passed: Array) -> Array:
    """Of Beta sticks' two parameters, with the sticks summed out, up to a constant."""

    def term(start: Any, count: Array) -> Array:
        # Each log Gamma(count) is left out, since in float32 it would swamp the rest.
        small, large = jnp.minimum(start, real(count)), jnp.maximum(start, real(count))
        return jnp.where(count > 0, log_rising(large, small) - log_gamma_function(small), 0)

    return jnp.sum(term(first, taken) + term(second, passed) - term(first + second, taken + passed))
