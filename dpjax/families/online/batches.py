"""A user's batches as rows with a leading axis of intervals."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.components.product import Product
from dpjax.core.problems import Phrase, Row, worded
from dpjax.core.pytree import is_concrete
from dpjax.core.status import Status, flag
from dpjax.data.labels import by_label, columns_of
from dpjax.data.reading import MOST_ROWS, as_arrays, in_order, read_rows
from dpjax.data.rows import Rows
from dpjax.data.samples import each_batch
from dpjax.mixture import Mixture

_SPLIT = "split it into batches, as with reshape, pandas' groupby or Polars' partition_by"


def by_factor(model: Mixture, y: Any) -> Any:
    """A table as the dict of columns that a `Product` takes."""
    if not isinstance(model.components, Product) or not columns_of(y):
        return y
    names = tuple(model.components.factors)
    table = by_label(y, names, "y")
    columns = {name: np.asarray(table[name]) for name in names}
    for name, column in columns.items():
        if column.dtype.kind in "OSUT" and any(isinstance(cell, str) for cell in column):
            raise TypeError(f"the column {name!r} holds text; give its levels codes from 0")
    return {name: table[name] for name in names}


def read_stream(model: Mixture, batches: Any, lengths: Any, x: Any) -> tuple[Rows, Array]:
    """Rows [intervals, samples, ...] in the model's units, and the status of the later checks."""
    if columns_of(batches) and model.components.row_shape != ():
        raise ValueError(f"this is one table; {_SPLIT}")
    if _comes_one_by_one(model, batches):
        (y, x), lengths = _padded(model, batches, lengths, x)
    else:
        y, x = as_arrays(batches, "batches"), as_arrays(x, "x")
    shapes = {np.shape(leaf)[:2] for leaf in jax.tree.leaves((y, x))}
    row_shape = model.components.row_shape
    is_flat = row_shape is not None and np.ndim(y) < 2 + len(row_shape)
    if is_flat or len(shapes) != 1 or len(shape := shapes.pop()) != 2:
        raise ValueError(
            "batches and any x must begin with the same two axes, [intervals, samples], before "
            f"those of a row; got {jax.tree.map(np.shape, (y, x))}. If that is one table, " + _SPLIT
        )
    if not 1 <= shape[0] * shape[1] <= MOST_ROWS:
        raise ValueError(
            f"one call takes from 1 to {MOST_ROWS:,} samples, padding included; got {shape[0]:,} "
            f"x {shape[1]:,}. For more, call again with state=path.state"
        )
    mask, status = _mask_of(lengths, shape)
    y, x = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), (y, x))
    try:
        rows, faults = read_rows(model, y, x, mask, may_be_empty=True, takes_mask=False)
    except ValueError as error:
        raise ValueError(_in_batches(error.args[0], shape[1])) from None
    xp: Any = np if is_concrete(rows) else jnp
    rows = jax.tree.map(lambda leaf: xp.asarray(leaf).reshape(*shape, *leaf.shape[1:]), rows)
    return rows, status | faults


def _comes_one_by_one(model: Mixture, batches: Any) -> bool:
    if isinstance(batches, Mapping):
        part = model.components
        return not isinstance(part, Product) or batches.keys() != part.factors.keys()
    return not hasattr(batches, "shape") or getattr(batches, "dtype", None) == np.dtype(object)


def _padded(model: Mixture, batches: Any, lengths: Any, x: Any) -> tuple[Any, Any]:
    """(y, x) with two leading axes, and each batch's length."""
    of_y = list(each_batch(batches))
    of_x = [None] * len(of_y) if x is None else list(each_batch(x))
    if not of_y or len(of_x) != len(of_y):
        raise ValueError(f"there are {len(of_y)} batches" + f", and {len(of_x)} of x" * bool(of_y))
    pairs = [
        as_arrays(in_order(model, by_factor(model, y), own)[:2], "batches")
        for y, own in zip(of_y, of_x, strict=True)
    ]
    counts = [{np.shape(leaf)[:1] for leaf in jax.tree.leaves(pair)} for pair in pairs]
    for index, own in enumerate(counts):
        if len(own) != 1 or own == {()}:
            raise ValueError(f"batch {index} must hold rows, as many of y as of x; {_SPLIT}")
    sizes = np.array([own.pop()[0] for own in counts])
    if lengths is not None and np.ptp(sizes):
        raise ValueError("these batches differ in length, so they need no lengths; drop that")
    longest, xp = pairs[sizes.argmax()], np if is_concrete(pairs) else jnp

    def stacked(example: Any, *leaves: Any) -> Any:
        for index, leaf in enumerate(leaves):
            if leaf.shape[1:] != example.shape[1:]:
                raise ValueError(
                    f"batch {index} has rows of shape {leaf.shape[1:]}, and batch "
                    f"{sizes.argmax()} of {example.shape[1:]}"
                )
        return xp.stack([xp.concatenate([leaf, example[len(leaf) :]]) for leaf in leaves])

    whole = [pair if size else longest for pair, size in zip(pairs, sizes, strict=True)]
    return jax.tree.map(stacked, longest, *whole), sizes if lengths is None else lengths


def _mask_of(lengths: Any, shape: tuple[int, ...]) -> tuple[Any, Any]:
    if lengths is None:
        return None, np.int32(0)
    xp: Any = np if is_concrete(lengths) else jnp
    lengths = xp.asarray(lengths)
    if lengths.shape != shape[:1] or lengths.dtype.kind not in "iu":
        raise ValueError(f"lengths must be {shape[0]} integers; got {lengths!r}")
    is_beyond = ((lengths < 0) | (lengths > shape[1])).any()
    if is_concrete(is_beyond) and is_beyond:
        raise ValueError(f"lengths must lie between 0 and the {shape[1]} stored samples")
    mask = xp.arange(shape[1]) < lengths[:, None]
    return mask.ravel(), flag(is_beyond, Status.INVALID_SETTING)


def _in_batches(message: Any, width: int) -> str:
    def word(part: Any) -> str:
        if not isinstance(part, Row):
            return str(part)
        return f"batch {part.index // width}, row {part.index % width}"

    return worded(message, word) if isinstance(message, Phrase) else str(message)


def example_of(rows: Rows) -> Rows:
    """One row of zeros, which stands for the shapes."""
    shapes = rows.y, rows.x
    y, x = jax.tree.map(
        lambda leaf: np.zeros((1, *leaf.shape[rows.mask.ndim :]), leaf.dtype), shapes
    )
    return Rows(y, x, np.ones(1, bool), np.zeros(1, np.int32))  # type: ignore[arg-type]


def zero_rows(part: Any, count: int) -> Any:
    """So many rows of y for these components."""
    if isinstance(part, Product):
        return part._each(lambda own: zero_rows(own, count))
    if part.row_shape is None:
        raise ValueError(f"give {type(part).__name__} a row_shape, so that a state can be sized")
    return np.zeros((count, *part.row_shape))
