"""The tracker's compiled loop: sample an interval, close it, forget."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.lanes import select
from dpjax.core.status import Status, flag, flag_invalid
from dpjax.sequential import sources
from dpjax.sequential.ending import ending_of
from dpjax.sequential.interval import LearnerState, Trace
from dpjax.sequential.process import DirichletProcess
from dpjax.sequential.simulator import Simulator
from dpjax.sequential.stopping.rule import Block
from dpjax.sequential.storing import Buffer
from dpjax.sequential.tracking.change import faded, weigh
from dpjax.sequential.tracking.merging import fitted
from dpjax.sequential.tracking.path import Path, Summary, path_of, summary_of
from dpjax.sequential.tracking.schedule import Schedule
from dpjax.sequential.tracking.window import Window, window_of, with_window

Record = Callable[[DirichletProcess], Any] | None
Searched = tuple[LearnerState, Trace | None]


def from_source(
    tracker: Schedule,
    state: LearnerState | None,
    key: Array,
    source: Any,
    *,
    count: int,
    record: Record,
    trace: bool,
) -> Path:
    def source_at(interval: Array, offset: Array) -> Any:
        if sources.is_function(source):
            return sources.as_source(source(interval))
        if isinstance(source, Simulator):
            return source
        return jax.tree.map(lambda leaf: leaf[offset] if np.ndim(leaf) else leaf, source)

    def search(state: LearnerState, offset: Array) -> Searched:
        interval_key = jax.random.fold_in(key, state.interval)
        current = source_at(state.interval, offset)
        state, _, traced = tracker.learner._search_source(state, interval_key, current, trace)
        return state, traced

    first = source_at(jnp.int32(0) if state is None else state.interval, jnp.int32(0))
    tracker = tracker._suited(first)
    state = resume(tracker, state)
    if not isinstance(first, Simulator):
        state = state.replace(_simulated=None)
    elif state._simulated is None:
        state = state.replace(_simulated=first._first_state)
    return _scan(tracker, state, search, jnp.arange(count), record)


def from_batches(
    tracker: Schedule,
    state: LearnerState | None,
    batches: Array,
    lengths: Array,
    *,
    record: Record,
    trace: bool,
) -> Path:
    def search(state: LearnerState, batch: tuple[Array, Array]) -> Searched:
        state, _, traced = tracker.learner._search_stored(state, Buffer(batch[0]), batch[1], trace)
        return state, traced

    return _scan(tracker, resume(tracker, state), search, (batches, lengths), record)


@jax.jit
def resume(tracker: Schedule, state: LearnerState | None) -> LearnerState:
    """A state with no samples pending and no buffer: the first, or the one after `state`."""
    room = tracker.max_vertices or max(8192, 4 * (tracker.learner.max_samples or 0))
    first = tracker.learner._opening(fitted(tracker._first_prior(), tracker.capacity), room)
    state = first if state is None else state.replace(_rule=first._rule)
    _require_match(with_window(state._resized(0), None).replace(_simulated=None), first)
    state = _watching(tracker, state)
    if len(state.samples):
        closed, _, _ = close(tracker, state, record=None)
        state = select(state.num_samples > 0, closed, state._resized(0))
    return state._flagged(flag_invalid(tracker))


def close(
    tracker: Schedule, state: LearnerState, trace: Trace | None = None, *, record: Record
) -> tuple[LearnerState, DirichletProcess, Summary]:
    """End an interval: the next one's state (with no buffer), the posterior and a summary."""
    factor, targets = tracker._after(state.interval)
    interval = lax.stop_gradient((state.prior, state.samples))
    whole = Block(*interval, jnp.int32(0), len(state.samples), state.num_samples)
    in_all, verdict, window = factor, None, window_of(_watching(tracker, state))
    if window is not None:
        window, verdict = weigh(
            window, whole.samples, state.num_samples, state.interval, tracker.change_probability
        )
        kept = verdict.discount(whole.prior.moments.weight)
        window = faded(window, kept, factor)
        state, in_all = state.replace(prior=state.prior._discounted(kept, targets)), factor * kept

    prior, buffer = state.prior.replace(status=state.status), Buffer(state.samples)
    ending = ending_of(tracker.learner.rule, prior, state.progress, buffer)
    posterior = fitted(ending.posterior, tracker.capacity)
    following = posterior._discounted(factor, targets)
    rule, kept, frozen = lax.stop_gradient((tracker.learner.rule, in_all, following))
    rule_state, status = rule.forget(state.progress.rule_state, whole, jnp.clip(kept, 0, 1), frozen)
    for schedule in filter(np.ndim, tracker._schedules):
        status |= flag(state.interval >= len(schedule), Status.INVALID_SETTING)
    following = following.replace(status=following.status | status)

    # A bad sample ends only its own interval; a bad argument ends them all.
    lasting = following.status & Status.INVALID_SETTING.value
    opening = LearnerState._opening(following, tracker.learner.rule, rule_state, lasting)
    summary = summary_of(
        state.progress, ending._replace(posterior=posterior), in_all, verdict, trace, record
    )
    opening = opening.replace(interval=state.interval + 1, _simulated=state._simulated)
    return with_window(opening, window), posterior, summary


def _watching(tracker: Schedule, state: LearnerState) -> LearnerState:
    """`state` with a window if, and only if, the tracker watches for changes."""
    if tracker.change_probability is None:
        return with_window(state, None)
    return with_window(state, window_of(state) or Window.of(state.prior))


def _scan(
    tracker: Schedule,
    state: LearnerState,
    search: Callable[[LearnerState, Any], Searched],
    inputs: Any,
    record: Record,
) -> Path:
    def step(carry: tuple[LearnerState, DirichletProcess], item: Any) -> Any:
        following, posterior, summary = close(tracker, *search(carry[0], item), record=record)
        return (following, posterior), summary

    (state, posterior), summaries = lax.scan(step, (state, state.prior), inputs)
    return path_of(summaries, posterior, state)


def _require_match(state: LearnerState, expected: LearnerState) -> None:
    def layout(tree: LearnerState) -> Any:
        return jax.tree.structure(tree), [
            (leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(tree)
        ]

    if layout(state) != layout(expected):
        raise ValueError(
            "the state comes from a tracker with another kind of base, rule or alternative, or "
            "another capacity or precision; continue it with the same arguments"
        )
