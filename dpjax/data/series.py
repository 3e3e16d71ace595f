"""Where a user's series of samples, vectors or batches becomes one array."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from dpjax.core.pytree import is_concrete
from dpjax.data.samples import as_samples, each_batch, is_grouped, is_nested


def read_series(series: Any, batched: bool) -> Any:
    """The series as [positions, samples, coordinates], with NaN for gaps and for padding."""
    if isinstance(series, Mapping) and not batched:
        raise TypeError(
            "a dict may hold columns or batches; pass a data frame of columns, or batched=True"
        )
    if is_grouped(series) or isinstance(series, Mapping) or _is_ragged(series):
        values, batched = _padded([as_samples(each, None) for each in each_batch(series)]), True
    else:
        values = as_samples(series, None)
    shape = np.shape(values)
    if not 1 + batched <= len(shape) <= 3 or 0 in shape:
        expected = "[T, n] or [T, n, D]" if batched else "[T], [T, D] or [T, n, D]"
        raise ValueError(f"expected a series of shape {expected}, not empty; got {list(shape)}")
    if is_concrete(values):
        values = np.asarray(values, np.float64)
        _check_values(values)
    return values.reshape(shape[0], shape[1] if batched or len(shape) == 3 else 1, -1)


def _is_ragged(series: Any) -> bool:
    if not is_nested(series) or hasattr(series, "columns"):
        return False
    return len({len(each) if np.ndim(each) else None for each in series}) > 1


def _padded(rows: list[Any]) -> Any:
    shapes = {np.shape(row)[1:] for row in rows if np.size(row)}
    if len(shapes) != 1 or not all(map(np.ndim, rows)):
        raise ValueError("each batch must be a sequence of samples of one shape, and not all empty")
    (shape,), width = shapes, max(map(len, rows))
    arrays = np if is_concrete(rows) else jnp
    gaps = np.full((width, *shape), np.nan)
    return arrays.stack(
        [arrays.concatenate([row.reshape(-1, *shape), gaps[len(row) :]]) for row in rows]
    )


def _check_values(values: np.ndarray) -> None:
    if np.isinf(values).any():
        place = np.argwhere(np.isinf(values))[0].tolist()
        raise ValueError(f"the series is infinite at {place}; make that NaN to leave a gap")
    if np.isnan(values).all():
        raise ValueError("the series holds only NaN; check how it was read")


def standardized(values: np.ndarray) -> np.ndarray:
    """Each coordinate about its median, so that an offset or a scale costs float32 no digits."""
    columns = []
    for column in np.moveaxis(values, -1, 0):
        present = ~np.isnan(column)
        if present.any():
            column = column / 2 - np.median(column[present] / 2)
            if (sizes := np.abs(column[present & (column != 0)])).size:
                with np.errstate(over="ignore"):
                    column = np.clip(column / np.median(sizes), -1e30, 1e30)
        columns.append(column)
    return np.stack(columns, -1)
