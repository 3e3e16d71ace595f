"""A regression's Gaussian process, as features whose coefficients are unit normals."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from dpjax.core.problems import Option, Problem
from dpjax.core.pytree import Pytree
from dpjax.core.warning import warn
from dpjax.families.tables.covariates import Covariates, Inputs, Term
from dpjax.families.tables.evidence import Evidence, fit_terms
from dpjax.families.tables.kernel import Matern, fit_lengths

_MOST_WORK, _MOST_ENTRIES, _MOST_FEATURES, _CHUNK = 2**38, 2**26, 1024, 4096
_LEAST_INFORMATION, _MOST_LOST = 0.02, 0.25
"""A direction where rows add less than the first to the prior's precision keeps its prior."""


class Design(Pytree):
    """The map from covariates to features.

    Attributes:
        variances: of each term's coefficients [T].
        means, rotation: the scaled terms, less these means, times this, are the features.
        trend: the outcome's slopes in the numeric covariates, by which their gaps add variance.
    """

    covariates: Covariates
    kernel: Matern | None
    variances: Any
    trend: Any
    means: Any = 0.0
    rotation: Any = None

    @classmethod
    def of(
        cls,
        covariates: Covariates,
        inputs: Inputs,
        cells: np.ndarray,
        extra: np.ndarray,
        *,
        is_binary: bool,
    ) -> tuple[Self, Evidence]:
        """With its variances and lengths fitted to latent `cells` [2, N], but not yet `reduced`."""
        terms, kernel = covariates.terms(inputs), None

        def fitted() -> Evidence:
            return fit_terms(terms, cells, extra, inputs.groups, is_binary=is_binary)

        found = fitted()
        trend = _slopes(inputs.numbers, found.fitted - found.effects)
        if inputs.gaps.any():
            extra = extra + covariates.doubt(inputs, trend)
            found = fitted()
        points, owners = covariates.points(inputs)
        if len(owners) and (covariates.numeric or covariates.categorical):
            lengths, share = fit_lengths(points, owners, terms, found, extra, is_binary=is_binary)
            kernel = Matern.of(points, lengths, 0.01 * share)
            terms.append(kernel.term(points))
            found = fitted()
        return cls(covariates, kernel, found.variances, trend), found

    def reduced(self, inputs: Inputs, precisions: np.ndarray, unit: float) -> Self:
        """In another latent `unit`, and with only the directions that these rows inform.

        Args:
            precisions: of each row [N], in the old unit.
        """
        count, width = len(precisions), self._scaled(inputs.at(slice(1)))[0].shape[1]
        used = min(count, _MOST_WORK // width**2)
        gram, totals = np.zeros((width, width)), np.zeros(width)
        for some in chunks(used):
            scaled = self._scaled(inputs.at(some))[0]
            rooted = scaled * np.sqrt(precisions[some])[:, None]
            gram, totals = gram + rooted.T @ rooted, totals + precisions[some] @ scaled
        means = totals / precisions[:used].sum()
        sizes, axes = np.linalg.eigh((gram - np.outer(totals, means)) * count / used)
        most = min(_MOST_FEATURES, max(_MOST_ENTRIES // count, 64))
        kept = min(int(np.sum(sizes > _LEAST_INFORMATION)), most)
        if kept == most and sizes[:-kept].sum() > _MOST_LOST * count:
            cause = f"{count:,} rows may have only {most:,} effects, so the others count as noise"
            warn(Problem(cause, "pass the column with the most levels as ", Option("group")))
        rotation = np.pad(axes[:, ::-1][:, :kept], ((0, 0), (0, -kept % 32 if kept else 32)))
        changes = {"variances": self.variances / unit**2, "trend": self.trend / unit}
        return self.replace(means=means / unit, rotation=rotation, **changes)

    def features(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """Shape [N, M]; and the process's variance [N] that they leave out."""
        scaled, unknown = self._scaled(inputs)
        features = (scaled := scaled - self.means) @ self.rotation
        left = np.sum(scaled**2, axis=1) - np.sum(features**2, axis=1)
        return features, np.maximum(left, 0) + unknown

    def doubt(self, inputs: Inputs) -> np.ndarray:
        """The variance [N] that comes of gaps."""
        return self.covariates.doubt(inputs, self.trend)

    def _scaled(self, inputs: Inputs) -> tuple[np.ndarray, Any]:
        terms: list[Term] = self.covariates.terms(inputs)
        terms += [self.kernel.term(self.covariates.points(inputs)[0])] if self.kernel else []
        pairs = list(zip(terms, self.variances, strict=True))
        columns = [np.zeros((len(inputs.groups), 1)), *(t.features * np.sqrt(v) for t, v in pairs)]
        return np.hstack(columns), sum(variance * term.unknown for term, variance in pairs)


def chunks(count: int) -> Iterator[np.ndarray]:
    yield from np.array_split(np.arange(count), 1 + count // _CHUNK)


def _slopes(numbers: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    gram = numbers.T @ numbers + 0.01 * len(numbers) * np.eye(numbers.shape[1])
    return np.linalg.solve(gram, numbers.T @ (fitted - fitted.mean()))
