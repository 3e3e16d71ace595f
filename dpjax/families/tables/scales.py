"""A column's values as points or intervals on a latent line, where clusters are normal.

The maps are monotone, so no mass falls outside a column's range. A count, a level, a censored value
or a value on the edge of the range is an interval (Canale and Dunson 2011).
"""

from collections.abc import Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.pytree import Pytree, static
from dpjax.data.schema import Variable
from dpjax.families.tables.intervals import normal_quantile

OPEN = np.array([[-np.inf], [np.inf]])
"""The ends of a gap."""

_EXACT_COUNTS = 32


class Scale(Pytree):
    """latent = (warp(y) - `centre`) / `spread`. This base has no warp, and so no edges."""

    centre: float = 0.0
    spread: float = 1.0

    @property
    def is_discrete(self) -> bool:
        return False

    def latent(self, y: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return (self._warp(y) - self.centre) / self.spread

    def outward(self, latent: np.ndarray) -> np.ndarray:
        return self._unwarp(self.centre + self.spread * np.asarray(latent, float))

    def log_slope(self, y: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self._log_slope(y) - np.log(self.spread)

    def through(self, y: np.ndarray) -> np.ndarray:
        """The latent point below which lie the values up to y."""
        low, high = self._edges
        point = self.latent(np.floor(y) + 0.5 if self.is_discrete else y)
        return np.where(y < low, -np.inf, np.where(y >= high, np.inf, point))

    def before(self, y: np.ndarray) -> np.ndarray:
        """Likewise for the values less than y."""
        low, high = self._edges
        point = self.latent(np.ceil(y) - 0.5 if self.is_discrete else y)
        return np.where(y <= low, -np.inf, np.where(y > high, np.inf, point))

    def cells(self, y: np.ndarray, bounds: np.ndarray | None = None) -> np.ndarray:
        """The latent ends [2, N] of values, or of their `bounds`; NaN for an impossible value."""
        low, high = np.where(np.isnan(y), OPEN, y) if bounds is None else bounds
        # A value that is censored on the right lies strictly above its bound.
        first = np.where(high == np.inf, self.through(low), self.before(low))
        ends = np.stack([first, self.through(high)])
        is_void = (ends[0] == ends[1]) & (np.isinf(first) | self.is_discrete)
        return np.where(is_void, np.nan, ends)

    def possible_cells(self, y: np.ndarray, bounds: np.ndarray | None = None) -> np.ndarray:
        """`cells`, with an impossible value as a gap."""
        cells = self.cells(y, bounds)
        return np.where(np.isnan(cells), OPEN, cells)

    def shifted(self, centre: float, spread: float) -> Self:
        """With that latent point at 0, and that latent length as 1."""
        centre, spread = self.centre + self.spread * centre, self.spread * spread
        return self.replace(centre=float(centre), spread=float(spread))

    def steps(self) -> tuple[float, np.ndarray, np.ndarray]:
        """A value is the first, plus the rises at the latent cuts below it, plus `_excess`."""
        return self.centre, np.zeros(0), np.zeros(0)

    @property
    def _unit(self) -> float:
        """That of `_excess`, which keeps float32 from seeing the data's own."""
        return self.spread

    def _excess(self, latent: Array) -> Array:
        return latent

    @property
    def _edges(self) -> tuple[float, float]:
        return -np.inf, np.inf

    def _warp(self, y: np.ndarray) -> np.ndarray:
        return y

    def _unwarp(self, warped: np.ndarray) -> np.ndarray:
        return warped

    def _log_slope(self, y: np.ndarray) -> np.ndarray:
        return np.zeros_like(y)


class HalfLine(Scale):
    """The inverse softplus of (y + `shift`) / `knee`: a logarithm below the knee, a line above.

    Unlike a logarithm's, its upper tail leaves a mixture's mean finite. With a shift, 0 has mass.
    """

    knee: float = 1.0
    shift: float = 0.0
    counts: bool = static(default=False)

    @property
    def is_discrete(self) -> bool:
        return self.counts

    def steps(self) -> tuple[float, np.ndarray, np.ndarray]:
        count = _EXACT_COUNTS * self.counts
        first = self.knee * max(self.centre, 0) - self.shift - count
        return first, self.latent(np.arange(count) + 0.5), np.ones(count)

    @property
    def _unit(self) -> float:
        return self.knee

    def _excess(self, latent: Array) -> Array:
        floor = (self.shift + _EXACT_COUNTS * self.counts) / self.knee
        # Measured from a large centre, so that float32 keeps a spread that is small beside it.
        base, offset = (
            jnp.maximum(self.centre, 0),
            jnp.minimum(self.centre, 0) + self.spread * latent,
        )
        softplus = jnp.maximum(offset, -base) + jnp.log1p(jnp.exp(-abs(base + offset)))
        return jnp.maximum(softplus, floor - base)

    @property
    def _edges(self) -> tuple[float, float]:
        return 0.0, np.inf

    def _warp(self, y: np.ndarray) -> np.ndarray:
        ratio = (y + self.shift) / self.knee
        return ratio + np.log(-np.expm1(-ratio))

    def _unwarp(self, warped: np.ndarray) -> np.ndarray:
        values = np.maximum(self.knee * np.logaddexp(0, warped) - self.shift, 0)
        return np.round(values) if self.counts else values

    def _log_slope(self, y: np.ndarray) -> np.ndarray:
        return -np.log(-self.knee * np.expm1(-(y + self.shift) / self.knee))


class UnitInterval(Scale):
    """The logit of a proportion, on an interval widened by `shift`, which gives 0 and 1 mass."""

    shift: float = 0.0

    def steps(self) -> tuple[float, np.ndarray, np.ndarray]:
        return 0.0, np.zeros(0), np.zeros(0)

    @property
    def _unit(self) -> float:
        return 1.0

    def _excess(self, latent: Array) -> Array:
        share = jax.nn.sigmoid(self.centre + self.spread * latent)
        return jnp.clip((1 + 2 * self.shift) * share - self.shift, 0, 1)

    @property
    def _edges(self) -> tuple[float, float]:
        return 0.0, 1.0

    def _warp(self, y: np.ndarray) -> np.ndarray:
        return np.log((y + self.shift) / (1 - y + self.shift))

    def _unwarp(self, warped: np.ndarray) -> np.ndarray:
        return np.clip((1 + 2 * self.shift) * np.exp(-np.logaddexp(0, -warped)) - self.shift, 0, 1)

    def _log_slope(self, y: np.ndarray) -> np.ndarray:
        return np.log((1 + 2 * self.shift) / (y + self.shift) / (1 - y + self.shift))


class Levels(Scale):
    """Codes of L ordered levels, between `cuts` [L - 1]. A mean counts them as `worth` [L]."""

    cuts: Any = None
    worth: Any = None

    @classmethod
    def of(cls, variable: Variable, cuts: np.ndarray) -> Self:
        is_number = all(isinstance(level, float) for level in variable.levels)
        worth = (
            np.array(variable.levels) if is_number else np.arange(len(variable.levels), dtype=float)
        )
        return cls(cuts=cuts, worth=worth)

    @property
    def is_discrete(self) -> bool:
        return True

    def steps(self) -> tuple[float, np.ndarray, np.ndarray]:
        return self.worth[0], (self.cuts - self.centre) / self.spread, np.diff(self.worth)

    @property
    def _unit(self) -> float:
        return 0.0

    @property
    def _edges(self) -> tuple[float, float]:
        return 0.0, len(self.cuts)

    def _warp(self, y: np.ndarray) -> np.ndarray:
        return np.interp(y, np.arange(len(self.cuts)) + 0.5, self.cuts) if len(self.cuts) else y

    def _unwarp(self, warped: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.cuts, warped).astype(float)


def candidates(variable: Variable, values: np.ndarray) -> Iterator[Scale]:
    """The scales worth comparing for a column with these values, which have no gaps."""
    positive = values[values > 0] if (values > 0).any() else np.ones(1)
    if variable.levels:
        counts = np.bincount(values.astype(int), minlength=len(variable.levels)) + 0.5
        yield Levels.of(variable, normal_quantile(np.cumsum(counts)[:-1] / counts.sum()))
    elif variable.type == "proportion":
        is_closed = values.min() == 0 or values.max() == 1
        yield from (
            UnitInterval(shift=shift) for shift in ((1e-3, 0.03, 1.0) if is_closed else (0.0,))
        )
    elif variable.type in ("positive", "count"):
        small, middle, large = np.quantile(positive, [0.1, 0.5, 0.9]).tolist()
        shifts = (small / 10, small, 4 * small) if values.min() == 0 else (0.0,)
        bent = [middle / 2, large, 2 * float(positive.max())] if np.ptp(values) > small / 10 else []
        for knee in dict.fromkeys([small / 8, *bent]):
            for shift in shifts:
                yield HalfLine(knee=knee, shift=shift, counts=variable.type == "count")
    else:
        yield Scale()
