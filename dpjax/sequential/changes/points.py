"""`change_points`, and what it returns."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from dpjax.core.promotion import promoting
from dpjax.core.pytree import Pytree, as_real, is_concrete, require
from dpjax.core.status import Status, flag, flag_unmet
from dpjax.core.warning import warn
from dpjax.data.series import read_series, standardized
from dpjax.sequential.changes.recursions import CHUNK
from dpjax.sequential.changes.search import MOST_BOUNDARIES, num_channels, search
from dpjax.sequential.dependence import AutocorrelationWarning

_MOST_POSITIONS, _MOST_VALUES, _MOST_COORDINATES = 2**20, 2**22, 256
_MOST_CHANGES = MOST_BOUNDARIES // 4


class ChangePoints(Pytree):
    """Where a series changes its distribution.

    Attributes:
        probabilities: the posterior probability that a new stretch opens at each position, shape
            [T]. Their sum over some positions is the expected number of changes there.
        is_change: whether one does in the best segmentation, shape [T]. That is the most probable
            one, with the prior odds raised if it has fewer changes than are credible.
        inflation: how many samples were counted as one, for their autocorrelation; the largest
            of any coordinate.
        drifts: whether the stretches found are more autocorrelated than was allowed for, so that
            the changes may only be steps along a trend or a wander.
        status: failure flags.
    """

    probabilities: Array
    is_change: Array
    inflation: Array
    drifts: Array
    status: Array

    @property
    def locations(self) -> np.ndarray:
        """The first index of each new stretch, in the best segmentation."""
        if not is_concrete(self.is_change) or np.ndim(self.is_change) > 1:
            raise ValueError(
                "the number of locations varies, so under jit, or for several series, use the "
                "mask is_change"
            )
        return np.flatnonzero(self.is_change)

    def summary(self) -> str:
        """Each location, with the least window around it in which 0.9 changes are expected.

        A change may be sure while its position is not. A window ends halfway to the next location,
        so a doubtful change shows a lower expectation.
        """
        locations, chances = self.locations, np.asarray(self.probabilities, float)
        lines = [
            f"Changes in {len(chances):,} positions: {len(locations)} in the best segmentation, "
            f"and {chances.sum():.1f} expected"
        ]
        ends = [0, *(locations[:-1] + locations[1:] + 1) // 2, len(chances)]
        for location, start, end in zip(locations, ends, ends[1:], strict=False):
            distances = np.abs(np.arange(start, end) - location)
            totals = np.bincount(distances, chances[start:end]).cumsum()
            reach = np.argmax(totals >= 0.9 * min(totals[-1], 1))
            lines.append(f"  at {location}, give or take {reach}: {totals[reach]:.2f} expected")
        return "\n".join(lines)


@promoting
def change_points(
    series: Any,
    *,
    batched: bool = False,
    change_probability: ArrayLike | None = None,
    correlated: bool = True,
) -> ChangePoints:
    """Find where a series changes in level, spread or shape.

    This is a product partition model (Barry and Hartigan 1992) in which each stretch draws its
    distribution from a Dirichlet process. All segmentations of up to 2,046 positions are summed
    over; in a longer series, those that cut only at its 2,046 most promising positions.

    Args:
        series: samples [T] or vectors [T, D], such as a table's rows. NaN is a gap, which keeps
            its position and says nothing.
        batched: whether each position holds several samples, as [T, n] or [T, n, D]. A `groupby`,
            three axes or a list of unequal lengths can only be batches, and need not say so.
        change_probability: the prior chance of a change at each position; by default 4 / T, and
            at most 0.05.
        correlated: whether to allow for autocorrelation within stretches, and for batches that
            each have an offset of their own.

    Returns:
        A `ChangePoints`.

    Example:
        >>> import numpy as np
        >>> import dpjax as dp
        >>> noise = np.random.default_rng(0).normal(size=100)
        >>> dp.change_points(noise + 8 * (np.arange(100) >= 60)).locations.tolist()
        [60]
    """
    samples = read_series(series, batched)
    length = len(samples)
    _require_within_limits(*samples.shape)
    if change_probability is None:
        change_probability = min(4 / length, 0.05)
    chance = as_real(change_probability, "change_probability")
    if np.ndim(chance):
        raise ValueError("change_probability must be one number; use vmap for several")
    needs = [((chance > 0) & (chance < 1), "change_probability must lie strictly between 0 and 1")]
    require(needs)

    spare = [(0, _padded_length(length) - length), (0, 0), (0, 0)]
    arrays, samples = (np, standardized(samples)) if is_concrete(samples) else (jnp, samples)
    padded = arrays.pad(samples, spare, constant_values=np.nan)
    found, drifts = search(*lax.stop_gradient((padded, chance)), jnp.asarray(correlated, bool))
    unusable = arrays.isinf(samples).any() | arrays.isnan(samples).all()
    result = ChangePoints(
        found.probabilities[:length],
        found.is_change[:length],
        found.inflation.max(),
        drifts,
        flag(unusable, Status.NONFINITE_SAMPLE) | flag_unmet(needs),
    )
    if is_concrete(result):
        _review(result, correlated)
    return result


def _padded_length(length: int) -> int:
    """One of a few sizes, so that series share compiled programs."""
    needed = length + 2
    step = max(CHUNK, 2 ** (needed - 1).bit_length() // (4 if needed > MOST_BOUNDARIES else 1))
    return -(-needed // step) * step


def _require_within_limits(length: int, width: int, size: int) -> None:
    if size > _MOST_COORDINATES:
        raise ValueError(
            f"the series has {size:,} coordinates, and at most {_MOST_COORDINATES} are allowed; "
            "if each row is a batch of samples, pass batched=True"
        )
    if length > (most := _MOST_POSITIONS // num_channels(size)):
        raise ValueError(
            f"the series has {length:,} positions, and at most {most:,} are allowed; group them, "
            "as with reshape, and pass batched=True"
        )
    if length * width * size > _MOST_VALUES:
        raise ValueError(
            f"the series has {length * width * size:,} values, with its batches padded to one "
            f"length, and at most {_MOST_VALUES:,} are allowed; thin the batches"
        )


def _review(result: ChangePoints, correlated: bool) -> None:
    if result.drifts:
        remedy = (
            "for changes in its slope or its volatility, pass its differences"
            if correlated
            else "leave correlated=True to allow for that"
        )
        warn(
            "the series is autocorrelated or drifts within the stretches found, so some changes "
            f"may only be steps along a trend or a wander; {remedy}",
            AutocorrelationWarning,
        )
    if len(result.is_change) > MOST_BOUNDARIES - 2 and len(result.locations) > _MOST_CHANGES:
        warn(
            f"a series this long has room for about {_MOST_CHANGES} changes, so some may be "
            "missing; split it into shorter parts"
        )
