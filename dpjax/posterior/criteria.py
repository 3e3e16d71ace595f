"""WAIC and LPML, for whatever units a fit can score."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np

from dpjax.core.pytree import Pytree, is_concrete, static
from dpjax.core.warning import warn
from dpjax.data.rows import Rows
from dpjax.posterior import prediction
from dpjax.posterior.draws import Draws

_MOST_VARIANCE, _LEAST_EFFECTIVE = 0.4, 0.05


class Criterion(Pytree):
    """The estimated log density of as much new data as was fitted; higher is better.

    Attributes:
        total, standard_error: the estimate, and its error from the spread of `pointwise`.
        pointwise: each row's or subject's share. The spread of its difference between two fits
            compares them. Masked rows are left out, or in a traced or stacked fit get 0.
        effective_parameters: how far `total` falls below the in-sample log density.
        predicts: "new rows", "new subjects" or "new rows of known subjects". Only criteria that
            predict the same thing can be compared.
    """

    total: Any
    standard_error: Any
    effective_parameters: Any
    pointwise: Any = dataclasses.field(repr=False)
    predicts: str = static(default="new rows")

    _is_saved: ClassVar = False


class Scored(NamedTuple):
    """The fitted `units`, which are rows or subjects, with the draws that give their densities.

    Attributes:
        log_volumes: what the change of units takes off each one's log density.
        ids: the subjects' names, if the units are subjects.
    """

    model: Any
    draws: Draws
    units: Rows
    log_volumes: Any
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
            ~(_widened(shares) >= _LEAST_EFFECTIVE),
            f"LPML is unreliable: under {_LEAST_EFFECTIVE:.0%} of the draws carry the mean",
        )
        return self._criterion(_widened(ordinates), in_sample)

    def log_probs(self) -> np.ndarray:
        """Of each real unit in each draw, shape [chains, draws, units]."""
        values = prediction.log_prob_draws(self.model, self.draws, self.units.y, self.units.x)
        values = np.asarray(values).T - self.log_volumes.astype(values.dtype)
        return values[:, np.asarray(self.units.mask)].reshape(*self.draws.overflow.shape, -1)

    def _pointwise(self) -> Any:
        if self.draws.overflow.size < 2:
            raise ValueError("model comparison needs at least two draws")
        scores = prediction.pointwise_scores(self.model, self.draws, self.units.y, self.units.x)
        return tuple(map(_widened, scores))

    def _warn_of(self, doubtful: Any, fault: str) -> None:
        if not is_concrete(doubtful, self.units):
            return
        if len(places := np.flatnonzero(doubtful & np.asarray(self.units.mask))):
            noun, name = ("subject", repr(self.ids[places[0]])) if self.ids else ("row", places[0])
            warn(
                f"{fault} at {len(places):,} of {int(self.units.count):,} {noun}s, such as {noun} "
                f"{name}; compare on held-out {noun}s"
            )

    def _criterion(self, scores: Any, in_sample: Any) -> Criterion:
        """From every unit's score and in-sample log density, in the model's units."""
        if not is_concrete(scores, self.log_volumes, self.units):
            return self._traced_criterion(scores, in_sample)
        present = np.asarray(self.units.mask)
        pointwise = (scores - self.log_volumes)[present]
        error = float(pointwise.std() * np.sqrt(len(pointwise)))
        shortfall = float((in_sample - scores)[present].sum())
        return Criterion(float(pointwise.sum()), error, shortfall, pointwise, self.predicts)

    def _traced_criterion(self, scores: Any, in_sample: Any) -> Criterion:
        present = self.units.mask
        pointwise = jnp.where(present, scores - self.log_volumes, 0)
        error = pointwise.std(where=present) * self.units.count.astype(float) ** 0.5
        shortfall = jnp.sum(in_sample - scores, where=present)
        return Criterion(pointwise.sum(), error, shortfall, pointwise, self.predicts)


def _widened(values: Any) -> Any:
    """In float64 on the host, if they are known."""
    return np.asarray(values, float) if is_concrete(values) else values
