"""What an online mixture reports."""

from typing import Any

from jax import Array

from dpjax.core.pytree import Pytree
from dpjax.families.online.posterior import OnlinePosterior
from dpjax.families.online.state import OnlineState, Scored


class OnlinePath(Scored):
    """`labels`, `log_prob` and `anomaly` [intervals, samples], and the clusters along the way.

    Attributes:
        numbers, sizes, centres: those of each interval's posterior, shape [intervals, K, ...].
        recorded: what `record` returned for each interval's posterior.
        posterior: the last interval's, before forgetting.
        state: the state after the last forgetting; pass it as `state=` to continue.
        status: failure flags; see `dpjax.check`.
    """

    numbers: Array
    sizes: Array
    centres: Any
    recorded: Any
    posterior: OnlinePosterior
    state: OnlineState
    status: Array

    @property
    def num_clusters(self) -> Array:
        """How many are alive after each interval, however small."""
        return (self.numbers >= 0).sum(-1)


class OnlineRun(Pytree):
    """What learning until the density settles has found.

    Attributes:
        num_samples: how many were taken.
        stopped: whether the rule was met, as against running out of samples.
        statistic: the estimate of the predictive's divergence from the truth, in nats.
        posterior: after those samples.
        state: the same, to go on from.
        status: failure flags; see `dpjax.check`.
    """

    num_samples: Array
    stopped: Array
    statistic: Array
    posterior: OnlinePosterior
    state: OnlineState
    status: Array
