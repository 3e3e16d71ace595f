"""The moves of nested weights' outer sticks, with the labels summed out."""

from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import logsumexp

from dpjax.core.pytree import Requirement
from dpjax.data.rows import Rows
from dpjax.mixture import Mixture
from dpjax.moves.base import MoveInfo, needs
from dpjax.moves.dependent import DependentAssignment
from dpjax.moves.sticks import StickMoves
from dpjax.weights.nested import Nested, NestedState


class NestedMoves(DependentAssignment):
    """The proposals of `StickMoves` for the outer sticks of `Nested` weights; then all labels."""

    def requirements_on(self, model: Mixture) -> Iterable[Requirement]:
        yield needs(self, model.weights, isinstance(model.weights, Nested), "Nested weights")

    def _covers(self, model: Mixture) -> set[str]:
        return {"labels", "sticks"}

    def _explored(
        self, key: Array, weights: Nested, state: NestedState, log_fits: Array, rows: Rows
    ) -> tuple[NestedState, Array, MoveInfo]:
        by_stick = logsumexp(state.log_inner[..., None] + weights._by_stick(log_fits), axis=1)
        log_fits = jnp.concatenate([by_stick, log_fits[-1:]])
        outer, order, info = StickMoves()._explored(key, weights.outer, state.outer, log_fits, rows)
        return *reordered(weights, state, outer, order), info


def reordered(
    weights: Nested, state: NestedState, outer: Any, order: Array
) -> tuple[NestedState, Array]:
    indices = jnp.arange(state.capacity, dtype=jnp.int32)
    moved = weights._by_stick(indices)[order[:-1]].ravel()
    state = state.replace(outer=outer, logits=state.logits[order[:-1]])
    return state, indices.at[: len(moved)].set(moved)
