"""Rules that stop when a new sample no longer moves the posterior (section 3 of the paper)."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, register, require_size, static
from dpjax.sequential.predictive import mean_and_variance
from dpjax.sequential.process import DirichletProcess
from dpjax.sequential.stopping import divergences
from dpjax.sequential.stopping.divergences import Count
from dpjax.sequential.stopping.partitions import DataVertices, FixedCells, Partition, Refining
from dpjax.sequential.stopping.rule import Block, Rule, Scores, require_single
from dpjax.sequential.stopping.smoothers import Modelled, Realized, Smoother

Measured = tuple[Array, Callable[[Array], Any]]


@register
class Evidence(NamedTuple):
    """A divergence rule's state: the partition's, the smoother's, and the samples scored so far."""

    measuring: Any
    smoothing: Any
    points: Array


class DivergenceRule(Rule):
    """A divergence, measured on a partition and judged by a smoother.

    Args:
        threshold: the paper's epsilon.
        min_samples: how many samples must have been scored before stopping. The default is 30 for
            a modelled divergence, whose first few points often mislead, and 1 for a realized one.
        smoother: turns the noisy divergences into a verdict; by default `Modelled`.
        partition: the cells on which to measure; each rule has a default of its own.
    """

    threshold: Any = 0.01
    min_samples: Any = None
    _: dataclasses.KW_ONLY
    smoother: Smoother = Modelled()
    partition: Partition | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.smoother, Smoother):
            raise TypeError("smoother must be stopping.Modelled(), Realized() or Adaptive()")
        if not isinstance(self.partition, Partition | None):
            raise TypeError("partition must be stopping.DataVertices(), FixedCells or Refining()")
        if self.min_samples is None:
            self._assign(min_samples=self.smoother._default_min_samples)
        self._make_real("threshold", "min_samples")
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        yield (
            (self.threshold > 0) & (self.threshold < math.inf),
            "threshold must be finite and above 0, such as 0.01",
        )
        yield self.min_samples >= 0, "min_samples must be at least 0"

    def requirements_on(self, prior: DirichletProcess) -> Iterable[Requirement]:
        yield (
            prior.prior_concentration > 0,
            f"{type(self).__name__} needs a concentration above 0; at 0 use a precision rule",
        )

    def init(self, prior: DirichletProcess, max_vertices: int) -> Evidence:
        measuring = self.partition._init(prior, max_vertices) if self.partition else None
        return Evidence(measuring, self.smoother._init(), real(0))

    def score(self, state: Evidence, block: Block) -> Scores:
        realized, measuring_after = self._measure(state.measuring, block)
        smoothed = self.smoother._smooth(
            state.smoothing, realized, block.numbers, real(self.threshold), state.points
        )
        points = smoothed.points

        def state_after(count: Array) -> Evidence:
            reached = jnp.where(count > 0, points[jnp.maximum(count - 1, 0)], state.points)
            return Evidence(measuring_after(count), smoothed.state_after(count), reached)

        stop = smoothed.low_enough & (points >= self.min_samples)
        return Scores(smoothed.statistic, stop, realized, ~smoothed.scored, state_after)

    def forget(
        self, state: Evidence, interval: Block, factor: Array, following: DirichletProcess
    ) -> tuple[Evidence, Array]:
        if self.partition is None:
            return state, jnp.int32(0)
        measuring, status = self.partition._forget(state.measuring, interval, factor)
        return state._replace(measuring=measuring), status

    def _require_shapes(self, prior: DirichletProcess) -> None:
        rate = getattr(self.partition, "rate", 0)
        require_single(threshold=self.threshold, min_samples=self.min_samples, rate=rate)

    @property
    def _short_block_limit(self) -> float:
        return self.partition._short_block_limit if self.partition else math.inf

    def _measure(self, state: Any, block: Block) -> Measured:
        """Each sample's divergence, and the `state_after` of whatever measures it."""
        if self.partition is None:
            raise ValueError(f"{type(self).__name__} needs a partition")
        counts, state_after = self.partition._counts(state, block)
        return self._of_cell(counts, block.weight_before), state_after

    def _of_cell(self, count: Count, before: Array) -> Array:
        raise NotImplementedError


