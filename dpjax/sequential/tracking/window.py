"""The latest intervals' samples, kept in fixed memory as evidence of a change."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.numerics import real
from dpjax.core.pytree import register
from dpjax.sequential.interval import LearnerState
from dpjax.sequential.process import DirichletProcess

NUM_POSITIONS, _NUM_VALUES, _MOST_IN_BATCH = 128, 2048, 64

_MOST_WEIGHT = 1024
"""Beyond this many samples, a batch's 64 quantiles would be less exact than its weight claims."""

_FADING = 0.95


@register
class Window(NamedTuple):
    """The last intervals that had samples, the newest at the last of P positions.

    Attributes:
        values: each batch's samples, or evenly spaced quantiles of them; shape [N, D].
        weights, positions: each value's, shape [N].
        intervals: the index of the interval at each position, shape [P].
        held: the weight that the tracker still gives it, shape [P].
        opens: whether a change was declared there, shape [P].
        serial: fading sums of von Neumann's ratio within batches, and of their degrees of
            freedom; shape [2, D].
        inflation: how many samples count as one, shape [D].
    """

    values: Array
    weights: Array
    positions: Array
    intervals: Array
    held: Array
    opens: Array
    serial: Array
    inflation: Array

    @classmethod
    def of(cls, prior: DirichletProcess) -> Self:
        """A window in which any samples that `prior` holds stand as one batch."""
        size = (*prior.sample_shape, 1)[0]
        empty = cls(
            jnp.zeros((_NUM_VALUES, size), float),
            jnp.zeros(_NUM_VALUES, float),
            jnp.zeros(_NUM_VALUES, jnp.int32),
            jnp.zeros(NUM_POSITIONS, jnp.int32),
            jnp.zeros(NUM_POSITIONS, float),
            jnp.zeros(NUM_POSITIONS, bool),
            jnp.zeros((2, size), float),
            jnp.ones(size, float),
        )
        atoms, weights = lax.stop_gradient((prior.atoms.reshape(-1, size), prior.weights))
        return empty._appended(atoms, weights, jnp.int32(-1))

    def after(self, samples: Array, count: Array, interval: Array) -> Self:
        """With the first `count` of an interval's `samples` [n, ...]."""
        samples = samples.reshape(-1, len(self.inflation))
        taken = jnp.arange(len(samples)) < count
        window = self._appended(samples, real(taken), interval)
        size = jnp.clip(count, 1, _MOST_IN_BATCH)
        low, high = window.values[-size + size // 16], window.values[-1 - size // 16]
        serial = _serial_sums(samples, taken, low, high)
        return window._replace(serial=_FADING * self.serial + serial)

    def _appended(self, samples: Array, weights: Array, interval: Array) -> Self:
        # A spare sample of no weight means that an empty buffer needs no special case.
        samples, weights = jnp.pad(samples, [(0, 1), (0, 0)]), jnp.pad(weights, (0, 1))
        total = weights.sum()
        size = jnp.minimum(jnp.round(total), _MOST_IN_BATCH).astype(jnp.int32)
        ranks = (jnp.arange(_MOST_IN_BATCH) + 0.5) * total / jnp.maximum(size, 1)

        def quantiles(column: Array) -> Array:
            ordered, masses = lax.sort((column, weights), num_keys=1)
            return ordered[jnp.searchsorted(jnp.cumsum(masses), ranks)]

        def shifted(old: Array, new: Array | int) -> Array:
            new = jnp.broadcast_to(new, (_MOST_IN_BATCH, *old.shape[1:])).astype(old.dtype)
            return lax.dynamic_slice_in_dim(jnp.concatenate([old, new]), size, _NUM_VALUES)

        def pushed(old: Array, new: Array | bool) -> Array:
            return jnp.roll(old, -1).at[-1].set(new)

        # A batch leaves whole: what remained of it would be only its largest values.
        leaving = jnp.where(size > 0, self.positions[size - 1], 0)
        staying = jnp.where(self.positions > leaving, self.weights, 0)
        return self._replace(
            values=shifted(self.values, jax.vmap(quantiles, 1, 1)(samples)),
            weights=shifted(staying, jnp.minimum(total, _MOST_WEIGHT) / jnp.maximum(size, 1)),
            positions=shifted(jnp.maximum(self.positions - 1, 0), NUM_POSITIONS - 1),
            intervals=pushed(self.intervals, interval),
            held=pushed(self.held, total),
            opens=pushed(self.opens, False),
        )


class WatchingState(LearnerState):
    """The state of a tracker that watches for changes."""

    _window: Window | None = None


def window_of(state: LearnerState) -> Window | None:
    return getattr(state, "_window", None)


def with_window(state: LearnerState, window: Window | None) -> LearnerState:
    """`state` with this window in place of any that it had."""
    fields = {name: value for name, value in vars(state).items() if name != "_window"}
    return LearnerState(**fields) if window is None else WatchingState(**fields, _window=window)


def _serial_sums(samples: Array, taken: Array, low: Array, high: Array) -> Array:
    """A batch's terms [2, D] of `Window.serial`, with its samples [n, D] clipped to a range."""
    span = high / 2 - low / 2
    scores = (jnp.clip(samples, low, high) / 2 - low / 2) / jnp.where(span > 0, span, 1)
    scores, count = jnp.where(taken[:, None], scores, 0), jnp.maximum(taken.sum(), 1)
    scatter = jnp.where(taken[:, None], (scores - scores.sum(0) / count) ** 2, 0).sum(0)
    steps = jnp.where(taken[1:, None], jnp.diff(scores, axis=0) ** 2, 0).sum(0) / 2
    freedom = real((count - 1) * (span > 0))
    return jnp.stack([freedom * steps / jnp.where(scatter > 0, scatter, 1), freedom])
