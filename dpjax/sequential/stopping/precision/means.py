"""Stop once a mean or a proportion is known well enough."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.lanes import max_over_lanes
from dpjax.core.numerics import per_row, real
from dpjax.core.pytree import Requirement
from dpjax.core.status import Status, flag
from dpjax.sequential import predictive, skewness
from dpjax.sequential.moments import Moments
from dpjax.sequential.outputs import like_outputs
from dpjax.sequential.process import DirichletProcess
from dpjax.sequential.resolution import is_unresolved, least_variance
from dpjax.sequential.stopping.conclusion import Conclusion, Obstacle, first_of
from dpjax.sequential.stopping.precision.batches import BatchMeans
from dpjax.sequential.stopping.precision.estimating import Assessment, ByBatches, Method
from dpjax.sequential.stopping.precision.goal import Precision, is_too_skewed, skewed_arms, student
from dpjax.sequential.stopping.precision.long_run import error_of
from dpjax.sequential.stopping.precision.variation import FEWEST_EVENTS, Variation
from dpjax.sequential.stopping.rule import Block, Needs, Scores

MeanState = tuple[Moments, Array, tuple[Array, ...], Array]
"""The moments, the count toward `min_samples`, a `Variation`'s fields, and the mean's skewness."""


class MeanPrecision(Precision):
    """Stop once an interval for the mean is at most twice the tolerance wide.

    The interval is longer on the side of any clear skew. Where most samples tie, as for a rare
    event, the rule waits for ten that do not, so a constant stream never meets it. A wide prior
    inflates the interval; concentration 0 does not.

    Args:
        tolerance: in the samples' units. For several outputs: one number, one for each, or a dict
            by name, which leaves the other outputs free. All must be met.
        relative: likewise, as a share of the estimate. If both are given, either suffices.
        joint: whether `level` holds for all outputs at once.
        correlated: whether the samples are a series, such as a queue's or a Markov chain's. The
            rule then discards the initial transient and allows for autocorrelation.
        min_samples: the fewest to take, at least 2.
        level: the probability that the interval holds.
    """

    tolerance: Any = None
    min_samples: Any = 30

    def requirements_on(self, prior: DirichletProcess) -> Iterable[Requirement]:
        yield (
            (prior.base.variance < math.inf) | (prior.prior_concentration == 0),
            "MeanPrecision needs a base with a finite variance, or concentration 0",
        )

    @property
    def _needs(self) -> Needs:
        by_name = any(isinstance(value, dict) for value in self._given.values())
        listed = any(np.size(value) > 1 for value in self._given.values())
        return super()._needs._replace(vectors=by_name or listed or self.joint, names=by_name)

    @property
    def _method(self) -> Method:
        return ByBatches(self) if self._by_batches else _ByRunningMoments(self)

    def _assess(self, batches: BatchMeans, block: Block) -> Assessment:
        goal = self._goal(block.prior)
        first, settled = self._transient(batches.replace(means=batches.means[:, goal.watched]))
        error = error_of(batches.without(first), self.correlated)
        # A free output may be a clock or a running total, which never settles.
        sizes = jnp.where(error.mixed | goal.watched, error.effective_size, jnp.inf)
        error = error._replace(mixed=error.mixed | ~goal.watched)
        arms = skewed_arms(student(goal.score, error.freedom), error.skewness, error.num_batches)
        below, above = (arm * error.standard_error for arm in arms)
        low, high = self._within_range(error.mean - below, error.mean + above)
        skewed = is_too_skewed(
            error.skewness, real(batches.count), (below + above) / 2, goal.allowed(error.mean)
        )
        obstacle = first_of(
            self._doubts(batches.count, error, settled)
            | {Obstacle.UNVARIED: goal.watched & (error.num_events < FEWEST_EVENTS - 0.5)}
            | goal.obstacles(low, high, error.mean)
            | {Obstacle.SKEWED: goal.watched & skewed}
        )
        conclusion = Conclusion(
            obstacle,
            (like_outputs(low, block.prior), like_outputs(high, block.prior)),
            goal.furthest((below + above) / 2, error.mean)[0],
            self._kept(batches, first, sizes, block.prior),
        )
        return Assessment(conclusion, is_unresolved(goal.allowed(error.mean), error.mean).any())

    def _within_range(self, low: Array, high: Array) -> tuple[Array, Array]:
        return low, high


class ProportionPrecision(MeanPrecision):
    """Stop once the probability of an event is known well enough, from samples of 0 and 1.

    For independent samples the interval is Wilson's, which holds however rare the event, and
    neither end may lie further than the tolerance from the observed share. The prior plays no
    part in it. The arguments are as for `MeanPrecision`.
    """

    def requirements_on(self, prior: DirichletProcess) -> Iterable[Requirement]:
        return ()

    def score(self, state: Any, block: Block) -> Scores:
        scores, values = super().score(state, block), block.values.reshape(block.size, -1)
        other = (values != 0) & (values != 1) & self._goal(block.prior).watched
        assert scores.status is not None
        return scores._replace(status=scores.status | flag(other.any(1), Status.NOT_BINARY))

    @property
    def _by_batches(self) -> bool:
        return True

    def _assess(self, batches: BatchMeans, block: Block) -> Assessment:
        if self.correlated or self._weighted:
            return super()._assess(batches, block)
        goal, count = self._goal(block.prior), real(jnp.maximum(batches.count, 1))
        share, extra = jnp.clip(batches.moments.centre.value, 0, 1), goal.score**2
        centre = (count * share + extra / 2) / (count + extra)
        arm = jnp.sqrt(extra * (count * share * (1 - share) + extra / 4)) / (count + extra)
        low, high = self._within_range(centre - arm, centre + arm)
        reach, met = goal.furthest(arm + jnp.abs(centre - share), share)
        obstacle = first_of(
            {
                Obstacle.TOO_FEW: batches.count < self.min_samples,
                Obstacle.UNVARIED: ~met & goal.watched & (count * share < 0.5),
                Obstacle.TOO_WIDE: ~met,
            }
        )
        interval = like_outputs(low, block.prior), like_outputs(high, block.prior)
        return Assessment(Conclusion(obstacle, interval, reach))

    def _within_range(self, low: Array, high: Array) -> tuple[Array, Array]:
        return jnp.maximum(low, 0), jnp.minimum(high, 1)


@dataclasses.dataclass(frozen=True)
class _ByRunningMoments:
    """For independent samples: the posterior's own interval, after every sample."""

    rule: MeanPrecision

    def init(self, prior: DirichletProcess) -> MeanState:
        empty, zeros = Moments.empty(prior.sample_shape), jnp.zeros(prior.sample_shape, float)
        skew = skewness.added(empty, zeros, prior.atoms, prior.weights)
        return prior.moments, real(0), tuple(Variation.of(prior.atoms, prior.weights)), skew

    def score(self, state: MeanState, block: Block) -> Scores:
        moments, seen, variation, skew = state[0], state[1], Variation(*state[2]), state[3]
        goal, values = self.rule._goal(block.prior), block.values

        def rows(array: Array) -> Array:
            return array.reshape(block.size, -1)

        running = jax.tree.map(lambda leaf: leaf[1:], moments.running(values))
        mean, variance = map(rows, predictive.mean_and_variance(block.prior.measure, running))
        widths = predictive.mean_half_width(variance, block.weight_before[:, None] + 1, goal.level)
        half_width, narrow = goal.furthest(widths, mean)
        narrow &= seen + block.numbers >= self.rule.min_samples

        def confirm() -> tuple[Array, Array, Array]:
            moved, enough = map(rows, variation.judge(values))
            real_ones = jnp.where(
                per_row(jnp.arange(block.size) < block.room, values), values, values[0]
            )
            skews, counts = rows(skewness.running(moments, skew, real_ones)), rows(running.weight)
            below, above = skewed_arms(goal.score, skews, counts)
            longer, met = goal.furthest(widths * ((below + above) / (2 * goal.score)), mean)
            trusted = (
                enough & ~is_too_skewed(skews, counts, widths, goal.allowed(mean))
            ) | ~goal.watched
            lost = is_unresolved(goal.allowed(mean), mean) | (moved & (variance < least_variance()))
            stop = narrow & met & trusted.all(1)
            return jnp.where(narrow, longer, half_width), stop, narrow & lost.any(1)

        statistic, stop, lost = lax.cond(
            max_over_lanes(narrow), confirm, lambda: (half_width, narrow, narrow)
        )

        def state_after(count: Array) -> MeanState:
            later = skewness.added(moments, skew, values, real(jnp.arange(block.size) < count))
            return moments.add(values, count), seen, tuple(variation.add(values, count)), later

        status = flag(lost, Status.SPREAD_LOST)
        return Scores(statistic, stop, statistic, jnp.zeros_like(stop), state_after, status)

    def forget(
        self, state: MeanState, interval: Block, factor: Array, following: DirichletProcess
    ) -> MeanState:
        _, seen, variation, skew = state
        faded = tuple(Variation(*variation).discount(factor))
        seen = factor * (seen + interval.room)
        return following.moments, seen, faded, skewness.discounted(skew, factor)

    def conclude(self, state: MeanState, whole: Block) -> Conclusion:
        moments, seen, variation, skew = state
        prior, goal, skew = whole.prior, self.rule._goal(whole.prior), jnp.ravel(skew)
        base = predictive.never_empty(prior.measure, moments.weight)
        mean, variance = map(jnp.ravel, predictive.mean_and_variance(base, moments))
        width = predictive.mean_half_width(variance, prior.concentration + whole.room, goal.level)
        below, above = skewed_arms(goal.score, skew, moments.weight)
        low, high = mean - width * (below / goal.score), mean + width * (above / goal.score)
        obstacle = first_of(
            {
                Obstacle.TOO_FEW: seen + whole.room < self.rule.min_samples,
                Obstacle.UNVARIED: goal.watched & ~jnp.ravel(Variation(*variation).enough),
            }
            | goal.obstacles(low, high, mean)
            | {
                Obstacle.SKEWED: goal.watched
                & is_too_skewed(skew, moments.weight, width, goal.allowed(mean))
            }
        )
        return Conclusion(obstacle, (like_outputs(low, prior), like_outputs(high, prior)))
