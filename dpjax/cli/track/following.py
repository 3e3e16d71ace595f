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
from dpjax.sequential.tracking.merging import fitted

TARGET_CDF_ERROR = 0.002
FIELDS: dict[str, Callable[[float], Any]] = {
    "num_samples": int,
    "stopped": bool,
    "num_unscored": int,
    "mean": finite,
    "concentration": float,
    "cdf_error": float,
    "forgetting": float,
}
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
        change_probability=options.change_probability,
    )
    fresh = tracker.init()._resized(0)
    return tracker, fresh if state is None else _moved_into(fresh, state)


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
) -> tuple[np.ndarray, LearnerState]:
    """A row of `FIELDS` and then quantiles for each batch, and the state before batch `bookmark`.

    One call a batch lets each be padded to its own size, however uneven they are.
    """
    summaries = np.zeros((len(batches), len(FIELDS) + len(probabilities)))
    tracker, state, levels = jax.device_put((tracker, state, np.array(probabilities)))
    with progress_bar(len(batches), "intervals") as bar:
        for index, batch in enumerate(batches):
            if index == bookmark:
                marked = state
            buffer = padded(batch, _NARROWEST_BATCH)
            state, summaries[index] = _step(tracker, state, buffer, np.int32(len(batch)), levels)
            bar.update()
    check(state)
    return summaries, marked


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
    fields = [getattr(path, name).astype(float) for name in FIELDS]
    return path.state, jnp.concatenate([*fields, path.recorded[0]])
