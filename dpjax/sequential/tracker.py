"""Follow a drifting distribution by stabilized forgetting (Algorithm 2)."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dpjax.core.arguments import factor_requirements
from dpjax.core.keys import read_key
from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree, Requirement, is_concrete, require_size, static
from dpjax.core.status import checked
from dpjax.sequential import iterables, sources, tracking
from dpjax.sequential.dependence import warn_if_autocorrelated
from dpjax.sequential.interval import LearnerState, Trace
from dpjax.sequential.learner import Learner
from dpjax.sequential.outputs import Outputs, suited
from dpjax.sequential.path import Path, Summary, path_of
from dpjax.sequential.process import DirichletProcess
from dpjax.sequential.samples import each_batch, read_batches
from dpjax.sequential.scoring import PredictiveScore, predictive_score
from dpjax.sequential.simulator import Simulator
from dpjax.sequential.tracking import Record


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
        change_probability: the prior chance of an abrupt change in an interval, such as 0.01. If
            given, earlier belief is also discounted by the posterior chance that there was none.
    """

    learner: Learner
    forgetting: Any
    alternative: Any = None
    capacity: int = static(default=4096)
    max_vertices: int | None = static(default=None)
    change_probability: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.learner, Learner):
            raise TypeError("a Tracker needs a dpjax.Learner(prior, rule); the rule may be None")
        self._make_real("forgetting")
        if self.change_probability is not None:
            self._make_real("change_probability")
            if np.ndim(self.change_probability):
                raise ValueError("change_probability must be one number")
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
        yield from factor_requirements(self.forgetting)
        if (chance := self.change_probability) is not None:
            yield (chance >= 0) & (chance < 1), "change_probability must be at least 0 and below 1"

    def track(
        self,
        key: Array | int,
        source: Any,
        num_intervals: int | None = None,
        *,
        state: LearnerState | None = None,
        record: Record = None,
        trace: bool = False,
    ) -> Path:
        """Draw from each interval's source until the rule is met, then forget.

        Args:
            source: a function from the interval's index to a source, a distribution whose
                parameters have a leading interval axis, or a `Simulator`. A simulator goes on from
                the state in which the last interval's last sample left it.
            num_intervals: needed unless the source's parameters have that axis.
            state: an earlier `path.state` to continue from. Interval indices continue too.
            record: a function of each interval's posterior, whose results become `path.recorded`.
            trace: whether to keep the rule's statistic at every sample.
        """
        key = read_key(key)
        if sources.is_function(source):
            count = require_size("num_intervals", num_intervals)
            loop = functools.partial(tracking.from_source, source=source, count=count)
            inline = jax.jit(functools.partial(loop, record=record, trace=trace))
            return _reviewed(inline(self._covering(count, state), state, key))
        source = sources.as_source(source)
        parameters = [] if isinstance(source, Simulator) else jax.tree.leaves(source)
        lengths = {np.shape(leaf)[0] for leaf in parameters if np.ndim(leaf)}
        if len(lengths) > 1 or (num_intervals is not None and lengths - {num_intervals}):
            raise ValueError(
                f"the source's parameters have leading axes {sorted(lengths)}; each needs one "
                "entry an interval, or else pass a function of the interval's index"
            )
        count = require_size("num_intervals", lengths.pop() if lengths else num_intervals)
        tracker = self._covering(count, state)
        run = _compiled(tracking.from_source, record, count=count, trace=trace)
        return _reviewed(run(tracker, state, key, source))

    def track_from(
        self,
        batches: Any,
        lengths: ArrayLike | None = None,
        *,
        state: LearnerState | None = None,
        record: Record = None,
        trace: bool = False,
    ) -> Path:
        """Read stored batches [intervals, samples, ...], of which `lengths` [intervals] are real.

        Batches of unequal length may also come as a list, a mapping or a pandas `groupby`, in its
        own order. The other arguments are as for `track`.
        """
        shape = self.learner.prior.sample_shape
        batches, lengths = read_batches(batches, lengths, shape)
        tracker = self._covering(require_size("the number of intervals", len(batches)), state)
        run = _compiled(tracking.from_batches, record, trace=trace)
        return _reviewed(run(tracker, state, batches, lengths))

    def track_online(
        self,
        batches: Iterable[Iterable[Any]],
        *,
        state: LearnerState | None = None,
        record: Record = None,
    ) -> Path:
        """Take from each Python iterable exactly the samples used. Not for use under `jit`."""
        learner, summaries = self.learner, []
        close = _compiled(tracking.close, record)
        state = checked(tracking.resume(self, state))
        for samples in each_batch(batches):
            state, *_ = iterables.consume(learner.rule, state, samples, learner.max_samples, False)
            state, posterior, summary = checked(close(self._covering(1, state), state))
            summaries.append(jax.device_get(summary))
        if not summaries:
            raise ValueError("there were no intervals to track")
        stacked = jax.tree.map(lambda *rows: jnp.asarray(np.stack(rows)), *summaries)
        return _reviewed(path_of(stacked, posterior, state))

    def score(self, batches: Any, lengths: ArrayLike | None = None) -> PredictiveScore:
        """The CRPS of each batch [intervals, samples] under the predictive made before it.

        It is differentiable in the factor, the concentrations and the bases' parameters. Every
        sample is used, whatever the rule.
        """
        if self.learner.prior.sample_shape or self.change_probability is not None:
            raise ValueError("score is for scalar samples and a tracker with no change_probability")
        batches, lengths = read_batches(batches, lengths, ())
        if is_concrete(lengths) and not np.any(lengths):
            raise ValueError("there are no samples to score")
        return checked(predictive_score(self._covering(len(batches), None), batches, lengths))

    def init(self) -> LearnerState:
        """The state before any sample, for `observe` and `forget`."""
        return tracking.resume(self, None)._resized(self.learner._buffer_size)

    def observe(self, state: LearnerState, sample: ArrayLike) -> tuple[LearnerState, Trace]:
        """Take one sample of the current interval, as `Learner.observe` does."""
        return self.learner.observe(self._with_room(state), sample)

    def forget(self, state: LearnerState) -> tuple[LearnerState, Summary]:
        """End the interval; return the state for the next, and a summary of this one."""
        following, _, summary = _compiled(tracking.close, None)(self._covering(1, state), state)
        return following._resized(len(state.samples)), summary

    @property
    def _schedules(self) -> list[Any]:
        return [self.forgetting, *(other.prior_concentration for other in self.alternative or ())]

    def _suited(self, source: Any) -> "Tracker":
        """With priors that suit the source's outputs."""
        learner = self.learner._for_source(source)
        if self.alternative is None or learner.prior is self.learner.prior:
            return self.replace(learner=learner)
        outputs = Outputs(learner.prior.sample_shape, learner.prior.names)
        alternative = tuple(suited(other, outputs) for other in self.alternative)
        return self.replace(learner=learner, alternative=alternative)

    def _first_prior(self) -> DirichletProcess:
        """The prior, with a place in its base for each alternative."""
        prior, added = self.learner.prior, tuple(other.base for other in self.alternative or ())
        return prior.replace(measure=prior.measure.extended(added), grows=False)

    def _after(self, index: Array) -> tuple[Array, Array]:
        """The factor after an interval, and the weights [J] that the base's parts move toward."""
        factor, *weights = (
            real(schedule)[index] if np.ndim(schedule) else real(schedule)
            for schedule in self._schedules
        )
        if self.alternative is None:
            return factor, self.learner.prior._prior_weights()
        return factor, jnp.pad(
            jnp.asarray(weights, float), (len(self.learner.prior.measure.parts), 0)
        )

    def _with_room(self, state: LearnerState) -> LearnerState:
        return state if len(state.samples) else state._resized(self.learner._buffer_size)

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


def _reviewed(path: Path) -> Path:
    warn_if_autocorrelated(checked(path).autocorrelated)
    return path


def _compiled(loop: Callable[..., Any], record: Record, **sizes: Any) -> Callable[..., Any]:
    """A user's function may close over tracers or changing globals, so it is never cached."""
    if record is None:
        return _cached(loop, **sizes)
    return jax.jit(functools.partial(loop, record=record, **sizes))


@functools.lru_cache(maxsize=64)
def _cached(loop: Callable[..., Any], **sizes: Any) -> Callable[..., Any]:
    return jax.jit(functools.partial(loop, record=None, **sizes))
