"""Stop once quantiles are known well enough."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, static
from dpjax.core.status import Status, flag
from dpjax.distributions.discrete import weight_before
from dpjax.sequential import predictive
from dpjax.sequential.process import DirichletProcess
from dpjax.sequential.resolution import is_unresolved
from dpjax.sequential.stopping.conclusion import Conclusion, Obstacle, first_of
from dpjax.sequential.stopping.precision.batches import BatchMeans, batch_bits
from dpjax.sequential.stopping.precision.estimating import Assessment, ByBatches, Method
from dpjax.sequential.stopping.precision.goal import Precision, skewed_arms, student
from dpjax.sequential.stopping.precision.long_run import error_of
from dpjax.sequential.stopping.precision.series import Series
from dpjax.sequential.stopping.precision.variation import FEWEST_EVENTS
from dpjax.sequential.stopping.rule import (
    Block,
    Needs,
    Scores,
    coordinate,
    next_check,
    scalar_process,
)

_CHECK_BITS = 6
"""Independent samples are checked 2 ** this times as they double."""

_WIDE_LEVEL, _FEWEST_BEYOND = 0.999, 20


class QuantilePrecision(Precision):
    """Stop once an interval for each quantile is at most twice the tolerance wide.

    A check reads every sample. So beyond 128 samples it is made 64 times as their number doubles,
    which keeps the cost at n log n and overshoots by at most 1.6%.

    A narrow interval rests on the spacing of few samples, and stopping when that happens to be
    small loses coverage. So the 99.9% interval, scaled down as a normal one would be, must meet the
    tolerance too, and 20 samples must be expected beyond the quantile. Ties can cut an interval
    short, so it is not scaled if it is a point, or ends on a value as common as half the tail.

    Args:
        probability: one probability or several, all of which must be known well enough.
        tolerance, relative: one number, or one for each probability.
        joint, correlated: as for `MeanPrecision`.
        axis: for several outputs, the coordinate or its name.
        min_samples, level: likewise.
    """

    probability: Any
    tolerance: Any = None
    min_samples: Any = 30
    _: dataclasses.KW_ONLY
    axis: int | str = static(default=0)

    def __post_init__(self) -> None:
        self._make_real("probability")
        if np.ndim(self.probability) > 1 or not np.size(self.probability):
            raise ValueError("probability must be a number or a list of numbers")
        if any(isinstance(value, dict) for value in self._given.values()):
            raise TypeError("a quantile rule reads one output; name it with axis=")
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        yield from super().requirements()
        yield (
            (self.probability > 0) & (self.probability < 1),
            "probability must lie strictly between 0 and 1",
        )

    def _require_shapes(self, prior: DirichletProcess) -> None:
        super()._require_shapes(prior)
        size = math.prod(prior.sample_shape)
        if prior.sample_shape and not -size <= prior._axis(self.axis) < size:
            raise ValueError(
                f"samples of shape {prior.sample_shape} have no coordinate {self.axis}"
            )
        if not prior.sample_shape and prior._axis(self.axis) and self._by_batches:
            raise ValueError(f"the rule asks for axis {self.axis}, but the samples are scalars")

    def _targets(self, prior: DirichletProcess) -> tuple[tuple[int, ...], tuple[str, ...], str]:
        return np.shape(self.probability), (), "probability"

    @property
    def _needs(self) -> Needs:
        by_name = isinstance(self.axis, str)
        return super()._needs._replace(history=True, vectors=by_name, names=by_name)

    @property
    def _short_block_limit(self) -> float:
        return math.inf if self._by_batches else 0

    @property
    def _method(self) -> Method:
        return ByBatches(self) if self._by_batches else _BySorting(self)

    def _assess(self, batches: BatchMeans, block: Block) -> Assessment:
        """Woodruff's (1952) interval: the quantiles at the ends of an interval for the CDF."""
        goal, probability = self._goal(block.prior), jnp.atleast_1d(real(self.probability))
        values = coordinate(block.samples, block.prior._axis(self.axis))
        series = Series.of(values, block.log_weights, batches)
        first, settled, sizes = jnp.int32(0), jnp.asarray(True), real([jnp.inf])
        if self.correlated:
            tamed = series.winsorized(probability)
            first, settled = self._transient(tamed)
            sizes = error_of(tamed.without(first), True).effective_size
        series = series.starting_at(first << batch_bits(batches.count))

        upper, tail = probability > 0.5, jnp.minimum(probability, 1 - probability)
        estimate = series.quantiles(upper, tail)
        # With ties, the tail has one share with the quantile's own value and another without.
        both = error_of(series.beyond(upper, estimate).without(first), self.correlated)
        strict, loose = both.mean.reshape(2, -1)
        larger = jnp.argmax(both.standard_error.reshape(2, -1), 0) * len(tail) + jnp.arange(
            len(tail)
        )
        error = jax.tree.map(lambda leaf: leaf[larger] if leaf.ndim else leaf, both)
        # If the tail truly holds more, the quantile lies further out, at a smaller share.
        less, more = skewed_arms(
            student(goal.score, error.freedom), error.skewness, error.num_batches
        )
        shares = tail + jnp.stack([-more, less]) * error.standard_error
        ends = series.quantiles(jnp.tile(upper, 2), shares.ravel())
        low, high = jnp.sort(ends.reshape(2, -1), axis=0)

        # Repeated looks would otherwise settle on the wrong one of two neighbouring values.
        clear = -ndtri(real((1 - _WIDE_LEVEL) / 2)) * error.standard_error
        unsure = (low == high) & (jnp.minimum(tail - strict, loose - tail) < clear)
        sparse = (error.num_events < FEWEST_EVENTS) | (
            tail**2 * (1 - tail) < _FEWEST_BEYOND * error.standard_error**2
        )
        obstacle = first_of(
            self._doubts(batches.count, error, settled)
            | {Obstacle.UNVARIED: sparse}
            | goal.obstacles(low, high, estimate)
            | {Obstacle.TOO_WIDE: unsure | ((high - low) / 2 > goal.allowed(estimate))}
        )
        conclusion = Conclusion(
            obstacle,
            (low.reshape(np.shape(self.probability)), high.reshape(np.shape(self.probability))),
            goal.furthest((high - low) / 2, estimate)[0],
            self._kept(batches, first, jnp.append(sizes, error.effective_size), block.prior),
        )
        # A check costs as much as all the sampling so far, so the next waits until it may succeed.
        shortfall = jnp.nan_to_num(((high - low) / 2 / goal.allowed(estimate)).max() ** 2)
        growth = jnp.clip(0.9 * shortfall, 1, jnp.where(error.mixed.all(), 2, 1.5))
        return Assessment(conclusion, is_unresolved(goal.allowed(estimate), low).any(), growth)


