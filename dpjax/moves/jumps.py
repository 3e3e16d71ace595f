"""What the moves on an urn's heaviest jumps share. They sum the labels out, and then draw them."""

from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
from jax import Array

from dpjax.core.pytree import Requirement
from dpjax.data.rows import Rows
from dpjax.mixture import Mixture
from dpjax.moves.assignment import Assignment
from dpjax.moves.base import NO_PROPOSALS, MoveInfo, needs
from dpjax.moves.state import ChainState
from dpjax.weights.urn import Urn

_MOVABLE, _TINY_ROWS = 12, 0.02


class JumpMoves(Assignment):
    """Metropolis steps on the heaviest components, and then an `Assignment`."""

    def requirements_on(self, model: Mixture) -> Iterable[Requirement]:
        yield needs(self, model.weights, isinstance(model.weights, Urn), "urn weights")

    def _is_affordable(self, capacity: int, num_rows: int) -> bool:
        # The moves hold every component's density at every row, and write out a term for each.
        return capacity <= min(64, 2**25 // num_rows)

    def _assigned(
        self, key: Array, state: ChainState, model: Any, rows: Rows
    ) -> tuple[ChainState, MoveInfo]:
        if self._is_affordable(state.capacity, len(rows)):
            return self._moved(key, state, model, rows)
        return super()._assigned(key, state, model, rows)[0], NO_PROPOSALS

    def _moved(
        self, key: Array, state: ChainState, model: Any, rows: Rows
    ) -> tuple[ChainState, MoveInfo]:
        raise NotImplementedError


def heaviest_first(state: ChainState, rows: Rows) -> tuple[Array, int, Array]:
    """The components' order [K], how many may move, and the log weight that those must exceed.

    Moves stay above all the other components, so they cannot affect which were chosen.
    """
    log_weights, size = state.weights.log_weights, min(_MOVABLE, state.capacity - 1)
    order = jnp.append(jnp.argsort(-log_weights[:-1]), state.capacity - 1)
    floor = jnp.maximum(log_weights[order[size:]].max(), jnp.log(_TINY_ROWS / rows.count))
    return order, size, floor
