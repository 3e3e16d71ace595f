"""What the moves do with any `Sticks`, which `StickMoves` alone can sample."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from dpjax.moves.base import NO_PROPOSALS, MoveInfo
from dpjax.moves.weight_update import start_weights, update_weights
from dpjax.weights.sticks import Sticks, StickState


@start_weights.register(Sticks)
def _start(weights: Sticks, key: Array, labels: Array, x: Any, capacity: int) -> StickState:
    values = weights.central_values()
    return weights._state_of(values, weights.given(values).sample_sticks(key, capacity - 1))


@update_weights.register(Sticks)
def _update(
    weights: Sticks, key: Array, state: StickState, labels: Array, sizes: Array, x: Any
) -> tuple[StickState, Array, MoveInfo]:
    return state, jnp.arange(len(sizes), dtype=jnp.int32), NO_PROPOSALS
