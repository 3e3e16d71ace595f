"""Robust measures of where data lie, and how widely."""

from typing import Any

import numpy as np

from dpjax.core.problems import Phrase, Problem, Row
from dpjax.core.pytree import as_real, is_concrete
from dpjax.data.units import Days, Units, is_dates, named_after


def robust_scaling(y: Any, mask: Any, name: str = "y") -> Units:
    """Units that standardize y [N] or [N, D]."""
    require_known(y, mask)
    values = np.asarray(as_real(y, name), np.float64)
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(
            f"{name} must have shape [rows] or [rows, D], not empty; got {list(values.shape)}"
        )
    table = values.reshape(len(values), -1)
    present = np.ones(len(values), bool) if mask is None else np.asarray(mask)
    if present.dtype != bool or present.shape not in (values.shape, values.shape[:1]):
        raise ValueError(f"mask must be Boolean, with an entry for each row or value of {name}")
    present = np.broadcast_to(present.reshape(len(values), -1), table.shape)
    if (bad := present & ~np.isfinite(table)).any():
        cause = Phrase(Row(np.argwhere(bad)[0, 0]), f" of {name} is NaN or infinite")
        raise ValueError(Problem(cause, "drop it, or pass mask="))
    if not present.any(0).all():
        raise ValueError(f"the mask leaves no values in column {np.argmin(present.any(0))}")
    summaries = [_column(column[kept]) for column, kept in zip(table.T, present.T, strict=True)]
    origin, scale = np.transpose(summaries).reshape(2, *values.shape[1:])
    return named_after(y, Units(origin, scale))


def present_rows(values: Any, mask: Any) -> np.ndarray:
    """The rows of `values` that a checked mask leaves, with NaN for their masked entries."""
    values = np.asarray(values, np.float64)
    if mask is None:
        return values
    present = np.asarray(mask).reshape(len(values), -1)
    table = np.where(present, values.reshape(len(values), -1), np.nan)
    return table.reshape(values.shape)[present.any(1)]


def require_known(*data: Any) -> None:
    if not is_concrete(data):
        raise TypeError("a preset reads the data's values, so build it outside jit and vmap")


def present_values(y: Any, x: Any, mask: Any, noun: str) -> np.ndarray:
    """From one number a row, such as its group or time, those of the rows that are present."""
    if x is None:
        raise ValueError(f"this model needs each row's {noun}; pass x")
    require_known(y, x, mask)
    values = np.asarray(as_real(x, "x"), np.float64)
    if not values.ndim or not values.size or values.shape[1:] not in ((), (1,)):
        raise ValueError(f"x must hold one {noun} a row, shape [rows]; got {list(values.shape)}")
    if not isinstance(y, dict | tuple) and np.shape(y)[:1] != values.shape[:1]:
        raise ValueError(
            f"y and x need as many rows; their shapes are {np.shape(y)} and {values.shape}"
        )
    present = np.ones(len(values), bool) if mask is None else np.asarray(mask)
    if present.dtype != bool or present.shape[:1] != values.shape[:1] or not present.any():
        raise ValueError("mask must be Boolean, with an entry for each row, and not all False")
    kept, values = present.reshape(len(values), -1).any(1), values.ravel()
    if (bad := kept & ~np.isfinite(values)).any():
        cause = Phrase(Row(np.argmax(bad)), f" of x is NaN or infinite, so its {noun} is missing")
        raise ValueError(Problem(cause, "drop it, or pass mask="))
    return values[kept]


def distinct_times(y: Any, x: Any, mask: Any) -> tuple[np.ndarray, type[Units]]:
    """The times of the rows that are present, ascending, and the kind of units that reads them."""
    kind = Days if is_dates(x) else Units
    return np.unique(present_values(y, kind()._numbers(x), mask, "time")), kind


def _column(values: np.ndarray) -> tuple[float, float]:
    centre = float(np.median(values))
    if np.ptp(values) == 0:
        return centre, abs(centre) or 1.0
    # Without the values at the median, a large block of equal ones cannot give a scale of 0.
    deviations = np.abs(values[values != centre] - centre)
    scale = float(np.quantile(deviations, 0.5, method="lower")) / 0.6745
    return centre, scale