class PredictiveKL(DivergenceRule):
    """The predictive's divergence (21). With the default parts this is Algorithm 1.

    Args:
        threshold: the paper's epsilon.
        min_samples: the fewest to score; by default 30, or 1 with `Realized`.
        smoother: turns the divergences into a verdict; by default `Modelled`.
        partition: the cells on which to measure; by default `DataVertices`.
    """

    _: dataclasses.KW_ONLY
    partition: Partition | None = DataVertices()

    def _of_cell(self, count: Count, before: Array) -> Array:
        return divergences.predictive_step(count, before)


class DirichletKL(DivergenceRule):
    """The induced Dirichlet's divergence (19), by default on a slowly refined partition (33).

    On `DataVertices` it does not converge (Lemma 5), so expect to reach `max_samples` there.

    Args:
        threshold, min_samples, smoother, partition: as for `PredictiveKL`.
    """

    _: dataclasses.KW_ONLY
    partition: Partition | None = Refining()

    def _of_cell(self, count: Count, before: Array) -> Array:
        return divergences.dirichlet_step(count, before)


class ReverseKL(DivergenceRule):
    """The predictive's reverse divergence: (22) on a partition, or without one (28).

    Without a partition the stopping number does not depend on the data (29).

    Args:
        threshold, min_samples: as for `PredictiveKL`.
        smoother, partition: likewise, but by default `Realized` and none.
    """

    _: dataclasses.KW_ONLY
    smoother: Smoother = Realized()

    def _measure(self, state: Any, block: Block) -> Measured:
        if self.partition is not None:
            return super()._measure(state, block)
        return divergences.partition_free_step(block.weight_before), lambda count: state

    def _of_cell(self, count: Count, before: Array) -> Array:
        return divergences.reverse_step(count, before)


class LookAhead(DivergenceRule):
    """The expected (19) over the next `horizon` samples, on `FixedCells` (14).

    Args:
        threshold, min_samples: as for `PredictiveKL`.
        smoother: likewise, but by default `Realized`.
        partition: the `FixedCells`, which must be given.
    """

    _: dataclasses.KW_ONLY
    smoother: Smoother = Realized()
    horizon: int = static(default=10)

    def __post_init__(self) -> None:
        if not isinstance(self.partition, FixedCells):
            raise TypeError("LookAhead needs partition=stopping.FixedCells(edges)")
        require_size("horizon", self.horizon, high=1000)
        super().__post_init__()

    def _measure(self, state: Any, block: Block) -> Measured:
        assert isinstance(self.partition, FixedCells)
        log_base, running = self.partition._running_counts(state, block)
        risk = divergences.look_ahead_risk(jnp.exp(log_base) + running[1:], self.horizon)
        return risk, lambda count: running[count]


class MaxEntropy(DivergenceRule):
    """The divergence between successive moment-matched normals (53), summed over coordinates.

    Args:
        threshold, min_samples: as for `PredictiveKL`.
        smoother: likewise, but by default `Realized`. It takes no partition.
    """

    _: dataclasses.KW_ONLY
    smoother: Smoother = Realized()

    def __post_init__(self) -> None:
        if self.partition is not None:
            raise TypeError("MaxEntropy takes no partition")
        super().__post_init__()

    def requirements_on(self, prior: DirichletProcess) -> Iterable[Requirement]:
        yield from super().requirements_on(prior)
        yield prior.base.variance < math.inf, "MaxEntropy needs a base with a finite variance"

    def init(self, prior: DirichletProcess, max_vertices: int) -> Evidence:
        return super().init(prior, max_vertices)._replace(measuring=prior.moments)

    def forget(
        self, state: Evidence, interval: Block, factor: Array, following: DirichletProcess
    ) -> tuple[Evidence, Array]:
        return state._replace(measuring=following.moments), jnp.int32(0)

    def _measure(self, state: Any, block: Block) -> Measured:
        mean, variance = mean_and_variance(block.prior.measure, state.running(block.values))
        square_scores = ((block.values - mean[:-1]) ** 2 / variance[:-1]).reshape(block.size, -1)
        steps = divergences.gaussian_step(square_scores, block.weight_before[:, None])
        total = jnp.nan_to_num(steps.sum(1), nan=jnp.inf, posinf=jnp.inf)
        return total, lambda count: state.add(block.values, count)
