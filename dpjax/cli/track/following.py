"""A tracker sized to the data, and its run through the intervals."""

from argparse import Namespace
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax import Learner, Tracker, check, stopping
from dpjax.cli.priors import Prior
from dpjax.cli.report import finite
from dpjax.cli.runtime import padded, padded_size
from dpjax.cli.track.state import Saved
from dpjax.core.progress import progress_bar
from dpjax.sequential.interval import LearnerState
from dpjax.sequential.stopping.divergence_rules import Evidence
from dpjax.sequential.tracking.change import weigh
from dpjax.sequential.tracking.merging import fitted
from dpjax.sequential.tracking.path import Path
from dpjax.sequential.tracking.window import Window, window_of, with_window

TARGET_CDF_ERROR = 0.002
FIELDS: dict[str, Callable[[float], Any]] = {
    "num_samples": int,
    "stopped": bool,
    "num_unscored": int,
    "mean": finite,
    "concentration": float,
    "cdf_error": float,
    "forgetting": float,
    "change_probability": finite,
}
_CHANCE_A_SAMPLE, _CHANCE_AN_INTERVAL = 0.0005, 0.01
"""Without --change-probability, the prior chance of a change is the smaller of these."""

_NARROWEST_BATCH = 512
_CAPACITIES = (1024, 4096, 16384, 65536)


def start(
    prior: Prior, factor: float, lengths: list[int], saved: Saved, options: Namespace
) -> tuple[Tracker, LearnerState]:
    """A tracker with room for batches of these `lengths` after the saved state, and that state."""
    rule, state = None, saved.learner
    if options.threshold:
        rule = stopping.PredictiveKL(options.threshold, options.min_samples)
    carried = 0.0 if state is None else float(np.sum(np.asarray(state.prior.weights)))
    weights = [carried + lengths[0], *lengths[1:]]
    peak_weight = max(accumulate(weights, lambda weight, length: factor * weight + length))
    num_intervals = saved.num_intervals - len(saved.pending) + len(lengths)
    memory = 1 / max(1 - factor, 1 / num_intervals)
    earlier = 0 if state is None else len(state.prior.weights)
    tracker = Tracker(
        Learner(prior.process(), rule),
        factor,
        capacity=options.capacity or max(_capacity(peak_weight, memory), earlier),
        max_vertices=padded_size(max(factor * peak_weight, carried) + 1, 4096) if rule else None,
        change_probability=options.change_probability or None,
    )
    fresh = tracker.init()._resized(0)
    state = fresh if state is None else _moved_into(fresh, state)
    if options.change_probability == 0:
        return tracker, state
    return tracker, with_window(state, window_of(state) or _window_after(state.prior))


_window_after = jax.jit(Window.of)


def _capacity(weight: float, memory: float) -> int:
    """The fewest atoms that should keep `cdf_error` on target, since every interval sorts them.

    A merge misplaces about 1 / capacity of the weight and frees half of the buffer. Those of the
    last `memory` intervals add up, and an interval has at most one.
    """
    for capacity in _CAPACITIES:
        if (1 + min(2 * weight / capacity, memory)) / capacity <= TARGET_CDF_ERROR:
            break
    return capacity


@jax.jit
def _moved_into(fresh: LearnerState, state: LearnerState) -> LearnerState:
    """`state` in buffers the size of those in `fresh`."""
    state = state.replace(prior=fitted(state.prior, len(fresh.prior.weights)))
    if not isinstance(evidence := state.progress.rule_state, Evidence):
        return state
    empty = fresh.progress.rule_state.measuring.codes
    kept = evidence.measuring.codes[: len(empty)]
    vertices = evidence.measuring.replace(codes=empty.at[: len(kept)].set(kept))
    evidence = evidence._replace(measuring=vertices)
    return state.replace(progress=state.progress._replace(rule_state=evidence))


def follow(
    tracker: Tracker,
    state: LearnerState,
    batches: list[np.ndarray],
    probabilities: list[float],
    bookmark: int,
) -> tuple[np.ndarray, np.ndarray, LearnerState]:
    """Track the batches. One call each lets it be padded to its own size, however uneven they are.

    Returns:
        For each batch a row of `FIELDS` and then quantiles; where the change that it declared
        began, or -1; and the state before batch `bookmark`.
    """
    summaries = np.zeros((len(batches), len(FIELDS) + len(probabilities) + 1))
    tracker, state, levels = jax.device_put((tracker, state, np.array(probabilities)))
    with progress_bar(len(batches), "intervals") as bar:
        for index, batch in enumerate(batches):
            if index == bookmark:
                marked = state
            buffer = padded(batch, _NARROWEST_BATCH)
            state, summaries[index] = _step(tracker, state, buffer, np.int32(len(batch)), levels)
            bar.update()
    check(state)
    return summaries[:, :-1], summaries[:, -1], marked


@jax.jit
def _step(
    tracker: Tracker, state: LearnerState, batch: Array, length: Array, probabilities: Array
) -> tuple[LearnerState, Array]:
    path = tracker.track_from(
        batch[None],
        length[None],
        state=state,
        record=lambda posterior: posterior.quantile(probabilities),
    )
    if tracker.change_probability is None:
        path = _with_changes(path, state, batch)
    *fields, location = (getattr(path, name).astype(float) for name in (*FIELDS, "change_location"))
    return path.state, jnp.concatenate([*fields, path.recorded[0], location])


def _with_changes(path: Path, state: LearnerState, batch: Array) -> Path:
    """The path of one `batch` after `state`, with changes that its tracker does not act on."""
    window, count = window_of(state), path.num_samples[0]
    if window is None:
        return path.replace(change_probability=jnp.full(1, jnp.nan), change_location=-jnp.ones(1))
    chance = jnp.minimum(_CHANCE_A_SAMPLE * count, _CHANCE_AN_INTERVAL)
    window, verdict = weigh(window, batch, count, state.interval, chance)
    return path.replace(
        state=with_window(path.state, window),
        change_probability=verdict.probability[None],
        change_location=verdict.location[None],
    )