@dataclasses.dataclass(frozen=True)
class _BySorting:
    """For independent samples: the posterior's exact intervals. The state counts the samples."""

    rule: QuantilePrecision

    def init(self, prior: DirichletProcess) -> Array:
        scalar_process(prior, prior._axis(self.rule.axis))
        return real(0)

    def score(self, state: Array, block: Block) -> Scores:
        goal, numbers = self.rule._goal(block.prior), block.numbers
        due = next_check(numbers - 1, _CHECK_BITS) == numbers
        (places,) = jnp.nonzero(due, size=_most_due(block), fill_value=block.size)
        widths, estimates, (low, _) = self._intervals(block, block.start + 1 + places)
        unresolved = is_unresolved(goal.allowed(estimates), low).any(1)
        checks = *goal.furthest(widths / 2, estimates), unresolved
        half_width, met, lost = (
            jnp.full(block.size, unchecked, each.dtype).at[places].set(each, mode="drop")
            for each, unchecked in zip(checks, (jnp.inf, False, False), strict=True)
        )
        stop = met & self._enough(state, block.prior, numbers)
        unscored, status = jnp.zeros_like(stop), flag(stop & lost, Status.SPREAD_LOST)
        return Scores(half_width, stop, half_width, unscored, lambda count: state, status)

    def forget(
        self, state: Array, interval: Block, factor: Array, following: DirichletProcess
    ) -> Array:
        return factor * (state + interval.room)

    def conclude(self, state: Array, whole: Block) -> Conclusion:
        goal, shape = self.rule._goal(whole.prior), np.shape(self.rule.probability)
        (width,), (estimate,), ((low,), (high,)) = self._intervals(whole, whole.room[None])
        obstacle = first_of(
            {Obstacle.TOO_FEW: ~self._enough(state, whole.prior, whole.room)}
            | goal.obstacles(low, high, estimate)
            | {Obstacle.TOO_WIDE: ~goal.furthest(width / 2, estimate)[1]}
        )
        return Conclusion(obstacle, (low.reshape(shape), high.reshape(shape)))

    def _enough(self, seen: Array, prior: DirichletProcess, numbers: Array) -> Array:
        probability = real(self.rule.probability)
        tail = jnp.minimum(probability, 1 - probability).min()
        beyond = (prior.moments.weight + numbers + 0.5) * tail
        return (seen + numbers >= self.rule.min_samples) & (beyond >= _FEWEST_BEYOND)

    def _intervals(self, block: Block, numbers: Array) -> tuple[Array, Array, tuple[Array, Array]]:
        """The widths to judge, estimates and ends [C, P] after `numbers` [C], from one sort."""
        axis, probability = block.prior._axis(self.rule.axis), real(self.rule.probability).ravel()
        prior, samples = scalar_process(block.prior, axis), coordinate(block.samples, axis)
        atoms = jnp.concatenate([prior.atoms, samples, real(jnp.inf)[None]])
        weights = jnp.concatenate([prior.weights, jnp.ones_like(samples), real(0)[None]])
        order = jnp.argsort(atoms)
        atoms, weights, arrival = atoms[order], weights[order], order - len(prior.atoms)
        both = jnp.maximum(self.rule._goal(block.prior).level, real([0, _WIDE_LEVEL]))
        totals = (prior.concentration + numbers)[:, None]
        levels = jax.vmap(
            lambda level: predictive.quantile_levels(totals, probability, level), out_axes=2
        )(both)
        normal, tails = ndtri((1 + both) / 2), jnp.minimum(probability, 1 - probability)

        def interval(check: tuple[Array, Array]) -> tuple[Array, Array, tuple[Array, Array]]:
            number, level = check
            before = weight_before(jnp.where(arrival < number, weights, 0))
            wanted = jnp.concatenate([*level, probability[None]])
            found = predictive.Predictive(prior.measure, atoms, before).quantile(wanted)
            low, high, estimate = found[:2], found[2:4], found[4]
            widths = high - low
            ends = jnp.stack([low[0], high[0]])
            under, through = (
                before[jnp.searchsorted(atoms, ends, side)] for side in ("left", "right")
            )
            heavy = through - under >= jnp.maximum(before[-1] * tails / 2, 2)
            tied = (widths[0] == 0) | heavy.any(0)
            scaled = (widths * normal[0] / normal[:, None]).max(0)
            return jnp.where(tied, widths[1], scaled), estimate, (low[0], high[0])

        return lax.map(interval, (numbers, jnp.moveaxis(levels, 1, 0)))


def _most_due(block: Block) -> int:
    """The checks in a block. One of over 128 samples always ends where its buffer does."""

    def up_to(number: int) -> int:
        doublings = max(number.bit_length() - 1 - _CHECK_BITS, 0)
        return (doublings << _CHECK_BITS) + (number >> doublings)

    end = len(block.samples)
    return block.size if block.size <= 128 else up_to(end) - up_to(end - block.size)
