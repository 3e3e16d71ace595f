"""Robust measures of where data lie, how widely, and how finely they were recorded."""

from typing import Any

import numpy as np

from dpjax.core.pytree import as_real, is_concrete
from dpjax.models.units import Units

LEAST_RATE = 0.02
"""With shape 1, a typical cluster then has a sixth of the data's spread."""


def robust_scaling(y: Any, mask: Any, name: str = "y") -> tuple[Units, np.ndarray]:
    """Units that standardize y [N] or [N, D], and each coordinate's least prior rate."""
    if not is_concrete(y, mask):
        raise TypeError("a preset reads the data's values, so build it outside jit and vmap")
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
        raise ValueError(
            f"row {np.argwhere(bad)[0, 0]} of {name} is NaN or infinite; drop it, or pass mask="
        )
    if not present.any(0).all():
        raise ValueError(f"the mask leaves no values in column {np.argmin(present.any(0))}")
    summaries = [_column(column[kept]) for column, kept in zip(table.T, present.T, strict=True)]
    origin, scale, least_rate = np.transpose(summaries).reshape(3, *values.shape[1:])
    return Units(origin, scale), least_rate


def _column(values: np.ndarray) -> tuple[float, float, float]:
    centre = float(np.median(values))
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) == 1:
        return centre, abs(centre) or 1.0, 0.0
    # Without the values at the median, a large block of equal ones cannot give a scale of 0.
    deviations = np.abs(values[values != centre] - centre)
    scale = float(np.quantile(deviations, 0.5, method="lower")) / 0.6745
    # A component on m tied values has a variance of about 2 rate / m. Keeping that above a sixth
    # of the squared resolution means that it gains nothing by collapsing onto them.
    resolution = np.quantile(np.diff(distinct), 0.5, method="lower") / scale
    ties = np.quantile(counts, 0.9, method="lower") if len(distinct) > 10 else counts.max()
    return centre, scale, float(resolution**2 * (ties - 1) / 12)
