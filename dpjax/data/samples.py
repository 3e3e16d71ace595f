"""Where a user's samples become arrays for a process, a learner or a tracker."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.numerics import per_row, real
from dpjax.core.pytree import as_real, is_concrete
from dpjax.core.status import Status, flag
from dpjax.core.warning import warn

_MOST_ROUNDING = 1e-2
"""The share of the samples' range by which one may be rounded."""

_SPLIT = "split a series into batches, as with reshape or groupby"


def is_data(value: Any) -> bool:
    """Whether `value` holds samples. Those of pandas have a `sample` method, as sources do."""
    # A named tuple may be a user's distribution.
    plain = type(value) in (list, tuple) or isinstance(value, Iterator)
    return plain or hasattr(value, "__array__") or is_grouped(value)


def names_in(output: Any) -> tuple[str, ...]:
    """A dict's keys in the order in which JAX keeps them; nothing for any other output."""
    if not isinstance(output, Mapping):
        return ()
    if not output or not all(isinstance(name, str) for name in output):
        raise TypeError(f"named outputs need text for names; got {list(output)}")
    return tuple(sorted(output))


def as_vectors(output: Any) -> Any:
    """A dict of like arrays as one with the names on its last axis; anything else as it is."""
    if not (names := names_in(output)):
        return output
    columns = [as_real(output[name], f"output {name!r}") for name in names]
    if len({np.shape(column) for column in columns}) > 1:
        shapes = {name: np.shape(column) for name, column in zip(names, columns, strict=True)}
        raise ValueError(f"each named output must be one number a sample; the shapes are {shapes}")
    return (np if is_concrete(columns) else jnp).stack(columns, axis=-1)


def as_samples(samples: Any, shape: tuple[int, ...] | None, names: tuple[str, ...] = ()) -> Any:
    """Floats, with NaN for missing entries. A table's one column gives samples of `shape` ().

    Where the outputs have `names`, a table or a dict goes by them.
    """
    if names and (is_table(samples) or isinstance(samples, Mapping)):
        if sorted(samples, key=str) != sorted(names):
            raise ValueError(f"the samples' names are {list(samples)}; expected {list(names)}")
        return as_vectors({name: samples[name] for name in names})
    if is_grouped(samples):
        raise TypeError("these samples are grouped; pass one group, or all to Tracker.track_from")
    if isinstance(samples, Iterator):
        raise TypeError("an iterator may never end; pass list(samples), or use an _online method")
    if is_table(samples):
        columns = [_column(column, f"column {name!r}") for name, column in samples.items()]
        return columns[0] if shape == () and len(columns) == 1 else np.transpose(columns)
    return as_real(samples, "samples")


def each_sample(samples: Any, shape: tuple[int, ...]) -> Iterable[Any]:
    """`samples` one by one, where a table would give the names of its columns."""
    if is_table(samples) or is_grouped(samples):
        return as_samples(samples, shape)
    if not np.iterable(samples):
        raise TypeError(f"expected an iterable of samples; got {samples!r}. To track, {_SPLIT}")
    return samples


def each_batch(batches: Any) -> Iterable[Any]:
    """The groups of a `groupby`, the values of a mapping, the rows of a table, or the items."""
    if is_grouped(batches):
        return (group for _, group in batches)
    if isinstance(batches, Mapping):
        return batches.values()
    return as_samples(batches, None) if is_table(batches) else batches


def read_batches(batches: Any, lengths: Any, shape: tuple[int, ...]) -> tuple[Any, Any]:
    """As `read_samples` for [intervals, samples, ...], padding batches that come one by one."""
    if is_grouped(batches) or isinstance(batches, Mapping) or is_nested(batches):
        rows = [as_samples(batch, shape) for batch in each_batch(batches)]
        batches = rows
        if is_concrete(rows) and rows and all(map(np.ndim, rows)):
            batches, lengths = _padded(rows, lengths, shape)
    return read_samples(batches, lengths, shape, ("intervals", "samples"))


def read_samples(
    samples: Any, lengths: Any, shape: tuple[int, ...], axes: tuple[str, ...] = ("samples",)
) -> tuple[Any, Any]:
    """Check shapes, and values where they are known.

    Args:
        samples: shape [*axes, *shape].
        lengths: how many along the last of `axes` are real; None for all.
        shape: the shape of one sample.
        axes: the names of the leading axes, for messages.
    """
    samples = as_samples(samples, shape if len(axes) == 1 else None)
    actual = np.shape(samples)
    if len(actual) != len(axes) + len(shape) or actual[len(axes) :] != shape:
        expected = ", ".join([*axes, *map(str, shape)])
        raise ValueError(
            f"expected samples of shape [{expected}] to match the base measure; got {list(actual)}"
            + (f"; {_SPLIT}" if len(actual) < len(axes) == 2 else "")
        )
    *leading, width = actual[: len(axes)]
    if lengths is None:
        lengths = np.full(leading, width, np.int32)
    lengths = np.asarray(lengths) if is_concrete(lengths) else jnp.asarray(lengths)
    if lengths.shape != tuple(leading) or (lengths.size and lengths.dtype.kind not in "iu"):
        raise ValueError(f"lengths must be integers of shape {leading}; got {lengths!r}")
    if is_concrete(lengths) and np.any((lengths < 0) | (lengths > width)):
        raise ValueError(f"lengths must lie between 0 and the {width} stored samples")
    if is_concrete(samples, lengths):
        _check_values(np.asarray(samples), np.arange(width) < lengths[..., None])
    return samples, lengths.astype(np.int32)


