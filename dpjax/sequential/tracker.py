"""Follow a drifting distribution by stabilized forgetting (Algorithm 2)."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from dpjax.core.lanes import select
from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree, Requirement, is_concrete, require_size, static
from dpjax.core.status import Status, checked, flag, flag_invalid
from dpjax.sequential import sources
from dpjax.sequential.interval import LearnerState, Trace
from dpjax.sequential.learner import Learner
from dpjax.sequential.merging import fitted
from dpjax.sequential.path import Path, Summary, summarize
from dpjax.sequential.process import DirichletProcess, factor_requirements
from dpjax.sequential.rule import Block
from dpjax.sequential.samples import read_samples

Record = Callable[[DirichletProcess], Any] | None
Search = Callable[[LearnerState, Any], tuple[LearnerState, Trace | None]]


class Tracker(Pytree):
    """A learner that forgets between intervals, in memory that does not grow with their number.

    Args:
        learner: the prior, rule and `max_samples` for each interval.
        forgetting: the share of belief kept from one interval to the next. With an array, entry t
            applies after interval t, and there must be one for every interval.
        alternative: the `DirichletProcess` that forgetting moves toward; by default the prior. One
            of concentration 0 flattens. A tuple means their sum, and a concentration may be an
            array over intervals, so the alternative can shift among fixed bases.
        capacity: the posterior's atoms. When they run out, neighbours are merged; see `cdf_error`.
        max_vertices: room for the vertices that a KL rule carries over; more than that is an error.
    """

    learner: Learner
    forgetting: Any
    alternative: Any = None
    capacity: int = static(default=4096)
    max_vertices: int | None = static(default=None)

    def __post_init__(self) -> None:
        if not isinstance(self.learner, Learner):
            raise TypeError("a Tracker needs a dpjax.Learner(prior, rule); the rule may be None")
        self._make_real("forgetting")
        self._assign(capacity=require_size("capacity", self.capacity, low=4))
        if self.max_vertices is not None:
            require_size("max_vertices", self.max_vertices)
        if self.alternative is not None:
            several = isinstance(self.alternative, tuple | list)
            self._assign(alternative=tuple(self.alternative) if several else (self.alternative,))
            for alternative in self.alternative:
                self.learner.prior._require_alternative(alternative)
        if any(np.ndim(schedule) > 1 for schedule in self._schedules):
            raise ValueError("a factor or concentration must be one number, or one an interval")
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        return factor_requirements(self.forgetting)

    def track(
        self,
        key: Array,
        source: Any,
        num_intervals: int | None = None,
        *,
        state: LearnerState | None = None,
        record: Record = None,
        trace: bool = False,
    ) -> Path:
        """Draw from each interval's source until the rule is met, then forget.

        Args:
            source: a function from the interval's index to a source, or a distribution whose
                parameters have a leading interval axis.
            num_intervals: needed with a function.
            state: an earlier `path.state` to continue from. Interval indices continue too.
            record: a function of each interval's posterior, whose results become `path.recorded`.
            trace: whether to keep the rule's statistic at every sample.
        """
        if sources.is_function(source):
            count = require_size("num_intervals", num_intervals)
            run = jax.jit(lambda *args: _track(*args, source, count, record, trace))
            return checked(run(self._covering(count, state), state, key))
        source = sources.as_source(source)
        lengths = {np.shape(leaf)[0] for leaf in jax.tree.leaves(source) if np.ndim(leaf)}
        if len(lengths) > 1 or (num_intervals is not None and lengths - {num_intervals}):
            raise ValueError(
                f"the source's parameters have leading axes {sorted(lengths)}; each needs one "
                "entry an interval, or else pass a function of the interval's index"
            )
        count = require_size("num_intervals", lengths.pop() if lengths else num_intervals)
        tracker = self._covering(count, state)
        if record is None:
            return checked(_track_compiled(tracker, state, key, source, count, None, trace))
        run = jax.jit(lambda *args: _track(*args, count, record, trace))
        return checked(run(tracker, state, key, source))

    def track_from(
        self,
        batches: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        state: LearnerState | None = None,
        record: Record = None,
        trace: bool = False,
    ) -> Path:
        """Read stored batches [intervals, samples, ...], of which `lengths` [intervals] are real.

        The other arguments are as for `track`.
        """
        shape = self.learner.prior.sample_shape
        batches, lengths = read_samples(batches, lengths, shape, ("intervals", "samples"))
        tracker = self._covering(require_size("the number of intervals", len(batches)), state)
        if record is None:
            return checked(_track_from_compiled(tracker, state, batches, lengths, None, trace))
        run = jax.jit(lambda *args: _track_from(*args, record, trace))
        return checked(run(tracker, state, batches, lengths))

    def track_online(
        self,
        intervals: Iterable[Iterable[Any]],
        *,
        state: LearnerState | None = None,
        record: Record = None,
    ) -> Path:
        """Take from each Python iterable exactly the samples used. Not for use under `jit`."""
        learner, summaries = self.learner, []
        close = jax.jit(lambda *args: _close(*args, None, record)) if record else _close_compiled
        state = checked(_resume(self, state))
        for samples in intervals:
            state, _ = sources.consume(learner.rule, state, samples, learner.max_samples, False)
            state, posterior, summary = checked(close(self._covering(1, state), state))
            summaries.append(jax.device_get(summary))
        if not summaries:
            raise ValueError("there were no intervals to track")
        stacked = jax.tree.map(lambda *rows: jnp.asarray(np.stack(rows)), *summaries)
        return Path.of(stacked, posterior, state)

    def init(self) -> LearnerState:
        """The state before any sample, for `observe` and `forget`."""
        return _resume(self, None).resized(self.learner._buffer_size)

    def observe(self, state: LearnerState, sample: ArrayLike) -> tuple[LearnerState, Trace]:
        """Take one sample of the current interval, as `Learner.observe` does."""
        return self.learner.observe(self._with_room(state), sample)

    def forget(self, state: LearnerState) -> tuple[LearnerState, Summary]:
        """End the interval; return the state for the next, and a summary of this one."""
        following, _, summary = _close_compiled(self._covering(1, state), state)
        return following.resized(len(state.samples)), summary

    @property
    def _schedules(self) -> list[Any]:
        return [self.forgetting, *(other.prior_concentration for other in self.alternative or ())]

    def _with_room(self, state: LearnerState) -> LearnerState:
        return state if len(state.samples) else state.resized(self.learner._buffer_size)

    def _covering(self, count: int, state: LearnerState | None) -> "Tracker":
        """This tracker, having checked that its schedules last for `count` more intervals."""
        if state is not None and is_concrete(state.interval):
            count += int(state.interval)
        for schedule in self._schedules:
            if np.ndim(schedule) and len(schedule) < count:
                raise ValueError(
                    f"a schedule of factors or concentrations has {len(schedule)} entries for "
                    f"{count} intervals; entry t applies after interval t, the last one included"
                )
        return self


@jax.jit
def _resume(tracker: Tracker, state: LearnerState | None) -> LearnerState:
    """A state with no samples pending and no buffer: the first, or the one after `state`."""
    learner = tracker.learner
    added = tuple(other.base for other in tracker.alternative or ())
    prior = learner.prior.replace(measure=learner.prior.measure.extended(added), grows=False)
    room = tracker.max_vertices or max(8192, 4 * (learner.max_samples or 0))
    first = learner._opening(fitted(prior, tracker.capacity), room)
    if state is None:
        state = first
    else:
        _require_match(state.resized(0), first)
        if len(state.samples):
            closed = _close(tracker, state, None, None)[0]
            state = select(state.num_samples > 0, closed, state.resized(0))
    return state.flagged(flag_invalid(tracker))


def _require_match(state: LearnerState, expected: LearnerState) -> None:
    def layout(tree: LearnerState) -> Any:
        return jax.tree.structure(tree), [np.shape(leaf) for leaf in jax.tree.leaves(tree)]

    if layout(state) != layout(expected):
        raise ValueError(
            "the state comes from a tracker with another kind of base, rule or alternative, or "
            "another capacity; continue it with the same settings"
        )


def _close(
    tracker: Tracker, state: LearnerState, trace: Trace | None, record: Record
) -> tuple[LearnerState, DirichletProcess, Summary]:
    """End an interval: the next one's state (with no buffer), the posterior and a summary."""
    index = state.interval
    factor, *weights = (
        real(schedule)[index] if np.ndim(schedule) else real(schedule)
        for schedule in tracker._schedules
    )
    shortest = min(
        len(schedule) if np.ndim(schedule) else 2**31 - 1 for schedule in tracker._schedules
    )
    posterior = fitted(state.posterior, tracker.capacity)
    if tracker.alternative is None:
        targets = posterior._prior_weights()
    else:
        targets = jnp.pad(real(weights), (len(tracker.learner.prior.measure.parts), 0))

    rule, rule_state, prior, samples, kept = lax.stop_gradient(
        (tracker.learner.rule, state.progress.rule_state, state.prior, state.samples, factor)
    )
    whole = Block(prior, samples, jnp.int32(0), len(samples), state.num_samples)
    rule_state, status = rule.forget(rule_state, whole, jnp.clip(kept, 0, 1))
    status |= flag(index >= shortest, Status.INVALID_SETTING)
    following = posterior.replace(status=posterior.status | status)._discounted(factor, targets)
    # A bad sample ends only its own interval; a bad setting ends them all.
    opening = LearnerState.opening(
        following, rule_state, following.status & Status.INVALID_SETTING.value
    )
    summary = summarize(state.progress, posterior, factor, trace, record)
    return opening.replace(interval=index + 1), posterior, summary


