"""Any kind of data frame as plain columns of cells, and back."""

import datetime
import decimal
import numbers
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np

from dpjax.core.problems import Phrase, Problem, Row
from dpjax.data.columns import DAY, EPOCH
from dpjax.data.files.dates import in_utc
from dpjax.data.files.numbers import is_missing, parse_number
from dpjax.data.frames import Frame

_CODE = re.compile(r"0\d+|\d{16,}")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


@dataclass(frozen=True)
class Cells:
    """One column as it came.

    Attributes:
        values: float64 with NaN for a gap, or else Python objects with None for one.
        levels: those that its data type declares, and whether they are `ordered`.
    """

    name: str
    values: np.ndarray
    levels: tuple[Any, ...] | None = None
    ordered: bool = False

    @property
    def present(self) -> np.ndarray:
        if self.values.dtype != object:
            return ~np.isnan(self.values)
        return np.fromiter((value is not None for value in self.values), bool, len(self.values))

    def each(self, function: Any) -> np.ndarray:
        """A number for each cell, from one call for each distinct value; NaN for None."""
        if self.values.dtype != object:
            distinct, places = np.unique(self.values, return_inverse=True)
            found = [function(value) if value == value else None for value in distinct.tolist()]
            return np.array(found, float)[places]
        known = {value: function(value) for value in set(self.values) - {None}}
        return np.array([known.get(value) for value in self.values], float)

    def numbers(self) -> np.ndarray:
        """NaN for a gap, and for a cell that is no number."""
        return self.each(number_of) if self.values.dtype == object else self.values

    def refusal(self, faulty: np.ndarray, fault: str, *remedy: Any) -> ValueError:
        """For the first of the `faulty` cells."""
        row = int(np.argmax(faulty))
        value = self.values[row]
        shown = f"{value:.15g}" if isinstance(value, float) else repr(value)[:60]
        cause = Phrase(Row(row), f" of column {self.name!r} has {shown}, {fault}")
        return ValueError(Problem(cause, *remedy))


class Sheet:
    """A pandas, Polars or Arrow table, a `read_table` frame, or a dict of columns or of one row.

    Attributes:
        library: the name of the table's, or "" for a dict.
        is_single: whether it was one row of plain values.
    """

    def __init__(self, table: Any) -> None:
        self._frame: Any = None
        self._columns: dict[str, Any]
        self.library, self.is_single = "", False
        # A pandas row is a series with the columns' names as its index.
        is_row = hasattr(table, "keys") and getattr(table, "ndim", 0) == 1
        if is_row or isinstance(table, Mapping | Frame):
            named = {str(name): column for name, column in dict(table).items()}
            lengths = {name: len(each) for name, each in named.items() if _is_column(each)}
            if len(set(lengths.values())) > 1:
                raise ValueError(f"the columns must be equally long; got the lengths {lengths}")
            self.is_single, self.length = not lengths, next(iter(lengths.values()), 1)
            self._columns = {n: c if n in lengths else [c] * self.length for n, c in named.items()}
            return
        self._frame = nw.from_native(table, eager_only=True, pass_through=True)
        if not isinstance(self._frame, nw.DataFrame):
            raise TypeError(
                "a table must be a pandas, Polars or Arrow frame in memory, or a dict of columns; "
                f"got {type(table).__name__}"
            )
        self.library, self.length = self._frame.implementation.value, len(self._frame)
        self._columns = {str(name): self._frame.get_column(name) for name in self._frame.columns}

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def cells(self, name: str) -> Cells:
        column = nw.from_native(self._columns[name], series_only=True, pass_through=True)
        return _of_series(name, column) if isinstance(column, nw.Series) else _of_list(name, column)

    def original(self, name: str) -> list[Any]:
        """A column's cells, untouched."""
        column = nw.from_native(self._columns[name], series_only=True, pass_through=True)
        if isinstance(column, nw.Series):
            return column.to_list()
        return list(column) if isinstance(column, list | tuple) else _listed(column)

    def replaced(self, columns: Mapping[str, np.ndarray], keep_types: set[str]) -> Any:
        """The same kind of table with other values in some columns."""
        if self._frame is None:
            whole = self._columns | dict(columns)
            return {name: each[0] for name, each in whole.items()} if self.is_single else whole
        made = []
        for name, values in columns.items():
            old = self._columns[name]
            kind = old.dtype if name in keep_types and old.dtype != nw.Object else None
            new = _series(old.name, values, kind, self._frame.implementation)
            # Only the column's own copy keeps pandas' types that allow for gaps.
            is_nullable = new.dtype == kind and (kind.is_integer() or kind == nw.Boolean)
            made.append(old.zip_with(~old.is_null(), new) if is_nullable else new)
        return self._frame.with_columns(*made).to_native()


