"""Blocked Gibbs sampling of the labels (Ishwaran and James 2001)."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.backend import DEVICE_ENTRIES, on_cpu
from dpjax.core.lanes import max_over_lanes
from dpjax.core.pytree import Requirement
from dpjax.core.variates import choose, open_uniform
from dpjax.data.rows import Rows, in_chunks
from dpjax.mixture import Mixture
from dpjax.moves.base import Move, MoveInfo, needs
from dpjax.moves.state import ChainState
from dpjax.weights.spatial.process import SpatialGamma


class Assignment(Move):
    """Draw all labels at once, given the weights and atoms.

    The last component stands for all the clusters beyond the truncation level, and `overflow`
    counts its rows.
    """

    reads: ClassVar[tuple[str, ...]] = "weights", "atoms"
    redraws: ClassVar = ("labels",)

    def step(
        self, key: Array, state: ChainState, model: Mixture, data: Rows
    ) -> tuple[ChainState, MoveInfo]:
        state, info = self._assigned(key, state, model, data)
        return state, info._replace(overflow=jnp.sum(state.labels == state.capacity - 1))

    def requirements_on(self, model: Mixture) -> Iterable[Requirement]:
        is_truncated = not isinstance(model.weights, SpatialGamma)
        yield needs(self, model.weights, is_truncated, "weights that can be truncated")

    def capacity(self, model: Mixture, num_rows: int) -> int:
        return model.weights.slots_needed(num_rows, self.tolerance(model, num_rows) / 4)

    def tolerance(self, model: Mixture, num_rows: int) -> float:
        return model.weights.tolerated_overflow(num_rows)

    def _assigned(
        self, key: Array, state: ChainState, model: Any, rows: Rows
    ) -> tuple[ChainState, MoveInfo]:
        log_weights = functools.partial(model.weights.log_weights, state.weights)
        labels = assign_together(key, state, model, rows, lambda x, _: log_weights(x))
        return state.replace(labels=labels), MoveInfo()


def assign_together(
    key: Array,
    state: ChainState,
    model: Mixture,
    rows: Rows,
    log_prior: Callable[[Any, Any], Array],
    extras: Array | None = None,
) -> Array:
    """Labels [N] in proportion to `log_prior(x, extra)` [K] and the likelihood, laid out [K, N]."""
    components = model.components.given(state.component_values)

    def assign(chunk: Any) -> Array:
        y, x, extra, uniforms = chunk
        log_fits = components.log_likelihoods(state.atoms, rows.replace(y=y, x=x))
        priors = jax.vmap(log_prior, out_axes=1, axis_size=len(uniforms))(x, extra)
        return choose(uniforms, priors + log_fits)

    size = max((2**16 if on_cpu() else DEVICE_ENTRIES // rows.num_columns) // state.capacity, 256)
    size = len(rows) if components._is_scored_whole else size
    chunks = in_chunks((rows.y, rows.x, extras, open_uniform(key, (len(rows),))), size)
    labels = lax.map(assign, chunks).reshape(-1)[: len(rows)]
    # Fused with the draws, this would keep a CPU from vectorizing them.
    return lax.cond(
        max_over_lanes((labels < 0) | ~rows.mask),
        lambda: jnp.where(rows.mask & (labels >= 0), labels, state.labels),
        lambda: labels,
    )
