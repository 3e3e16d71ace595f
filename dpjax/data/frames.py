"""A file's columns as presets and `infer` take them."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from dpjax.core.problems import Place
from dpjax.core.warning import warn
from dpjax.data.columns import TYPES, Calendar, Column, read_column
from dpjax.data.files.dates import Period
from dpjax.data.files.errors import refusal
from dpjax.data.files.layout import folded
from dpjax.data.files.table import open_table


class Frame:
    """Named columns with no empty cells.

    `frame[name]` is a NumPy array [rows] of floats, dates or groups' names, and `frame[[a, b]]` is
    a frame. As an array a frame has shape [rows, columns], in which dates are days since 1970, or
    [rows] if it has one column. `dict(frame)` suits any data frame's constructor.
    """

    def __init__(self, columns: Sequence[Column], rows: np.ndarray) -> None:
        self._columns, self._rows = list(columns), rows

    @property
    def columns(self) -> list[str]:
        """The columns' names, as the file spells them."""
        return [column.name for column in self._columns]

    def keys(self) -> list[str]:
        """The same, for `dict`."""
        return self.columns

    def select(self, names: Sequence[str]) -> "Frame":
        """The same as `frame[names]`."""
        return Frame([self._column(name) for name in names], self._rows)

    def __getitem__(self, names: str | Sequence[str]) -> Any:
        if isinstance(names, str):
            return np.asarray(self.select([names]))
        if not isinstance(names, list | tuple):
            raise TypeError("a frame takes a column's name or a list of them, as in frame['cost']")
        return self.select(names)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        first, *others = self._columns
        if not others:
            return np.asarray(first.alone(first.cells[self._rows]), dtype)
        arrays = [column.among_others(column.cells[self._rows]) for column in self._columns]
        return np.asarray(np.column_stack(arrays), dtype)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        held = ", ".join(f"{column.name!r} ({column.holds})" for column in self._columns)
        return f"<Frame of {len(self):,} rows: {held}>"

    def _column(self, name: str) -> Column:
        exact = [column for column in self._columns if column.name == name]
        found = exact or [column for column in self._columns if folded(column.name) == folded(name)]
        if len(found) != 1:
            raise KeyError(f"{name!r} is not one of the columns that were read, {self.columns}")
        return found[0]


def complete_rows(columns: Sequence[Column]) -> np.ndarray:
    """The indices of the rows that have no empty cell in these columns."""
    return np.flatnonzero(~np.isnan([column.cells for column in columns]).any(0))


def reading_notes(columns: Sequence[Column], rows: np.ndarray, file: str) -> list[str]:
    """What had to be inferred in the `file`, and what is lost by keeping only these rows."""
    table = columns[0].table
    skipped = np.setdiff1d(np.arange(len(table)), rows)
    notes = table.notes + [note for each in columns for note in each.notes(each.cells[rows])]
    if len(skipped):
        notes.append(
            f"skipped {len(skipped):,} row{'s' * (len(skipped) > 1)} with an empty cell in {file}, "
            f"first at {table.position(int(skipped[0]))}"
        )
    return notes


def read_table(
    file: str | os.PathLike[str],
    columns: str | Sequence[str],
    *,
    types: Mapping[str, str] | None = None,
    delimiter: str | None = None,
    skip_lines: int = 0,
    decimal: Literal[".", ","] | None = None,
    date_format: str | None = None,
    period: Period | None = None,
) -> Frame:
    """Read columns of a local CSV, TSV or Parquet file, as the command line does.

    A row with an empty cell in these columns is left out. That, and whatever had to be inferred,
    draws a warning. A file that has several readings raises a `ValueError` that names the line.

    Args:
        file: Parquet if its name ends in `.parquet` or `.pq`; a spreadsheet if in `.xlsx`, `.xlsm`,
            `.xls` or `.ods`; and otherwise UTF-8 text.
        columns: the names of those to read, matched exactly or else ignoring case.
        types: "number", "date" or "group", for any of them. The others hold dates if their first
            entry is one, and otherwise numbers.
        delimiter: what separates the fields; by default found from the file.
        skip_lines: how many lines to pass over. A title is usually found without it.
        decimal: the decimal mark; by default found from each column.
        date_format: as for `strptime`, such as "%d/%m/%y".
        period: "day", "week", "month" or "year", to round dates down to.

    Returns:
        A frame, in which `frame[name]` has shape [rows] and `frame[[a, b]]` serves as an array
        [rows, 2] that keeps its columns' names. Presets, `infer` and fits take either.

    Example:
        >>> import pathlib, tempfile
        >>> import dpjax as dp
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     file = pathlib.Path(folder, "costs.csv")
        ...     _ = file.write_text("site;cost\\nnorth;1.5\\nsouth;2.25\\n")
        ...     table = dp.read_table(file, ["cost", "site"], types={"site": "group"})
        >>> table["cost"].tolist(), table["site"].tolist()
        ([1.5, 2.25], ['north', 'south'])
    """
    names, types = [columns] if isinstance(columns, str) else list(columns), dict(types or {})
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError(f"columns must be a name, or a list of names; got {columns!r}")
    for name, stated in types.items():
        if name not in names:
            raise ValueError(f"types names {name!r}, which is not among the columns {names}")
        if stated not in TYPES:
            raise ValueError(f"the type of {name!r} must be one of {tuple(TYPES)}; got {stated!r}")
    calendar = Calendar(date_format, period)
    table = open_table(
        file, decimal=decimal, skip_lines=skip_lines, delimiter=delimiter, wanted=names
    )
    read = [read_column(table, name, types.get(name), calendar) for name in names]
    if len({column.name for column in read}) < len(read):
        raise ValueError(f"columns names one column twice; got {names}")
    if (date_format or period) and not any(column.is_dated for column in read):
        given = "date_format" if date_format else "period"
        cause = f"{given} is for dates, but none of these columns starts with one"
        raise refusal(Place(table.path), cause, "correct date_format, or drop " + given)
    if not len(rows := complete_rows(read)):
        raise refusal(Place(table.path), "every row has an empty cell", "choose fewer columns")
    for note in reading_notes(read, rows, str(table.path)):
        warn(note)
    return Frame(read, rows)