def frame_of(columns: Mapping[str, Any], library: str) -> Any:
    """A table of a `Sheet`'s `library`."""
    arrays = {name: np.asarray(values) for name, values in columns.items()}
    if not library:
        return arrays
    lists = {name: a.tolist() if a.dtype.kind in "OU" else a for name, a in arrays.items()}
    backend: Any = library
    return nw.from_dict(lists, backend=backend).to_native()


def is_code(text: str) -> bool:
    """Whether these are digits that name something: they have a leading zero, or are very many."""
    return bool(_CODE.fullmatch(text))


def number_of(value: Any) -> float | None:
    """A cell's number, if it is one."""
    if isinstance(value, str):
        return None if is_code(value) else parse_number(value)
    return float(value) if isinstance(value, numbers.Real | decimal.Decimal) else None


def day_of(value: Any) -> float | None:
    """A cell's days since 1970 in UTC, if it is a date, or one in ISO 8601."""
    if isinstance(value, str) and _ISO_DATE.match(value):
        try:
            value = datetime.datetime.fromisoformat(value)
        except ValueError:
            return None
    if isinstance(value, datetime.datetime):
        return (in_utc(value) - EPOCH) / DAY
    return (value - EPOCH.date()).days if isinstance(value, datetime.date) else None


def is_blank(text: str) -> bool:
    """Among words, "none" is an answer like any other."""
    return is_missing(text) and text.lower() != "none"


def _is_column(value: Any) -> bool:
    return (
        hasattr(value, "__len__") and not isinstance(value, str) and getattr(value, "ndim", 1) > 0
    )


def _of_series(name: str, series: Any) -> Cells:
    kind = series.dtype
    if kind.is_numeric():
        values = np.asarray(series.cast(nw.Float64).fill_null(np.nan).to_numpy(), float)
        if not (kind.is_integer() and (abs(values) >= 2**53).any()):
            return Cells(name, values)
    gaps = series.is_null().to_list()
    cells = _of_list(
        name, [None if gap else v for v, gap in zip(series.to_list(), gaps, strict=True)]
    )
    if kind not in (nw.Categorical, nw.Enum):
        return cells
    declared = kind.categories if kind == nw.Enum else ()
    levels = tuple(level for level in map(_plain, declared) if level is not None)
    return Cells(name, cells.values, levels, kind == nw.Enum)


def _listed(column: Any) -> list[Any]:
    """An array's entries as Python's own, which NumPy gives only for times in coarse units."""
    array = np.ma.asarray(column)
    return (
        array.astype(f"{array.dtype.kind}8[us]") if array.dtype.kind in "mM" else array
    ).tolist()


def _of_list(name: str, column: Any) -> Cells:
    if not isinstance(column, list | tuple):
        if (array := np.ma.asarray(column)).ndim == 1 and array.dtype.kind == "f":
            return Cells(name, np.ma.filled(array.astype(float), np.nan))
        column = _listed(array)
    values = np.fromiter(map(_plain, column), object, len(column))
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {float}:
        return Cells(name, values.astype(float))
    if odd := {k for k in kinds if not issubclass(k, str | float | bool | datetime.date)}:
        faulty = np.array([type(value) in odd for value in values])
        fault = "which is not a number, a date or text"
        raise Cells(name, values).refusal(faulty, fault, "convert the column, or leave it out")
    return Cells(name, values)


def _plain(value: Any) -> Any:
    """A cell as text, a truth value, a date or a float; None for a gap. Durations are in days."""
    if isinstance(value, np.generic):
        value = (value.astype("datetime64[us]") if value.dtype.kind == "M" else value).item()
    if isinstance(value, str):
        return None if is_blank(value := value.strip()) else value
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int) and abs(value) >= 2**53:
        return str(value)
    if isinstance(value, numbers.Real | decimal.Decimal | datetime.date) and value != value:
        return None
    if isinstance(value, datetime.timedelta):
        return value / DAY
    if isinstance(value, datetime.time):
        return value.hour + value.minute / 60 + value.second / 3600
    return float(value) if isinstance(value, numbers.Real | decimal.Decimal) else value


def _series(name: Any, values: np.ndarray, kind: Any, backend: Any) -> Any:
    if kind is not None and kind.is_integer() and (values.astype(float) % 1).any():
        kind = None
    listed = values.tolist() if values.dtype == object else values
    series = nw.new_series(name, listed, backend=backend)
    return series if kind is None else series.cast(kind)
