"""A user's table: its columns, and their cells as numbers or labels."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from dpjax.core.problems import Option, Part, Phrase, Place
from dpjax.data.files import workbook
from dpjax.data.files.errors import ReadError, refusal
from dpjax.data.files.layout import MOST_TITLE_LINES, UNSPLIT, folded, is_delimiter
from dpjax.data.files.numbers import (
    MARKS,
    NANS,
    DecimalMark,
    doubt_about,
    doubtful_mark,
    first_proof,
    is_missing,
    is_value,
    looks_numeric,
    parse_number,
    suggest_thousands,
)
from dpjax.data.files.parquet import read_parquet_cells
from dpjax.data.files.text import read_cells, read_text
from dpjax.data.files.totals import closing_label, summing_row


@dataclass(frozen=True)
class Table:
    """Columns of text, with the line (in Parquet, the row) on which each row starts.

    Attributes:
        decimal: the mark that the user stated, if any.
        wanted: the columns that the user asked for.
        notes: what had to be inferred; reading a column may add to them.
    """

    path: Path
    columns: tuple[str, ...]
    cells: Sequence[Sequence[str]]
    positions: Sequence[int]
    position_unit: str = "line"
    decimal: DecimalMark = None
    delimiter: str | None = None
    wanted: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.positions)

    def place(self, row: int, column: str) -> Place:
        """Where a cell is in the file; rows count from 0."""
        return Place(self.path, self.positions[row], column, self.position_unit)

    def position(self, row: int) -> str:
        """Such as "line 7"."""
        return f"{self.position_unit} {self.positions[row]}"

    def emptiness(self, column: str) -> ReadError:
        return refusal(Place(self.path), f"column {column!r} is empty", "choose another column")

    def column_name(self, requested: str | None) -> str:
        """The column that `requested` means or, given None, the only numeric column."""
        if requested is None:
            return self._only_numeric_column()
        matches = [name for name in self.columns if name == requested] or [
            name for name in self.columns if folded(name) == folded(requested)
        ]
        if len(matches) > 1:
            raise refusal(
                Place(self.path),
                f"{requested!r} matches the columns {_listed(matches)}",
                "give an exact name, or rename one of them",
            )
        if not matches:
            raise refusal(
                Place(self.path),
                f"no column {requested!r}",
                f"choose from {_listed(self.columns)}",
                self._header_hint(requested),
            )
        return matches[0]

    def labels(self, column: str) -> list[str]:
        """One text a row, without surrounding spaces; an empty cell gives ""."""
        return list(self.cells[self.columns.index(self.column_name(column))])

    def filled(self, column: str) -> dict[int, str]:
        """The texts by row, without the cells that are empty or marked as missing."""
        return {row: text for row, text in enumerate(self.labels(column)) if not is_missing(text)}

    def holds_text(self, column: str) -> bool:
        """Whether the column has entries, and none of them is a number."""
        texts = self.filled(column).values()
        return bool(texts) and not any(map(looks_numeric, texts))

    def numbers(self, column: str) -> np.ndarray:
        """One float64 a row: NaN for an empty cell, and finite otherwise."""
        column = self.column_name(column)
        texts = self.labels(column)
        mark = self.decimal_mark(column)
        values = np.full(len(texts), np.nan)
        for row, text in enumerate(texts):
            if is_missing(text):
                continue
            value = parse_number(text, mark)
            if value is None or not math.isfinite(value):
                raise refusal(self.place(row, column), *self._fault(text, row, mark))
            values[row] = value
        if np.isnan(values).all():
            raise self.emptiness(column)
        for row in islice((row for row, text in enumerate(texts) if text in NANS), 1):
            self._note(row, column, f"read {texts[row]!r} as a missing cell, here and below")
        self._refuse_totals(column, values)
        return values

    def decimal_mark(self, column: str) -> DecimalMark:
        """The stated mark, or the one that the cells prove; None if they need none."""
        if self.decimal:
            return self.decimal
        texts = self.labels(column)
        point, comma = first_proof(texts, "."), first_proof(texts, ",")
        if point is not None and comma is not None:
            (early, usual), (late, odd) = sorted([(row, texts[row]) for row in (point, comma)])
            raise refusal(
                self.place(late, column),
                f"{odd!r} has another decimal mark than {usual!r} on {self.position(early)}",
                "correct one of them",
            )
        mark: DecimalMark = "," if comma is not None else "." if point is not None else None
        doubtful = [
            row for row, text in enumerate(texts) if doubtful_mark(text) not in (None, mark)
        ]
        if doubtful and not (mark := self._settled(texts, doubtful, mark)):
            raise refusal(self.place(doubtful[0], column), *doubt_about(texts[doubtful[0]]))
        shown = comma if comma is not None else next(iter(doubtful), None)
        if shown is not None and parse_number(texts[shown]) != parse_number(texts[shown], mark):
            reading = f"read {texts[shown]!r} as {parse_number(texts[shown], mark):.15g}"
            self._note(shown, column, f"{reading}, and the whole column likewise")
        # In a lone column, 100 200 may be two numbers.
        return mark or (None if self.delimiter == UNSPLIT else ".")

    def _settled(self, texts: list[str], doubtful: list[int], proved: DecimalMark) -> DecimalMark:
        """The mark by which to read cells such as 1.574, or None if they stay in doubt."""
        marks = {doubtful_mark(texts[row]) for row in doubtful}
        fractions = [
            float(texts[row].replace(",", ".").lstrip("\N{MINUS SIGN}")) for row in doubtful
        ]
        plain = [parse_number(text, proved) for text in texts if doubtful_mark(text) not in marks]
        others = [value for value in plain if value is not None and math.isfinite(value)]
        large = suggest_thousands(fractions, others)
        if proved:
            # Otherwise 1.574 among 1,25 and 2,5 may be a slip of the hand.
            return proved if large or any("." in text and "," in text for text in texts) else None
        comma, point = (
            any(first_proof(cells[:1000], mark) is not None for cells in self.cells)
            for mark in MARKS
        )
        # Spreadsheets write semicolons in the countries where 1.234 is over a thousand.
        if self.delimiter == ";" and comma and not point:
            return ","
        foreign = self.delimiter == ";" or (comma and self.delimiter != ",")
        return "." if marks == {"."} and not large and (point or not foreign) else None

    def _note(self, row: int, column: str, text: str) -> None:
        if (note := f"{self.place(row, column)}: {text}") not in self.notes:
            self.notes.append(note)

    def _fault(self, text: str, row: int, mark: DecimalMark) -> tuple[str, str]:
        """Why a cell is not a finite number, and the remedy."""
        remedy: list[Part] = ["correct it, or empty the cell to skip it"]
        if parse_number(text, mark) is not None:
            return f"{text!r} is not a finite number", Phrase(*remedy)
        if self.position_unit == "line" and looks_numeric(text):
            return doubt_about(text)
        if '"' in text or "\n" in text:
            return f"{text[:60]!r} is not a number", 'remove the stray quotes (") in or around it'
        if row < 2 and self.position_unit == "line":
            remedy += " (", Option("skip_lines"), " passes over lines above the header"
            if len(self.columns) == 1:
                remedy += ", and ", Option("delimiter"), " splits lines"
            remedy += [")"]
        return f"{text!r} is not a number", Phrase(*remedy)

    def _refuse_totals(self, column: str, values: np.ndarray) -> None:
        asked = set(map(folded, self.wanted))
        labels = [
            (texts, folded(name) in asked)
            for name, texts in zip(self.columns, self.cells, strict=True)
            if name != column
        ]
        if (row := summing_row(values, labels)) is not None:
            raise refusal(
                self.place(row, column),
                f"{values[row]:.15g} is the sum of other rows, so this is a row of totals",
                "delete the row, or move it if it is a sample",
            )

    def _only_numeric_column(self) -> str:
        numeric = [
            name
            for name, texts in zip(self.columns, self.cells, strict=True)
            if len(self.columns) == 1 or _is_mostly_numeric(texts)
        ]
        if len(numeric) != 1:
            remedy: list[Part] = ["pass ", Option("column")]
            remedy += [f" with one of {_listed(numeric or self.columns)}"]
            if len(numeric) == len(self.columns) == 2 and self.delimiter == ",":
                remedy += ", or ", Option("delimiter", ";"), " ", Option("decimal", ",")
                remedy += [" if 1,5 is one number"]
            raise refusal(Place(self.path), f"{len(numeric) or 'no'} columns hold numbers", *remedy)
        if self.position_unit == "line" and looks_numeric(numeric[0]):
            raise refusal(
                Place(self.path),
                f"{numeric[0]!r} in the first row may be a name or a sample",
                Phrase("add a header line, or pass ", Option("column", numeric[0])),
                " if it is a name",
            )
        return numeric[0]

    def _header_hint(self, requested: str) -> str:
        if self.delimiter and self.delimiter in requested:
            return Phrase(", or pass ", Option("delimiter"), " if the split is wrong")
        if self.position_unit == "line":
            for row, line in enumerate(self.positions[:MOST_TITLE_LINES]):
                if any(folded(requested) in folded(texts[row]) for texts in self.cells):
                    skipping = Option("skip_lines", line - 1)
                    return Phrase(", or pass ", skipping, f" if line {line} is the header")
        return ""


def open_table(
    path: str | os.PathLike[str],
    *,
    decimal: DecimalMark = None,
    skip_lines: int = 0,
    delimiter: str | None = None,
    wanted: Sequence[str] = (),
) -> Table:
    """The text in a local CSV, TSV or Parquet file, or in a spreadsheet's first sheet.

    The `decimal` mark, the `delimiter` and any title below the first `skip_lines` lines are found
    from the file unless they are in doubt; Parquet needs none of them. `wanted` are the columns
    that the user asked for.
    """
    path = Path(path)
    if not isinstance(skip_lines, int | np.integer) or skip_lines < 0:
        raise ValueError(f"skip_lines must be a whole number, 0 or more; got {skip_lines!r}")
    if decimal not in (None, *MARKS):
        raise ValueError(f'decimal must be "." or ","; got {decimal!r}')
    if delimiter is not None and not is_delimiter(delimiter):
        raise ValueError(f'delimiter must be one sign, such as ";" or "\\t"; got {delimiter!r}')
    if path.suffix.lower() in {".parquet", ".pq"}:
        names, cells = read_parquet_cells(path)
        table = Table(path, names, cells, range(1, len(cells[0]) + 1), "row", ".", None, wanted)
    elif path.suffix.lower() in workbook.SUFFIXES:
        text, notes = workbook.read_workbook(path)
        table = _read_text_table(path, text, ".", skip_lines, ",", wanted)
        table.notes.extend(notes)
    else:
        table = _read_text_table(path, read_text(path), decimal, skip_lines, delimiter, wanted)
    if not len(table):
        cause = f"no rows under the header {_listed(table.columns)}"
        raise refusal(Place(path), cause, "give a file with data")
    if (place := closing_label(table.cells)) is not None:
        raise refusal(
            table.place(len(table) - 1, table.columns[place]),
            f"{table.cells[place][-1]!r} marks a row of totals",
            "delete the row, or move it up if it is a sample",
        )
    return table


def _read_text_table(
    path: Path,
    text: str,
    decimal: DecimalMark,
    skip_lines: int,
    delimiter: str | None,
    wanted: Sequence[str],
) -> Table:
    found = read_cells(path, text, skip_lines, delimiter, decimal == ",", wanted)
    cells, lines = found.columns, found.lines
    first_row = [texts[0] for texts in cells]
    has_header = not all(is_missing(text) or is_value(text) for text in first_row)
    names = tuple(
        text if has_header and text else f"column{number}"
        for number, text in enumerate(first_row, start=1)
    )
    if has_header:
        cells, lines = [texts[1:] for texts in cells], lines[1:]
    return Table(path, names, cells, lines, "line", decimal, found.delimiter, wanted, found.notes)


def _is_mostly_numeric(texts: Sequence[str]) -> bool:
    # A column with a typing error still counts, or another would be chosen in its place.
    filled = list(islice((text for text in texts if not is_missing(text)), 1000))
    return bool(filled) and 2 * sum(map(looks_numeric, filled)) >= len(filled)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names))
