"""What a tracker reports."""

from collections.abc import Callable
from typing import Any

from jax import Array

from dpjax.core.arguments import defined
from dpjax.core.pytree import Pytree
from dpjax.sequential.ending import Ending
from dpjax.sequential.interval import LearnerState, Progress, Trace
from dpjax.sequential.process import DirichletProcess
from dpjax.sequential.tracking.change import Verdict


class Summary(Pytree):
    """An interval, after its samples and before forgetting.

    Attributes:
        num_samples, stopped, statistic, num_unscored, trace: as in a `Run`.
        interval, effective_size, num_discarded, autocorrelated: likewise.
        concentration: the posterior's total weight.
        cdf_error: a bound on what merging atoms has changed in the CDF.
        forgetting: the factor applied afterwards, times any discount for an abrupt change.
        change_probability: the posterior probability of a change in the last 32 intervals, other
            than those already declared. Above 1/2 it is declared. None unless the tracker has a
            `change_probability`.
        change_location: where one is declared, the index of the new stretch's first interval;
            elsewhere -1.
        recorded: what `record` returned for the posterior.
        status: the failure flags so far.
    """

    num_samples: Array
    stopped: Array
    statistic: Array
    num_unscored: Array
    trace: Trace | None
    concentration: Array
    cdf_error: Array
    forgetting: Array
    moments: tuple[Array, Array]
    recorded: Any
    status: Array
    interval: Any
    effective_size: Array
    num_discarded: Array
    autocorrelated: Array
    change_probability: Array | None
    change_location: Array | None

    @property
    def mean(self) -> Array:
        """The predictive mean, which merging atoms does not affect."""
        return defined("mean", self.moments[0], self.status)

    @property
    def variance(self) -> Array:
        """The predictive variance, which merging atoms does not affect."""
        return defined("variance", self.moments[1], self.status)


class Path(Summary):
    """A `Summary` with one value an interval in each field but `status`, and where things ended.

    Attributes:
        posterior: the process after the last interval's samples.
        state: the state after the last forgetting; pass it as `state=` to continue.
    """

    posterior: DirichletProcess
    state: LearnerState


def path_of(summaries: Summary, posterior: DirichletProcess, state: LearnerState) -> Path:
    fields = vars(summaries.replace(status=state.status))
    return Path(**fields, posterior=posterior, state=state)


def summary_of(
    progress: Progress,
    ending: Ending,
    factor: Array,
    verdict: Verdict | None,
    trace: Trace | None,
    record: Callable[[DirichletProcess], Any] | None,
) -> Summary:
    posterior = ending.posterior
    return Summary(
        num_samples=progress.num_samples,
        stopped=progress.stopped,
        statistic=progress.statistic,
        num_unscored=progress.num_unscored,
        trace=trace,
        concentration=posterior.concentration,
        cdf_error=posterior.cdf_error,
        forgetting=factor,
        moments=posterior._mean_and_variance(),
        recorded=record(posterior) if record else None,
        status=posterior.status,
        interval=ending.conclusion.interval,
        effective_size=ending.effective_size,
        num_discarded=ending.num_discarded,
        autocorrelated=ending.autocorrelated,
        change_probability=None if verdict is None else verdict.probability,
        change_location=None if verdict is None else verdict.location,
    )
