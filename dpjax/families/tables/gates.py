"""The few directions, if any, along which the shape of a regression's errors changes."""

from typing import Any, Self

import numpy as np

from dpjax.core.pytree import Pytree
from dpjax.families.tables.covariates import Inputs

_LEAST_SCORE, _MOST_ALIKE, _BINS = 3.0, 0.8, 4


class Gates(Pytree):
    """Each gate is the rank of a score, which is linear in the numbers and in the levels.

    Attributes:
        slopes: shape [P, G].
        scores: for each categorical covariate and then the group, [levels + 1, G]; unknown last.
        knots: each gate's scores and their ranks, shape [2, Q].
    """

    slopes: Any
    scores: tuple[Any, ...]
    knots: tuple[Any, ...]

    @classmethod
    def of(
        cls, inputs: Inputs, sizes: list[int], trend: np.ndarray, residuals: np.ndarray, most: int
    ) -> Self:
        """At most `most` of the covariates and their `trend` [P], on which the residuals depend.

        Args:
            sizes: the levels of each categorical covariate, and the number of groups.
        """
        count, ranks = len(trend), (np.argsort(np.argsort(residuals)) + 0.5) / len(residuals)
        blank, found = [np.zeros(size + 1) for size in sizes], []
        for slopes in [*np.eye(count), *[trend] * (count > 1)]:
            found.append(
                (_association(_binned(inputs.numbers @ slopes, _BINS), ranks)[0], slopes, blank)
            )
        for place, codes in enumerate([*inputs.codes.T, inputs.groups]):
            strength, scores = _association(codes % (sizes[place] + 1), ranks, sizes[place] + 1)
            found.append((strength, np.zeros(count), [*blank[:place], scores, *blank[place + 1 :]]))
        chosen: list[Any] = []
        for strength, slopes, listed in sorted(found, key=lambda each: -each[0]):
            values = _scored(inputs, slopes, listed)
            if strength > _LEAST_SCORE and len(chosen) < most:
                bins = _binned(values, 32)
                if all(abs(np.corrcoef(bins, each[0])[0, 1]) < _MOST_ALIKE for each in chosen):
                    chosen.append((bins, slopes, listed, _knots(values)))
        return cls(
            np.reshape([each[1] for each in chosen], (len(chosen), count)).T,
            tuple(
                np.reshape([e[2][p] for e in chosen], (len(chosen), s + 1)).T
                for p, s in enumerate(sizes)
            ),
            tuple(each[3] for each in chosen),
        )

    def at(self, inputs: Inputs) -> np.ndarray:
        """Shape [N, G], with about mean 0 and variance 1."""
        values = _scored(inputs, self.slopes, self.scores)
        ranks = [np.interp(each, *knots) for each, knots in zip(values.T, self.knots, strict=True)]
        return (np.reshape(ranks, values.T.shape).T - 0.5) * 12**0.5


def _scored(inputs: Inputs, slopes: np.ndarray, scores: Any) -> np.ndarray:
    pairs = zip(scores, [*inputs.codes.T, inputs.groups], strict=True)
    return inputs.numbers @ slopes + sum(table[codes] for table, codes in pairs)


def _knots(values: np.ndarray) -> np.ndarray:
    points, counts = np.unique(
        np.quantile(values, np.linspace(0, 1, 65), method="nearest"), return_counts=True
    )
    return np.stack([points, (np.cumsum(counts) - counts / 2) / counts.sum()])


def _binned(values: np.ndarray, count: int) -> np.ndarray:
    edges = np.unique(np.quantile(values, np.arange(count) / count, method="lower"))
    return np.searchsorted(edges, values)


def _association(codes: np.ndarray, ranks: np.ndarray, size: int = 0) -> tuple[float, np.ndarray]:
    """How much the residuals' `ranks` in (0, 1) differ among codes, and each code's place in that.

    It is the larger normal score of two of Neyman's smooth tests: of spread, and of spread, skew
    and tails together.
    """
    sizes = np.bincount(codes, minlength=size)
    shapes = np.polynomial.legendre.legvander(2 * ranks - 1, 4)[:, 2:] * np.sqrt([5, 7, 9])
    totals = np.stack([np.bincount(codes, each, size) for each in shapes.T], axis=1)
    table = totals / np.sqrt(np.maximum(sizes, 1))[:, None]
    # A level's own few rows would otherwise decide its place, and so vouch for themselves.
    if not 1 < (count := np.count_nonzero(sizes)) <= len(codes) / 12:
        return 0.0, np.zeros(len(sizes))
    freedoms = np.array([1, 3]) * (count - 1)
    ratios = np.cumsum(np.sum(table**2, axis=0))[[0, -1]] / freedoms
    scores = (np.cbrt(ratios) - 1 + 2 / (9 * freedoms)) / np.sqrt(2 / (9 * freedoms))
    return scores.max(), np.linalg.svd(table, full_matrices=False)[0][:, 0] / np.sqrt(sizes + 10)
