"""What a learner reports."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.pytree import Pytree, is_concrete
from dpjax.core.status import checked
from dpjax.sequential import importance
from dpjax.sequential.dependence import warn_if_autocorrelated
from dpjax.sequential.ending import ending_of
from dpjax.sequential.interval import LearnerState, Trace
from dpjax.sequential.process import DirichletProcess
from dpjax.sequential.stopping.conclusion import REASONS, Obstacle
from dpjax.sequential.stopping.rule import Rule
from dpjax.sequential.storing import Buffer, Thinned


class Run(Pytree):
    """What a learner found.

    Attributes:
        num_samples: the stopping number N, discarded samples included.
        stopped: whether the rule was met, as against running out of samples; see `reason`.
        posterior: the process after those N samples, which are `posterior.atoms[:N]` if the prior
            held none and the run did not thin them.
        interval: (low, high) for what a precision rule estimates, or else None. The ends have the
            form of one sample, or of a quantile rule's probabilities.
        effective_size: the samples' total weight in the posterior: N, or less if they are
            correlated or weighted.
        num_discarded: the samples of the initial transient, which have no weight.
        autocorrelated: whether the rule assumed independence, and the samples clearly lack it.
        pareto_shape: for importance weights, the shape of their tail. Above 1/2 their variance is
            infinite and no interval holds.
        best: the index of the system that `stopping.Best` chose.
        statistic: the rule's statistic at the last sample.
        num_unscored: samples that entered the posterior but told the rule nothing, such as those
            in a cell to which the base gives no mass.
        trace: the statistic and the realized divergence at every sample, if asked for.
        status: failure flags; see `dpjax.check`.
    """

    num_samples: Array
    stopped: Array
    posterior: DirichletProcess
    statistic: Array
    num_unscored: Array
    trace: Trace | None
    status: Array
    interval: Any
    effective_size: Array
    num_discarded: Array
    autocorrelated: Array
    pareto_shape: Array | None
    best: Array | None
    _obstacle: Array

    @property
    def reason(self) -> Any:
        """Why the run ended, in words; for stacked runs, an array of them. Not under `jit`."""
        if not is_concrete(self._obstacle):
            raise TypeError("reason is text: return the run from jit or vmap, then read it")
        words = np.array([REASONS[obstacle] for obstacle in Obstacle], object)
        return words[np.asarray(self._obstacle)]


def run_of(rule: Rule, state: LearnerState, store: Buffer | Thinned, trace: Trace | None) -> Run:
    progress = state.progress
    ending = ending_of(rule, state.prior.replace(status=state.status), progress, store)
    conclusion, posterior = ending.conclusion, ending.posterior
    met = conclusion.obstacle == Obstacle.NONE.value
    obstacle = jnp.where(met, Obstacle.BETWEEN_CHECKS.value, conclusion.obstacle)
    obstacle = jnp.where(progress.stopped, Obstacle.NONE.value, obstacle)
    return Run(
        num_samples=progress.num_samples,
        stopped=progress.stopped,
        posterior=posterior,
        statistic=progress.statistic if conclusion.statistic is None else conclusion.statistic,
        num_unscored=progress.num_unscored,
        trace=trace,
        status=posterior.status,
        interval=conclusion.interval,
        effective_size=ending.effective_size,
        num_discarded=ending.num_discarded,
        autocorrelated=ending.autocorrelated,
        pareto_shape=ending.pareto_shape,
        best=conclusion.best,
        _obstacle=jnp.where(posterior.status == 0, obstacle, Obstacle.FAILED.value),
    )


def reviewed(run: Run) -> Run:
    """`run`, after raising its failures and warning of its doubts if its values are known."""
    warn_if_autocorrelated(checked(run).autocorrelated)
    if run.pareto_shape is not None:
        count = run.num_samples - run.num_discarded
        importance.warn_if_heavy(run.pareto_shape, run.effective_size, count)
    return run
