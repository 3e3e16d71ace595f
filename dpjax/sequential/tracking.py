"""The tracker's compiled loop: sample an interval, close it, forget."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.lanes import select
from dpjax.core.status import Status, flag, flag_invalid
from dpjax.sequential import sources
from dpjax.sequential.change import chance_of_no_change
from dpjax.sequential.interval import LearnerState, Trace
from dpjax.sequential.merging import fitted
from dpjax.sequential.path import Path, Summary, path_of, summary_of
from dpjax.sequential.process import DirichletProcess
from dpjax.sequential.rule import Block

if TYPE_CHECKING:
    from dpjax.sequential.tracker import Tracker

Record = Callable[[DirichletProcess], Any] | None
Searched = tuple[LearnerState, Trace | None]


def from_source(
    tracker: "Tracker",
    state: LearnerState | None,
    key: Array,
    source: Any,
    *,
    count: int,
    record: Record,
    trace: bool,
) -> Path:
    def search(state: LearnerState, offset: Array) -> Searched:
        if sources.is_function(source):
            current = sources.as_source(source(state.interval))
        else:
            current = jax.tree.map(lambda leaf: leaf[offset] if np.ndim(leaf) else leaf, source)
        interval_key = jax.random.fold_in(key, state.interval)
        return tracker.learner._search_source(state, interval_key, current, trace)

    return _scan(tracker, state, search, jnp.arange(count), record)


def from_batches(
    tracker: "Tracker",
    state: LearnerState | None,
    batches: Array,
    lengths: Array,
    *,
    record: Record,
    trace: bool,
) -> Path:
    def search(state: LearnerState, batch: tuple[Array, Array]) -> Searched:
        return tracker.learner._search_stored(state, batch[0], batch[1], trace)

    return _scan(tracker, state, search, (batches, lengths), record)


@jax.jit
def resume(tracker: "Tracker", state: LearnerState | None) -> LearnerState:
    """A state with no samples pending and no buffer: the first, or the one after `state`."""
    room = tracker.max_vertices or max(8192, 4 * (tracker.learner.max_samples or 0))
    first = tracker.learner._opening(fitted(tracker._first_prior(), tracker.capacity), room)
    if state is None:
        state = first
    else:
        _require_match(state._resized(0), first)
        if len(state.samples):
            closed, _, _ = close(tracker, state, record=None)
            state = select(state.num_samples > 0, closed, state._resized(0))
    return state._flagged(flag_invalid(tracker))


def close(
    tracker: "Tracker", state: LearnerState, trace: Trace | None = None, *, record: Record
) -> tuple[LearnerState, DirichletProcess, Summary]:
    """End an interval: the next one's state (with no buffer), the posterior and a summary."""
    factor, targets = tracker._after(state.interval)
    interval = lax.stop_gradient((state.prior, state.samples))
    whole = Block(*interval, jnp.int32(0), len(state.samples), state.num_samples)
    in_all = factor
    if tracker.change_probability is not None:
        kept = chance_of_no_change(whole, tracker.change_probability)
        state, in_all = state.replace(prior=state.prior._discounted(kept, targets)), factor * kept

    posterior = fitted(state.posterior, tracker.capacity)
    following = posterior._discounted(factor, targets)
    rule, kept, frozen = lax.stop_gradient((tracker.learner.rule, in_all, following))
    rule_state, status = rule.forget(state.progress.rule_state, whole, jnp.clip(kept, 0, 1), frozen)
    for schedule in filter(np.ndim, tracker._schedules):
        status |= flag(state.interval >= len(schedule), Status.INVALID_SETTING)
    following = following.replace(status=following.status | status)

    # A bad sample ends only its own interval; a bad setting ends them all.
    lasting = following.status & Status.INVALID_SETTING.value
    opening = LearnerState._opening(following, rule_state, lasting)
    summary = summary_of(state.progress, posterior, in_all, trace, record)
    return opening.replace(interval=state.interval + 1), posterior, summary


def _scan(
    tracker: "Tracker",
    state: LearnerState | None,
    search: Callable[[LearnerState, Any], Searched],
    inputs: Any,
    record: Record,
) -> Path:
    def step(carry: tuple[LearnerState, DirichletProcess], item: Any) -> Any:
        following, posterior, summary = close(tracker, *search(carry[0], item), record=record)
        return (following, posterior), summary

    state = resume(tracker, state)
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
            "another capacity or precision; continue it with the same settings"
        )
