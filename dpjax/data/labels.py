"""Labelled data: a table's columns are found by label, and rows' labels must not disagree."""

import collections
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dpjax.core.pytree import is_concrete
from dpjax.core.warning import warn

Columns = tuple[Any, ...]
"""The labels of a table's columns, in order; empty if it has none."""

Labels = tuple[tuple[str, Columns], ...]
"""Each table in y or x: its place in any dicts or tuples, "" for the whole, and its columns."""


def is_array(node: Any) -> bool:
    """Whether part of y or x is one array; dicts, and tuples of arrays, are pytrees."""
    if isinstance(node, tuple):
        return all(map(np.isscalar, node))
    return not isinstance(node, dict) and node is not None


def columns_of(table: Any) -> Columns:
    """Of a pandas, Polars or Arrow table."""
    return tuple(map(_plain, _own_columns(table)))


def labels_of(values: Any) -> Labels:
    """Of y or x as it is fitted. A named series counts as a table of one column."""
    if is_series(values):
        return () if values.name is None else (("", (_plain(values.name),)),)
    parts = jax.tree.leaves_with_path(values, is_leaf=is_array)
    found = ((jax.tree_util.keystr(path), columns_of(part)) for path, part in parts)
    return tuple((place, columns) for place, columns in found if columns)


def arranged(values: Any, labels: Labels, name: str) -> Any:
    """y or x, with each table in it as `by_label` gives it."""
    wanted = dict(labels)
    if not wanted or "" in wanted:
        return by_label(values, wanted.get("", ()), name)

    def one(path: Any, part: Any) -> Any:
        place = jax.tree_util.keystr(path)
        return by_label(part, wanted.get(place, ()), name + place)

    return jax.tree.map_with_path(one, values, is_leaf=is_array)


def by_label(values: Any, wanted: Columns, name: str) -> Any:
    """The `wanted` columns of a table, a dict or a labelled row. Anything else goes by position."""
    if not wanted or values is None:
        return values
    if isinstance(values, tuple) and hasattr(values, "_asdict"):
        values = values._asdict()
    if isinstance(values, list) and values and is_labelled_row(values[0], wanted):
        return [by_label(row, wanted, name) for row in values]
    if isinstance(values, Mapping):
        columns = list(values.values())
        return _stacked([columns[i] for i in _places(list(values), wanted, name)], name)
    if is_labelled_row(values, wanted):
        return values.take(_places(list(values.index), wanted, name))
    own = _own_columns(values)
    if not own or columns_of(values) == wanted:
        return values
    if len(own) == len(wanted) == 1:
        # There is no order to get wrong, and 0 is what pandas calls a column with no name.
        if 0 not in (own[0], wanted[0]):
            warn(f"the column {own[0]!r} of {name} is taken for {wanted[0]!r}, which was fitted")
        return values
    places = _places(own, wanted, name)
    if hasattr(values, "iloc"):
        return values.iloc[:, places]
    return values.select([own[place] for place in places])


def is_labelled_row(values: Any, wanted: Columns) -> bool:
    """Whether this is one row that names its entries. A series may instead be one column."""
    if isinstance(values, Mapping) or hasattr(values, "_asdict"):
        return True
    if not wanted or not is_series(values):
        return False
    if len(wanted) == 1:
        is_text = isinstance(wanted[0], str) and values.name != wanted[0]
        return is_text and wanted[0] in values.index.to_numpy(object).tolist()
    is_numbered = list(values.index) == list(range(len(values)))
    return not is_numbered or all(isinstance(label, int) for label in wanted)


def mask_by_label(mask: Any, wanted: Columns) -> Any:
    """A mask for rows of y. One of a single column marks whole rows, whatever it is called."""
    has_entries = isinstance(mask, Mapping) or len(_own_columns(mask)) > 1
    return by_label(mask, wanted, "mask") if has_entries else mask


def rows_by_label(table: Any, wanted: Columns, name: str) -> Any:
    """A table's rows in the order of `wanted`, if its index holds those labels."""
    own = index_of(table)
    if not wanted or not own or own == wanted:
        return table
    if set(wanted) <= set(own) and len(set(own)) == len(own):
        return table.iloc[[own.index(label) for label in wanted]]
    if any(isinstance(label, str) and label in own for label in wanted):
        absent = next((label for label in wanted if own.count(label) != 1), wanted[0])
        raise ValueError(
            f"{name} needs one row labelled {absent!r}; relabel it, or pass an array to go by "
            "position"
        )
    return table


def index_of(table: Any) -> Columns:
    """The labels of a pandas table's rows."""
    return tuple(map(_plain, table.index)) if hasattr(table, "iloc") else ()


def require_rows_in_step(**named: Any) -> None:
    """Refuse pandas columns that have the same rows in different orders.

    Either reading may be meant, since a table that was shuffled and then rebuilt looks the same.
    """
    indices = [
        (name, part.index)
        for name, values in named.items()
        for part in jax.tree.leaves(values, is_leaf=is_array)
        if hasattr(part, "iloc")
    ]
    for place, (name, index) in enumerate(indices):
        for earlier, other in indices[:place]:
            is_moved = len(index) == len(other) and not index.equals(other)
            if is_moved and index.isin(other).all() and other.isin(index).all():
                raise ValueError(
                    f"{earlier} and {name} have the same index in different orders; reorder one "
                    "with .loc[other.index], or pass arrays to pair the rows by position"
                )


def _own_columns(table: Any) -> list[Any]:
    if is_series(table):
        return []
    # The `columns` of an Arrow table are its data.
    is_arrow = hasattr(type(table), "column_names")
    return list(table.column_names if is_arrow else getattr(table, "columns", ()))


def is_series(values: Any) -> bool:
    return hasattr(values, "iloc") and values.ndim == 1


def _plain(label: Any) -> Any:
    """A label that a file can hold."""
    if isinstance(label, tuple):
        return tuple(map(_plain, label))
    label = label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label
    return label if type(label) in (str, int, float, bool) and label == label else str(label)


def _places(own: list[Any], wanted: Columns, name: str) -> list[int]:
    labels = tuple(map(_plain, own))
    if labels == wanted:
        return list(range(len(wanted)))
    here, there = collections.Counter(labels), collections.Counter(wanted)
    for label in wanted:
        if not here[label]:
            shown = ", ".join(map(repr, labels[:8])) + ", ..." * (len(labels) > 8)
            raise ValueError(
                f"{name} has no column {label!r}, which the model was built with; it has {shown}. "
                "Rename one, or pass an array to go by position"
            )
        if here[label] > 1 or there[label] > 1:
            raise ValueError(
                f"the label {label!r} names several columns, so {name} cannot go by label; give "
                "the columns in their fitted order, as an array"
            )
    places = {label: place for place, label in enumerate(labels)}
    return [places[label] for label in wanted]


def _stacked(columns: list[Any], name: str) -> Any:
    """Columns as a table, or numbers as a row. A number among columns serves for every row."""
    require_rows_in_step(**{f"column {i} of {name}": each for i, each in enumerate(columns)})
    xp: Any = np if is_concrete(columns) else jnp
    arrays = [xp.asarray(column) for column in columns]
    shapes = {array.shape for array in arrays} - {()}
    if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
        raise ValueError(f"the columns of {name} must be vectors of one length; got {shapes}")
    if any(array.dtype.kind in "OUT" for array in arrays):
        arrays = [np.asarray(column, object) for column in columns]
    return xp.stack(xp.broadcast_arrays(*arrays), axis=-1)
