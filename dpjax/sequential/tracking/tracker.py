"""Follow a drifting distribution by stabilized forgetting (Algorithm 2)."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dpjax.core.keys import read_key
from dpjax.core.pytree import is_concrete, require_size
from dpjax.core.status import checked
from dpjax.data.samples import each_batch, read_batches
from dpjax.sequential import iterables, sources
from dpjax.sequential.dependence import warn_if_autocorrelated
from dpjax.sequential.interval import LearnerState, Trace
from dpjax.sequential.simulator import Simulator
from dpjax.sequential.tracking import loop
from dpjax.sequential.tracking.loop import Record
from dpjax.sequential.tracking.path import Path, Summary, path_of
from dpjax.sequential.tracking.schedule import Schedule
from dpjax.sequential.tracking.scoring import PredictiveScore, predictive_score


class Tracker(Schedule):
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
            given, a path reports changes, and earlier belief is discounted when one is declared.

    Example:
        >>> import dpjax as dp
        >>> prior = dp.DirichletProcess(dp.distributions.Normal(), concentration=1.0)
        >>> tracker = dp.Tracker(dp.Learner(prior), forgetting=0.5, capacity=16)
        >>> path = tracker.track_from([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])
        >>> [round(mean, 2) for mean in path.mean.tolist()]
        [1.5, 3.27]
    """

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
            key: a JAX key, or an integer seed.
            source: a function from the interval's index to a source, a distribution whose
                parameters have a leading interval axis, or a `Simulator`. A simulator goes on from
                the state in which the last interval's last sample left it.
            num_intervals: needed unless the source's parameters have that axis.
            state: an earlier `path.state` to continue from. Interval indices continue too.
            record: a function of each interval's posterior, whose results become `path.recorded`.
            trace: whether to keep the rule's statistic at every sample.

        Returns:
            A `Path`, whose summaries have a leading axis of intervals.
        """
        key = read_key(key)
        if sources.is_function(source):
            count = require_size("num_intervals", num_intervals)
            bound = functools.partial(loop.from_source, source=source, count=count)
            inline = jax.jit(functools.partial(bound, record=record, trace=trace))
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
        run = _compiled(loop.from_source, record, count=count, trace=trace)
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

        Returns:
            A `Path`, whose summaries have a leading axis of intervals.
        """
        shape = self.learner.prior.sample_shape
        batches, lengths = read_batches(batches, lengths, shape)
        tracker = self._covering(require_size("the number of intervals", len(batches)), state)
        run = _compiled(loop.from_batches, record, trace=trace)
        return _reviewed(run(tracker, state, batches, lengths))

    def track_online(
        self,
        batches: Iterable[Iterable[Any]],
        *,
        state: LearnerState | None = None,
        record: Record = None,
    ) -> Path:
        """Take from each Python iterable exactly the samples used. Not for use under `jit`.

        Args:
            batches: an iterable of samples for each interval.
            state: as for `track`.
            record: as for `track`.

        Returns:
            A `Path`, whose summaries have a leading axis of intervals.
        """
        learner, summaries = self.learner, []
        close = _compiled(loop.close, record)
        state = checked(loop.resume(self, state))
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

        Args:
            batches: shape [intervals, samples], or as for `track_from`.
            lengths: how many in each batch are real, shape [intervals].

        Returns:
            A `PredictiveScore`, whose `crps` has shape [intervals].
        """
        if self.learner.prior.sample_shape or self.change_probability is not None:
            raise ValueError("score is for scalar samples and a tracker with no change_probability")
        batches, lengths = read_batches(batches, lengths, ())
        if is_concrete(lengths) and not np.any(lengths):
            raise ValueError("there are no samples to score")
        return checked(predictive_score(self._covering(len(batches), None), batches, lengths))

    def init(self) -> LearnerState:
        """The state before any sample, for `observe` and `forget`."""
        return loop.resume(self, None)._resized(self.learner._buffer_size)

    def observe(self, state: LearnerState, sample: ArrayLike) -> tuple[LearnerState, Trace]:
        """Take one sample of the current interval, as `Learner.observe` does."""
        return self.learner.observe(self._with_room(state), sample)

    def forget(self, state: LearnerState) -> tuple[LearnerState, Summary]:
        """End the interval; return the state for the next, and a summary of this one."""
        following, _, summary = _compiled(loop.close, None)(self._covering(1, state), state)
        return following._resized(len(state.samples)), summary


def _reviewed(path: Path) -> Path:
    warn_if_autocorrelated(checked(path).autocorrelated)
    return path


def _compiled(function: Callable[..., Any], record: Record, **sizes: Any) -> Callable[..., Any]:
    """A user's function may close over tracers or changing globals, so it is never cached."""
    if record is None:
        return _cached(function, **sizes)
    return jax.jit(functools.partial(function, record=record, **sizes))


@functools.lru_cache(maxsize=64)
def _cached(function: Callable[..., Any], **sizes: Any) -> Callable[..., Any]:
    return jax.jit(functools.partial(function, record=None, **sizes))
