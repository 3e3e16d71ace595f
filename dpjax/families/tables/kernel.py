"""A Matern Gaussian process for what the additive terms miss, with a length for each covariate."""

from typing import Any, Self

import numpy as np

from dpjax.core.pytree import Pytree
from dpjax.families.tables.covariates import Term
from dpjax.families.tables.evidence import Evidence

_MOST_ROWS, _STEPS, _MOST_RANK, _MOST_CANDIDATES = 1000, 40, 512, 4096
_LEAST_GAIN = 3.0
"""In nats. Lengths that gain less than this were fitted to noise."""


class Matern(Pytree):
    """The features of a process of unit variance, given its values at some `points` [M, D]."""

    lengths: Any
    points: Any
    whitener: Any

    @classmethod
    def of(cls, points: np.ndarray, lengths: np.ndarray, tolerance: float) -> Self:
        """By a pivoted Cholesky factorization, until the variance left is within `tolerance`."""
        points = points[:_MOST_CANDIDATES] / lengths
        factor, left, chosen = np.zeros((_MOST_RANK, len(points))), np.ones(len(points)), []
        for rank in range(_MOST_RANK):
            if rank and left.mean() < max(tolerance, 1e-8):
                break
            # The largest variance alone would spend the points on outliers.
            chosen.append(pivot := int(np.argmax(left >= min(2 * left.mean(), left.max()))))
            column = (
                _profile(_distances(points[[pivot]], points))[0]
                - factor[:rank, pivot] @ factor[:rank]
            )
            factor[rank] = column / np.sqrt(left[pivot])
            left = np.maximum(left - factor[rank] ** 2, 0)
        return cls(lengths, points[chosen], np.linalg.inv(np.triu(factor[: len(chosen), chosen])))

    def term(self, points: np.ndarray) -> Term:
        features = _profile(_distances(points / self.lengths, self.points)) @ self.whitener
        return Term(features, False, np.maximum(1 - np.sum(features**2, axis=1), 0))


def fit_lengths(
    points: np.ndarray,
    owners: np.ndarray,
    terms: list[Term],
    start: Evidence,
    extra: np.ndarray,
    *,
    is_binary: bool,
) -> tuple[np.ndarray, float]:
    """The lengths [D] at the posterior mode, on the first rows; and the noise over the signal.

    Args:
        points, owners: as `Covariates.points` gives them.
        terms, start: the additive model, whose variances are fitted again beside the process.
    """
    few, count = slice(_MOST_ROWS), owners.max() + 1
    points, extra, curvatures = points[few], extra[few], start.curvatures[few]
    targets = (start.targets - start.effects)[few]
    design = np.hstack([np.zeros((len(points), 0)), *(term.features[few] for term in terms)])
    of_term = np.repeat(np.arange(len(terms)), [term.features.shape[1] for term in terms])
    usual = np.log(1.5 * np.sqrt(count))

    def score(logs: np.ndarray) -> tuple[float, np.ndarray]:
        """The log posterior and its gradient, in log noise, amplitude, lengths and variances."""
        (noise, amplitude), lengths, variances = np.split(np.exp(logs), [2, 2 + count])
        scaled, rooted = points / lengths[owners], design * np.sqrt(variances[of_term])
        distances = _distances(scaled, scaled)
        process = amplitude * _profile(distances)
        covariance = process + rooted @ rooted.T + np.diag((noise + extra) / curvatures) + 1
        inverse = np.linalg.inv(covariance)
        pulls = inverse @ targets
        slopes = (np.outer(pulls, pulls) - inverse) / 2
        near = slopes * (amplitude / 3 * (1 + distances) * np.exp(-distances))
        by_length = 10 * (near.sum(0) @ scaled**2 - np.sum(scaled * (near @ scaled), axis=0))
        offsets = (np.log(lengths) - usual) / 1.5
        gradient = np.concatenate(
            [
                [0 if is_binary else noise * np.diag(slopes) @ (1 / curvatures)],
                [np.sum(slopes * process)],
                np.bincount(owners, by_length) - offsets / 1.5,
                np.bincount(of_term, np.sum(rooted * (slopes @ rooted), axis=0), len(terms)),
            ]
        )
        volume = np.log(np.diag(np.linalg.cholesky(covariance))).sum()
        return -(targets @ pulls + offsets @ offsets) / 2 - volume, gradient

    logs = np.log([start.noise, 1e-9, *np.full(count, np.exp(usual)), *start.variances])
    without = score(logs)[0]
    logs[1], logs[2 + count :] = (
        np.log(start.noise),
        np.maximum(logs[2 + count :], np.log(start.noise) - 8),
    )
    best, steps, before = (-np.inf, logs), np.full(len(logs), 0.4), 0 * logs
    # Rprop (Riedmiller and Braun 1993) needs no line search, and no scale for the gradient.
    for _ in range(_STEPS):
        value, gradient = score(logs)
        best = max(best, (value, logs), key=lambda each: each[0])
        steps = np.minimum(
            steps * np.select([gradient * before > 0, gradient * before < 0], [1.2, 0.5], 1), 1
        )
        before = np.where(gradient * before < 0, 0, gradient)
        logs = np.clip(logs + steps * np.sign(before), -14, 7)
    if best[0] < without + _LEAST_GAIN:
        return np.full(len(owners), np.exp(usual)), 1.0
    return np.exp(best[1][2 : 2 + count])[owners], float(np.exp(best[1][0] - best[1][1]))


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Times the root of 5, as the profile takes them."""
    squares = np.sum(first**2, axis=1)[:, None] + np.sum(second**2, axis=1) - 2 * first @ second.T
    return np.sqrt(5 * np.maximum(squares, 0))


def _profile(distances: np.ndarray) -> np.ndarray:
    return (1 + distances + distances**2 / 3) * np.exp(-distances)
