"""Normal models of points and intervals [2, N], in float64 on the host, for choosing defaults."""

import math
import statistics
from typing import NamedTuple

import numpy as np

_FAR = 30.0


class Truncated(NamedTuple):
    """For each row, the `log_prob` of its cell, and the latent value's `mean` and `variance`."""

    log_prob: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


def normal_quantile(probabilities: np.ndarray) -> np.ndarray:
    return np.fromiter(map(statistics.NormalDist().inv_cdf, probabilities), float)


def lower_tail(scores: np.ndarray) -> np.ndarray:
    return np.fromiter(map(math.erfc, (-scores / math.sqrt(2)).tolist()), float) / 2


def inner_points(cells: np.ndarray) -> np.ndarray:
    """The middle of each cell, or its one finite end; NaN if it has none."""
    finite = np.isfinite(cells)
    with np.errstate(invalid="ignore"):
        return np.where(finite, cells, 0).sum(0) / finite.sum(0)


def stand_ins(
    cells: np.ndarray, random: np.random.Generator | None
) -> tuple[np.ndarray, np.ndarray]:
    """A point in each cell, typical or `random`; and the log width by which its density is a mass.

    A cell with one open end is weighed by a unit normal. One with two is a gap.
    """
    points, widths = inner_points(cells), cells[1] - cells[0]
    is_half = np.isfinite(cells).sum(0) == 1
    spreads = np.where(np.isfinite(widths), widths, 0) / math.sqrt(12)
    log_widths = np.log(np.where(spreads > 0, widths, 1))
    log_masses, means, variances = truncated(cells[:, is_half], np.zeros(is_half.sum()), 1.0)
    points[is_half], spreads[is_half] = np.clip(means, *cells[:, is_half]), np.sqrt(variances)
    log_widths[is_half] = log_masses + (means**2 + math.log(2 * math.pi)) / 2
    if random is not None:
        points = np.clip(points + spreads * random.uniform(-(3**0.5), 3**0.5, len(points)), *cells)
    return points, log_widths


def truncated(cells: np.ndarray, mean: np.ndarray, variance: np.ndarray | float) -> Truncated:
    mean, spread = np.broadcast_arrays(mean, np.sqrt(variance))
    low, high = (cells - mean) / spread
    is_open = cells[0] < cells[1]
    score = np.where(is_open, 0, low)
    log_prob, share = -(score**2 + math.log(2 * math.pi)) / 2 - np.log(spread), np.zeros_like(low)
    sign = np.where(low[is_open] > -high[is_open], -1, 1)
    low, high = np.sort(sign * np.stack([low[is_open], high[is_open]]), axis=0)
    high = np.clip(high, -_FAR, _FAR)
    low = np.clip(low, -2 * _FAR, high - 1e-4)
    mass = lower_tail(high) - lower_tail(low)
    first, last = np.exp(-(np.stack([low, high]) ** 2) / 2) / (math.sqrt(2 * math.pi) * mass)
    log_prob[is_open], score[is_open] = np.log(mass), sign * (first - last)
    share[is_open] = np.clip(1 + low * first - high * last - (first - last) ** 2, 0, 1)
    return Truncated(log_prob, mean + spread * score, share * spread**2)
