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
