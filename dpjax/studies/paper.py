"""The two simulation studies of Quinn and Kárný (2007), section 6.

Each `_trial` is one replication, to be handed to `replicate`.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dpjax import stopping
from dpjax.core.pytree import Pytree
from dpjax.distributions import Normal, StudentT, Uniform
from dpjax.sequential.learner import Learner
from dpjax.sequential.process import DirichletProcess
from dpjax.sequential.tracking.tracker import Tracker

THRESHOLD = 0.01
FACTORS = (0.1, 0.7)
NUM_INTERVALS = 100
PERSISTENCE = 1 - 1e-4
"""The drifting mean's autoregressive coefficient. The paper prints it with a minus sign."""
DRIFT_VARIANCE = 1.4e-4
NOISE_VARIANCE = 0.3
MAX_SAMPLES = 2048
"""The paper gives no limit; neither study comes near this one."""


class Stop(Pytree):
    """Where a run of section 6.1 stopped, and the posterior mean there."""

    num_samples: Array
    mean: Array
    status: Array


class Tracking(Pytree):
    """A run of section 6.2, with one value an interval in each field but `status`.

    Attributes:
        truth: the drifting mean.
        mean: the posterior mean at stopping.
        sample_mean: the mean of that interval's samples alone, the paper's naive scheme.
    """

    truth: Array
    mean: Array
    sample_mean: Array
    num_samples: Array
    status: Array

    def decibels(self, estimate: Array) -> Array:
        """An estimate's mean squared error over the intervals, in dB."""
        return 10 * jnp.log10(jnp.mean((estimate - self.truth) ** 2, axis=-1))


def prior(concentration: ArrayLike) -> DirichletProcess:
    """Uniform on (-100, 100). Section 6.1 gives it the weight 3, and section 6.2 the weight 5."""
    return DirichletProcess(Uniform(-100.0, 100.0), concentration)


def stopping_source() -> StudentT:
    """Section 6.1's heavy-tailed truth, with mean 20 and variance 1."""
    return StudentT(df=3.0, loc=20.0, scale=math.sqrt(1 / 3))


def stopping_learners() -> dict[str, Learner]:
    """Section 6.1's three rules: Algorithm 1, (28) and (53)."""
    rules = {
        "Algorithm 1": stopping.PredictiveKL(THRESHOLD),
        "reverse KL": stopping.ReverseKL(THRESHOLD),
        "maximum entropy": stopping.MaxEntropy(THRESHOLD),
    }
    return {name: Learner(prior(3.0), rule, MAX_SAMPLES) for name, rule in rules.items()}


def stopping_trial(key: Array) -> dict[str, Stop]:
    """One run of section 6.1 for each rule, all on the same samples."""
    samples = stopping_source().sample(key, (MAX_SAMPLES,))
    runs = {name: learner.learn_from(samples) for name, learner in stopping_learners().items()}
    return {
        name: Stop(run.num_samples, run.posterior.mean(), run.status) for name, run in runs.items()
    }


def drifting_means(key: Array, persistence: ArrayLike = PERSISTENCE) -> Array:
    """Section 6.2's autoregression [NUM_INTERVALS], started from its stationary law."""
    shocks = Normal(0.0, math.sqrt(DRIFT_VARIANCE)).sample(key, (NUM_INTERVALS + 1,))

    def step(mean: Array, shock: Array) -> tuple[Array, Array]:
        return (persistence * mean + shock,) * 2

    return jax.lax.scan(step, shocks[0] / jnp.sqrt(1 - jnp.square(persistence)), shocks[1:])[1]


def tracking_trial(key: Array, persistence: ArrayLike = PERSISTENCE) -> Tracking:
    """One run of section 6.2 for each of `FACTORS`, on a leading axis and the same samples."""
    drift_key, noise_key = jax.random.split(key)
    truth = drifting_means(drift_key, persistence)
    noise = Normal(0.0, math.sqrt(NOISE_VARIANCE)).sample(noise_key, (NUM_INTERVALS, MAX_SAMPLES))
    batches = truth[:, None] + noise
    learner = Learner(prior(5.0), stopping.PredictiveKL(THRESHOLD), MAX_SAMPLES)

    def track(factor: Array) -> Tracking:
        path = Tracker(learner, factor).track_from(batches)
        used = jnp.arange(MAX_SAMPLES) < path.num_samples[:, None]
        return Tracking(
            truth, path.mean, batches.mean(1, where=used), path.num_samples, path.status
        )

    return jax.vmap(track)(jnp.asarray(FACTORS))
