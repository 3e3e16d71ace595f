"""What the moves do with `Nested` weights."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.moves.base import MoveInfo
from dpjax.moves.nested import reordered
from dpjax.moves.weight_update import start_weights, update_sticks, update_weights, updated
from dpjax.weights.nested import Nested, NestedState


@start_weights.register(Nested)
def _start(weights: Nested, key: Array, labels: Array, x: Any, capacity: int) -> NestedState:
    count = weights._num_sticks(capacity)
    outer = weights.outer.start(key, labels // weights.width, x, count + 1)
    even = jnp.tile(-jnp.log(jnp.arange(weights.width - 1.0, 0, -1)), (count, 1))
    return NestedState(outer, weights.central_values(), even, capacity)


@update_weights.register(Nested)
def _update(
    weights: Nested, key: Array, state: NestedState, labels: Array, sizes: Array, x: Any
) -> tuple[NestedState, Array, MoveInfo]:
    inner_key, outer_key = jax.random.split(key)
    inner = weights._by_stick(sizes)
    passed = inner.sum(1, keepdims=True) - jnp.cumsum(inner, axis=1)
    values, logits = update_sticks(
        inner_key,
        weights,
        state.own_values,
        lambda part: (1.0, part.atom_concentration),
        inner[:, :-1].ravel(),
        passed[:, :-1].ravel(),
    )
    state = state.replace(own_values=values, logits=logits.reshape(state.logits.shape))
    labels, sizes = labels // weights.width, jnp.append(inner.sum(1), sizes[-1])
    outer, order, info = updated(weights.outer, outer_key, state.outer, labels, sizes, x)
    return *reordered(weights, state, outer, order), info
