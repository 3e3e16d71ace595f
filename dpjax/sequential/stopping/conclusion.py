"""What a rule has to say once a run has ended."""

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from dpjax.sequential.moments import Moments


class Obstacle(enum.IntEnum):
    """What keeps a rule from being met. Saved runs hold these numbers."""

    NONE = 0
    UNMET = 1
    FAILED = 2
    BETWEEN_CHECKS = 3
    TOO_FEW = 4
    TOO_WIDE = 5
    NEAR_ZERO = 6
    UNSETTLED = 7
    UNVARIED = 8
    SKEWED = 9
    UNEVEN = 10
    NO_LEADER = 11


REASONS = {
    Obstacle.NONE: "the rule was met",
    Obstacle.UNMET: "the samples ended before the rule was met",
    Obstacle.FAILED: "the run failed; dpjax.check names the cause",
    Obstacle.BETWEEN_CHECKS: "the samples ended between two checks; a few more may meet the rule",
    Obstacle.TOO_FEW: "there are too few samples to trust an interval; take more",
    Obstacle.TOO_WIDE: "the interval is still too wide; take more samples, or ask for less",
    Obstacle.NEAR_ZERO: (
        "the interval holds zero, and no relative precision can be reached near zero; give an "
        "absolute tolerance too"
    ),
    Obstacle.UNSETTLED: (
        "the series has not settled: it still drifts, or its correlation lasts too long for so few "
        "samples; check that it has a steady state, and take more"
    ),
    Obstacle.UNVARIED: (
        "the spread rests on too few events or outliers, or all samples are equal; take more"
    ),
    Obstacle.SKEWED: "the samples are too skewed for so few of them; take more",
    Obstacle.UNEVEN: "a few samples hold nearly all the weight; take more, or widen the proposal",
    Obstacle.NO_LEADER: "no system is yet clearly within the margin; take more, or widen it",
}


def first_of(obstacles: Mapping[Obstacle, Any]) -> Array:
    """The first obstacle whose condition holds anywhere, or else none."""
    found = jnp.int32(Obstacle.NONE.value)
    for obstacle, holds in reversed(list(obstacles.items())):
        found = jnp.where(jnp.any(holds), jnp.int32(obstacle.value), found)
    return found


class Kept(NamedTuple):
    """What correlated samples are worth, once the initial transient is left out.

    Attributes:
        moments: of the samples after the transient.
    """

    num_discarded: Array
    effective_size: Array
    moments: Moments


class Conclusion(NamedTuple):
    """A rule's view of all the samples so far.

    Attributes:
        interval: the lower and upper ends for what the rule estimates, if anything.
        statistic: as in `Scores`, if it must be worked out afresh.
        kept: None if every sample counts in full.
        best: the leading system, for a rule that chooses one.
    """

    obstacle: Array
    interval: tuple[Any, Any] | None = None
    statistic: Array | None = None
    kept: Kept | None = None
    best: Array | None = None
