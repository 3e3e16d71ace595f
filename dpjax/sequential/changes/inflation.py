"""How many dependent samples are worth one independent one, judged within the stretches."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from dpjax.core.ordering import take, totals

_ROUNDING = 1e-9
"""A variance of scores below this is rounding, whose correlation means nothing."""

_STEP_FREEDOM = 8


class Layout(NamedTuple):
    """Where samples lie.

    Attributes:
        weights, positions: each sample's, shape [N].
        stretches: each position's, rising from 0, shape [T].
    """

    weights: Array
    positions: Array
    stretches: Array


def residuals(scores: Array, layout: Layout) -> Array:
    """`scores` [N] less the means of their stretches; 0 for samples of no weight."""
    weights, length = layout.weights, len(layout.stretches)
    owners = take(layout.stretches, layout.positions)
    sizes = jnp.maximum(totals(weights, owners, length), 1)
    # The second pass removes the rounding of the first.
    for _ in range(2):
        scores -= take(totals(weights * scores, owners, length) / sizes, owners)
    return jnp.where(weights > 0, scores, 0)


class Variation(NamedTuple):
    """Three estimates of the variance within stretches, which agree for independent samples.

    Attributes:
        within: from the samples.
        between: from the positions' means.
        steps: from the differences of successive means.
        freedom: the degrees of freedom of those two.
    """

    within: Array
    between: Array
    steps: Array
    freedom: Array

    @classmethod
    def of(cls, scores: Array, layout: Layout) -> Self:
        weights, positions, stretches = layout
        errors, sizes = residuals(scores, layout), totals(weights, positions, len(stretches))
        sums = totals(weights * errors, positions, len(sizes)) / jnp.sqrt(jnp.maximum(sizes, 1))
        previous = _previous(sizes > 0)
        follows = (sizes > 0) & (previous >= 0) & (take(stretches, previous) == stretches)
        freedom = follows.sum()
        num_stretches = (sizes > 0).sum() - freedom

        def mean(total: Array, count: Array) -> Array:
            return total / jnp.maximum(count, 1) + _ROUNDING

        return cls(
            mean((weights * errors**2).sum(), weights.sum() - num_stretches),
            mean((sums**2).sum(), freedom),
            mean(jnp.where(follows, (sums - take(sums, previous)) ** 2, 0).sum() / 2, freedom),
            freedom,
        )

    @property
    def inflation(self) -> Array:
        """The factor, at least 1, by which dependence inflates the variance of a long mean.

        It is the excess variance of the positions' means, which is 1 for single samples, times
        (1 + r) / (1 - r) for their lag-one correlation r, by von Neumann's (1941) ratio.
        """
        return jnp.maximum(self.between / self.within * (2 * self.between / self.steps - 1), 1)


def log_abruptness(scores: Array, layout: Layout, limit: Array) -> Array:
    """The log odds [T] that the step to each position breaks the chain of autocorrelation.

    Within a stretch, correlated `scores` [N] take short steps; the first of a new stretch is not
    tied to the one before. Both kinds of step are Student's t. A step counts only as far as its
    neighbours bear it out, so a lone outlier makes none. With no correlation the result is 0.

    Args:
        limit: the largest inflation to allow for.
    """
    variation = Variation.of(scores, layout)
    sizes = totals(layout.weights, layout.positions, len(layout.stretches))
    means = totals(layout.weights * scores, layout.positions, len(sizes)) / jnp.maximum(sizes, 1)
    previous, following = _previous(sizes > 0), len(sizes) - 1 - _previous(sizes[::-1] > 0)[::-1]
    before, earlier = take(means, previous), take(means, take(previous, previous))
    steps = jnp.stack([means - before, means - earlier, take(means, following) - before])
    squares = jnp.minimum(sizes, take(sizes, previous)) * (steps**2).min(0) / (2 * variation.steps)
    ratio = jnp.clip(variation.between / variation.steps, 1, (limit + 1) / 2)
    tails = jnp.log1p(squares / _STEP_FREEDOM) - jnp.log1p(squares / (ratio * _STEP_FREEDOM))
    return (_STEP_FREEDOM + 1) / 2 * tails - jnp.log(ratio) / 2


def redundancy(scores: Array, layout: Layout) -> Array:
    """How many times over each coordinate of `scores` [C, N] is counted: its squared correlations.

    Two copies of a coordinate have 2 each, and so together weigh what one would. The layout has
    weights of 0 and 1 for each coordinate, shape [C, N].
    """
    errors = lax.map(
        lambda row: residuals(row[0], layout._replace(weights=row[1])), (scores, layout.weights)
    )
    count = jnp.maximum(layout.weights.sum(1).max(), 1)
    covariance = jnp.matmul(errors, errors.T, precision="highest") / count
    variances = jnp.diag(covariance) + _ROUNDING
    squares = covariance**2 / (variances[:, None] * variances)
    return jnp.maximum(squares.sum(1) - (len(scores) - 1) / count, 1)


def _previous(filled: Array) -> Array:
    """The last filled position before each [T], or -1."""
    latest = lax.cummax(jnp.where(filled, jnp.arange(len(filled)), -1))
    return jnp.pad(latest[:-1], (1, 0), constant_values=-1)