def is_grouped(value: Any) -> bool:
    return hasattr(type(value), "ngroups")


def is_table(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "items")


def is_nested(value: Any) -> bool:
    """Whether this is a sequence of separate objects, which may differ in length."""
    holds_objects = getattr(getattr(value, "dtype", None), "kind", None) == "O"
    return holds_objects or isinstance(value, list | tuple)


def _column(column: Any, name: str) -> np.ndarray:
    if column.dtype.kind == "M":
        raise TypeError(f"{name} holds dates, not samples; drop it, or make it the index")
    # A whole table would become objects, among which NumPy cannot convert pandas' NA.
    numeric = column.dtype.kind in "biuf"
    return as_real(column.to_numpy(float, na_value=np.nan) if numeric else column, name)


def _padded(rows: list[Any], lengths: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, Any]:
    sizes = np.array([len(row) for row in rows])
    if lengths is not None and np.ptp(sizes):
        raise ValueError("these batches differ in length, so they need no lengths; drop that")
    table = np.zeros((len(rows), sizes.max(), *shape))
    for index, row in enumerate(rows):
        if len(row) and row.shape[1:] != shape:
            raise ValueError(
                f"batch {index} has samples of shape {row.shape[1:]}, the base measure {shape}; "
                "of a table, select the columns to track"
            )
        table[index, : len(row)] = np.reshape(row, (len(row), *shape))
    return table, sizes if lengths is None else lengths


def _check_values(samples: np.ndarray, in_use: np.ndarray) -> None:
    values = samples[in_use]
    working = np.dtype(jnp.result_type(float))
    bad = ~(np.abs(values) <= np.finfo(working).max)
    if bad.any():
        row = np.argwhere(bad)[0, 0]
        raise ValueError(
            f"sample {np.argwhere(in_use)[row].tolist()} is {values[row]}, which is not a finite "
            f"{working}; drop it, as with dropna(), or pass a length if it is padding"
        )
    if len(values) > 1 and values.dtype.itemsize > working.itemsize:
        spread = np.ptp(values, axis=0)
        if in_use.ndim == 2:
            # Drift between batches must not hide the loss of the spread within them.
            used = in_use.reshape(in_use.shape + (1,) * (samples.ndim - 2))
            highs = samples.max(axis=1, where=used, initial=-np.inf)
            within = (highs - samples.min(axis=1, where=used, initial=np.inf)).max(axis=0)
            spread = np.where(within > 0, within, spread)
        warn_if_coarse(rounding_of(values).max(axis=0), spread)


def rounding_of(values: np.ndarray) -> np.ndarray:
    """How far the working precision moves each value. XLA takes subnormal numbers for zero."""
    working = np.finfo(jnp.result_type(float))
    return np.abs(
        np.where(np.abs(values) < working.tiny, values, values - values.astype(working.dtype))
    )


def warn_if_coarse(rounding: np.ndarray, spread: np.ndarray) -> None:
    """Warn if the largest `rounding` of any coordinate matters beside its range, `spread`."""
    if np.any((spread > 0) & (rounding > _MOST_ROUNDING * spread)):
        warn(
            f"{jnp.result_type(float)} is too coarse for these samples' spread; subtract their "
            'offset, rescale them, or call jax.config.update("jax_enable_x64", True)',
        )


def usable_prefix(samples: Array, length: Array) -> tuple[Array, Array, Array]:
    """Cut `samples` [N, ...] at `length` or at the first one that is not finite.

    Returns:
        The samples with zeros for values that are not finite, the number before the cut, and the
        status to raise if a caller needs more than those.
    """
    samples = real(samples)
    size = len(samples)
    finite = jnp.isfinite(samples).all(axis=tuple(range(1, samples.ndim)))
    first_bad = jnp.where(finite, size, jnp.arange(size, dtype=jnp.int32)).min(initial=size)
    status = flag(first_bad < jnp.minimum(length, size), Status.NONFINITE_SAMPLE)
    status |= flag((length < 0) | (length > size), Status.INVALID_SETTING)
    cleaned = jnp.where(per_row(finite, samples), samples, 0)
    return cleaned, jnp.clip(length, 0, first_bad).astype(jnp.int32), status
