"""The slice sampler's assignment (Walker 2007; Griffin and Walker 2011)."""

import functools
from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement
from dpjax.core.variates import open_uniform
from dpjax.data.rows import Rows
from dpjax.mixture import Mixture
from dpjax.moves.assignment import assign_together
from dpjax.moves.base import Move, MoveInfo, is_registered, needs
from dpjax.moves.state import ChainState
from dpjax.weights.base import Weights


class SliceAssignment(Move):
    """Each row draws a level below its cluster's weight, and may move to any atom above it.

    It needs urn weights or `BetaSticks`. It is exact unless an atom beyond the truncation level
    might lie above some row's level; `overflow` is then 1.
    """

    reads: ClassVar = "labels", "atoms"
    integrates_out: ClassVar = ("weights",)
    redraws: ClassVar = ("labels",)

    def step(
        self, key: Array, state: ChainState, model: Mixture, data: Rows
    ) -> tuple[ChainState, MoveInfo]:
        weight_key, level_key, label_key = jax.random.split(key, 3)
        weights, sizes = model.weights.given(state.weights.values), real(state.sizes)
        log_weights, log_bound = draw_for_slices(weights, weight_key, sizes, state.weights.latent)
        levels = log_weights[state.labels] + jnp.log(open_uniform(level_key, (len(data),)))

        def log_prior(_: Any, level: Array) -> Array:
            return jnp.where(log_weights >= level, 0.0, -jnp.inf)

        labels = assign_together(label_key, state, model, data, log_prior, levels)
        inexact = jnp.any(data.mask & (levels < log_bound)) | (sizes[-1] > 0)
        return state.replace(labels=labels), MoveInfo(overflow=inexact)

    def requirements_on(self, model: Mixture) -> Iterable[Requirement]:
        met = is_registered(draw_for_slices, model.weights)
        yield needs(self, model.weights, met, "urn weights or BetaSticks")

    def capacity(self, model: Mixture, num_rows: int) -> int:
        return min(model.weights.slots_needed(num_rows, 1 / 800), 512)

    def tolerance(self, model: Mixture, num_rows: int) -> float:
        return 0.01


@functools.singledispatch
def draw_for_slices(
    weights: Weights, key: Array, sizes: Array, latent: Array
) -> tuple[Array, Array]:
    """Given `sizes` [K]: single atoms' log weights [K] on any scale, and a bound on all others'."""
    raise NotImplementedError


def without_leftover(log_weights: Array, sizes: Array) -> tuple[Array, Array]:
    """For `draw_for_slices`: the last weight is no single atom's, but bounds all that remain."""
    is_leftover = (jnp.arange(len(sizes)) == len(sizes) - 1) & (sizes == 0)
    return jnp.where(is_leftover, -jnp.inf, log_weights), log_weights[-1]
