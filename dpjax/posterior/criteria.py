"""WAIC and LPML, for whatever units a fit can score."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from dpjax.core.warning import warn
from dpjax.data.rows import Rows
from dpjax.posterior import prediction
from dpjax.posterior.draws import Draws

_MOST_VARIANCE, _LEAST_EFFECTIVE = 0.4, 0.05


@dataclasses.dataclass(frozen=True)
class Criterion:
    """The estimated log density of as much new data as was fitted; higher is better.

    Attributes:
        total, standard_error: the estimate, and its error from the spread of `pointwise`.
        pointwise: each row's or subject's share. The spread of its difference between two fits
            compares them.
        effective_parameters: how far `total` falls below the in-sample log density.
        predicts: "new rows", "new subjects" or "new rows of known subjects". Only criteria that
            predict the same thing can be compared.
    """

    total: float
    standard_error: float
    effective_parameters: float
    pointwise: np.ndarray = dataclasses.field(repr=False)
    predicts: str = "new rows"


class Scored(NamedTuple):
    """The fitted `units`, which are rows or subjects, with the draws that give their densities.

    Attributes:
        log_volumes: what the change of units takes off each one's log density.
        ids: the subjects' names, if the units are subjects.
    """

    model: Any
    draws: Draws
    units: Rows
    log_volumes: np.ndarray
    predicts: str = "new rows"
    ids: tuple[Any, ...] = ()

    def waic(self) -> Criterion:
        in_sample, penalties = self._pointwise()
        self._warn_of(
            ~(penalties <= _MOST_VARIANCE),
            f"WAIC is unreliable: the log density's posterior variance is above {_MOST_VARIANCE}",
        )
        return self._criterion(in_sample - penalties, in_sample)

    def lpml(self, draws: Draws, labels: Any) -> Criterion:
        """From some of the draws, with the units' `labels` in them or None."""
        in_sample, _ = self._pointwise()
        ordinates, shares = prediction.log_ordinates(
            self.model, draws, labels, self.units.y, self.units.x
        )
        self._warn_of(
            ~(np.asarray(shares) >= _LEAST_EFFECTIVE),
            f"LPML is unreliable: under {_LEAST_EFFECTIVE:.0%} of the draws carry the mean",
        )
        return self._criterion(np.asarray(ordinates, float), in_sample)

    def log_probs(self) -> np.ndarray:
        """Of each real unit in each draw, shape [chains, draws, units]."""
        values = prediction.log_prob_draws(self.model, self.draws, self.units.y, self.units.x)
        values = np.asarray(values).T - self.log_volumes.astype(values.dtype)
        return values[:, np.asarray(self.units.mask)].reshape(*self.draws.overflow.shape, -1)

    def _pointwise(self) -> np.ndarray:
        if self.draws.overflow.size < 2:
            raise ValueError("model comparison needs at least two draws")
        scores = prediction.pointwise_scores(self.model, self.draws, self.units.y, self.units.x)
        return np.asarray(scores, float)

    def _warn_of(self, doubtful: np.ndarray, fault: str) -> None:
        if len(places := np.flatnonzero(doubtful & np.asarray(self.units.mask))):
            noun, name = ("subject", repr(self.ids[places[0]])) if self.ids else ("row", places[0])
            warn(
                f"{fault} at {len(places):,} of {int(self.units.count):,} {noun}s, such as {noun} "
                f"{name}; compare on held-out {noun}s"
            )

    def _criterion(self, scores: np.ndarray, in_sample: np.ndarray) -> Criterion:
        """From every unit's score and in-sample log density, in the model's units."""
        present = np.asarray(self.units.mask)
        pointwise = (scores - self.log_volumes)[present]
        error = float(pointwise.std() * np.sqrt(len(pointwise)))
        shortfall = float((in_sample - scores)[present].sum())
        return Criterion(float(pointwise.sum()), error, shortfall, pointwise, self.predicts)