def _scan(
    tracker: Tracker, state: LearnerState | None, search: Search, inputs: Any, record: Record
) -> Path:
    def step(carry: tuple[LearnerState, DirichletProcess], item: Any) -> Any:
        following, posterior, summary = _close(tracker, *search(carry[0], item), record)
        return (following, posterior), summary

    state = _resume(tracker, state)
    (state, posterior), summaries = lax.scan(step, (state, state.prior), inputs)
    return Path.of(summaries, posterior, state)


def _track(
    tracker: Tracker,
    state: LearnerState | None,
    key: Array,
    source: Any,
    count: int,
    record: Record,
    trace: bool,
) -> Path:
    def search(state: LearnerState, offset: Array) -> tuple[LearnerState, Trace | None]:
        if sources.is_function(source):
            current = sources.as_source(source(state.interval))
        else:
            current = jax.tree.map(lambda leaf: leaf[offset] if np.ndim(leaf) else leaf, source)
        interval_key = jax.random.fold_in(key, state.interval)
        return tracker.learner._search_source(state, interval_key, current, trace)

    return _scan(tracker, state, search, jnp.arange(count), record)


def _track_from(
    tracker: Tracker,
    state: LearnerState | None,
    batches: Array,
    lengths: Array,
    record: Record,
    trace: bool,
) -> Path:
    def search(state: LearnerState, batch: Any) -> tuple[LearnerState, Trace | None]:
        return tracker.learner._search_stored(state, *batch, trace=trace)

    return _scan(tracker, state, search, (batches, lengths), record)


_track_compiled = jax.jit(_track, static_argnums=(4, 5, 6))
_track_from_compiled = jax.jit(_track_from, static_argnums=(4, 5))
_close_compiled = jax.jit(functools.partial(_close, trace=None, record=None))
