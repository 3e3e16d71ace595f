"""Robust measures of where data lie, and how widely."""

from typing import Any

import numpy as np

from dpjax.core.problems import Phrase, Problem, Row
from dpjax.core.pytree import as_real, is_concrete
from dpjax.data.units import Days, Units, is_dates, named_after
from dpjax.presets.selections import (
    as_floats,
    by_column,
    either,
    lower_quantile,
    median,
    namespace,
    select,
    size_of,
)


def robust_scaling(y: Any, mask: Any, name: str = "y") -> Units:
    """Units that standardize y [N] or [N, D]."""
    xp, values = namespace(y, mask), as_floats(as_real(y, name))
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(
            f"{name} must have shape [rows] or [rows, D], not empty; got {list(values.shape)}"
        )
    table = values.reshape(len(values), -1)
    present = read_mask(mask, len(values))
    if present.dtype != bool or present.shape not in (values.shape, values.shape[:1]):
        raise ValueError(f"mask must be Boolean, with an entry for each row or value of {name}")
    present = namespace(mask).broadcast_to(present.reshape(len(values), -1), table.shape)
    # `infer` flags traced values that are not finite.
    if is_concrete(y, mask) and (bad := present & ~np.isfinite(table)).any():
        cause = Phrase(Row(np.argwhere(bad)[0, 0]), f" of {name} is NaN or infinite")
        raise ValueError(Problem(cause, "drop it, or pass mask="))
    if is_concrete(mask) and not present.any(0).all():
        raise ValueError(f"the mask leaves no values in column {np.argmin(present.any(0))}")
    origin, scale = xp.reshape(by_column(_column, table, present).T, (2, *values.shape[1:]))
    return named_after(y, Units(origin, scale))


def read_mask(mask: Any, num_rows: int) -> Any:
    return np.ones(num_rows, bool) if mask is None else namespace(mask).asarray(mask)


def present_rows(values: Any, mask: Any) -> Any:
    """The rows of `values` that a checked mask leaves, with NaN for their masked entries."""
    values = as_floats(values)
    if mask is None:
        return values
    present = read_mask(mask, len(values)).reshape(len(values), -1)
    table = namespace(values, mask).where(present, values.reshape(len(values), -1), np.nan)
    return select(table.reshape(values.shape), present.any(1))


def has_gaps(mask: Any) -> bool:
    """Whether a checked mask leaves only part of some row; if it is traced, whether it could."""
    if mask is None or (present := namespace(mask).asarray(mask)).shape[1:] in ((), (1,)):
        return False
    return not is_concrete(present) or bool((present.any(1) & ~present.all(1)).any())


def require_known(what: str, **data: Any) -> None:
    """Refuse traced arguments whose values would set the size of the model."""
    for name, values in data.items():
        if not is_concrete(values):
            raise TypeError(
                f"{name} is traced, but its values decide {what}, and so the model's shapes; make "
                f"{name} with NumPy, or outside jit, vmap and replicate. y may be traced"
            )


def present_values(y: Any, x: Any, mask: Any, noun: str, width: int = 1) -> np.ndarray:
    """From one number a row, such as its group or time, those of the rows that are present.

    With a `width` above 1 a row has so many numbers, as a place has, and the result is a table.

    Under a traced mask any row may be, so they are all the finite ones.
    """
    if x is None:
        raise ValueError(f"this model needs each row's {noun}; pass x")
    require_known(f"the set of {noun}s", x=x)
    values = np.asarray(as_real(x, "x"), np.float64)
    if not values.ndim or not values.size or (values.shape[1:] or (1,)) != (width,):
        shape = "[rows]" if width == 1 else f"[rows, {width}]"
        raise ValueError(f"x must hold one {noun} a row, shape {shape}; got {list(values.shape)}")
    if not isinstance(y, dict | tuple) and np.shape(y)[:1] != values.shape[:1]:
        raise ValueError(
            f"y and x need as many rows; their shapes are {np.shape(y)} and {values.shape}"
        )
    is_finite = np.isfinite(values).reshape(len(values), -1).all(1)
    present = read_mask(mask, len(values)) if is_concrete(mask) else is_finite
    if present.dtype != bool or present.shape[:1] != values.shape[:1] or not present.any():
        raise ValueError("mask must be Boolean, with an entry for each row, and not all False")
    kept = present.reshape(len(values), -1).any(1)
    if (bad := kept & ~is_finite).any():
        cause = Phrase(Row(np.argmax(bad)), f" of x is NaN or infinite, so its {noun} is missing")
        raise ValueError(Problem(cause, "drop it, or pass mask="))
    return values[kept].ravel() if width == 1 else values[kept]


def distinct_times(y: Any, x: Any, mask: Any) -> tuple[np.ndarray, type[Units]]:
    """The times of the rows that are present, ascending, and the kind of units that reads them."""
    kind = Days if is_dates(x) else Units
    return np.unique(present_values(y, kind()._numbers(x), mask, "time")), kind


def _column(values: Any, present: Any) -> tuple[Any, Any]:
    xp, values = namespace(values, present), select(values, present)
    centre = median(values)
    # Without the values at the median, a large block of equal ones cannot give a scale of 0.
    deviations = select(xp.abs(values - centre), values != centre)
    return centre, either(
        size_of(deviations) > 0,
        lambda: lower_quantile(deviations, 0.5) / 0.6745,
        lambda: xp.where(centre == 0, 1.0, xp.abs(centre)),
    )
