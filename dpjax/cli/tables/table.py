"""A user's table: its columns, and their cells as numbers or labels."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np

from dpjax.cli.errors import InputError
from dpjax.cli.tables.files import read_parquet_cells, read_text_cells

DecimalMark = Literal[".", ","] | None

MISSING_MARKERS = frozenset({"", "na", "n/a", "#n/a", "null", "none"})
_WITH_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([, \u00a0\u202f]\d{3})+(\.\d*)?")
_SWAP_MARKS = str.maketrans(",.", ".,")
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)
_STARTS_AS_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}\b")


def parse_number(text: str, decimal: DecimalMark = None) -> float | None:
    """The number that `text` spells, nan and inf included, or None."""
    text = text.replace("\N{MINUS SIGN}", "-")
    if decimal == ",":
        text = text.translate(_SWAP_MARKS)
    # With no stated mark, 1,234 could be either a fraction or a thousand.
    if (decimal or "." in text) and _WITH_THOUSANDS.fullmatch(text):
        text = re.sub(r"[,\s]", "", text)
    try:
        return None if "_" in text else float(text)
    except ValueError:
        return None


@dataclass(frozen=True)
class Table:
    """Columns of text, with the line (in Parquet, the row) on which each row starts."""

    path: Path
    columns: tuple[str, ...]
    cells: Sequence[Sequence[str]]
    positions: Sequence[int]
    position_unit: str = "line"
    decimal: DecimalMark = None
    has_semicolons: bool = False

    def __len__(self) -> int:
        return len(self.positions)

    def place(self, row: int, column: str) -> str:
        """The start of a message about one cell; rows count from 0."""
        return f"{self.path}, {self.position_unit} {self.positions[row]}, column {column!r}"

    def column_name(self, requested: str | None) -> str:
        """The column that `requested` means or, given None, the only numeric column."""
        if requested is None:
            return self._only_numeric_column()
        matches = [name for name in self.columns if name == requested] or [
            name for name in self.columns if _folded(name) == _folded(requested)
        ]
        if len(matches) > 1:
            raise InputError(
                f"{self.path}: {requested!r} matches the columns {_listed(matches)}; "
                "give an exact name, or rename one of them"
            )
        if not matches:
            raise InputError(
                f"{self.path}: no column {requested!r}; choose from {_listed(self.columns)}"
                + self._lower_header_hint(requested)
            )
        return matches[0]

    def labels(self, column: str) -> list[str]:
        """One text a row, without surrounding spaces; an empty cell gives ""."""
        return list(self.cells[self.columns.index(self.column_name(column))])

    def filled(self, column: str) -> dict[int, str]:
        """The texts by row, without the cells that are empty or marked as missing."""
        return {row: text for row, text in enumerate(self.labels(column)) if not _is_missing(text)}

    def holds_text(self, column: str) -> bool:
        """Whether the column has entries, and none of them is a number."""
        texts = self.filled(column).values()
        return bool(texts) and not any(map(_looks_numeric, texts))

    def numbers(self, column: str) -> np.ndarray:
        """One float64 a row: NaN for an empty cell, and finite otherwise."""
        column = self.column_name(column)
        texts = self.labels(column)
        values = np.full(len(texts), np.nan)
        for row, text in enumerate(texts):
            if _is_missing(text):
                continue
            value = parse_number(text, self.decimal)
            if value is None or not math.isfinite(value):
                raise InputError(f"{self.place(row, column)}: {self._fault(text, row)}")
            values[row] = value
        if np.isnan(values).all():
            raise InputError(f"{self.path}: column {column!r} is empty; choose another column")
        if self.has_semicolons and self.decimal is None:
            self._refuse_ambiguous_points(column, texts)
        return values

    def _fault(self, text: str, row: int) -> str:
        if parse_number(text, self.decimal) is not None:
            return f"{text!r} is not a finite number; correct it, or empty the cell to skip it"
        if self.position_unit == "line" and _looks_numeric(text):
            remedies = [
                f"pass {flag} to read it as {value:.15g}"
                for flag, value in [
                    ("--decimal-comma", parse_number(text, ",")),
                    ("--decimal-point", parse_number(text, ".")),
                ]
                if value is not None
            ]
            return f"the decimal mark in {text!r} is in doubt; {', or '.join(remedies)}"
        remedy = "correct it, or empty the cell to skip it"
        if row < 2 and self.position_unit == "line":
            remedy += " (--skip-lines N passes over lines above the header)"
        return f"{text!r} is not a number; {remedy}"

    def _refuse_ambiguous_points(self, column: str, texts: list[str]) -> None:
        # Spreadsheets write semicolons in the countries where 1.234 is over a thousand.
        pointed = [text for text in texts if "." in text]
        if pointed and all(parse_number(text, ",") is not None for text in pointed):
            row = texts.index(pointed[0])
            raise InputError(
                f"{self.place(row, column)}: the point in {pointed[0]!r} may mark thousands; "
                "pass --decimal-comma if it does, or --decimal-point if it does not"
            )

    def _only_numeric_column(self) -> str:
        numeric = [
            name
            for name, texts in zip(self.columns, self.cells, strict=True)
            if len(self.columns) == 1 or _is_mostly_numeric(texts)
        ]
        if len(numeric) != 1:
            headerless = self.columns[0] == "column1" and self.decimal is None
            raise InputError(
                f"{self.path}: {len(numeric) or 'no'} columns hold numbers; "
                f"pass --column with one of {_listed(numeric or self.columns)}"
                + (", or --decimal-comma if 1,5 is one number" if headerless else "")
            )
        if self.position_unit == "line" and _looks_numeric(numeric[0]):
            raise InputError(
                f"{self.path}: {numeric[0]!r} in the first row may be a name or a sample; "
                f"add a header line, or pass --column={numeric[0]} if it is a name"
            )
        return numeric[0]

    def _lower_header_hint(self, requested: str) -> str:
        if self.position_unit == "line":
            for row, line in enumerate(self.positions[:20]):
                if any(_folded(requested) in _folded(texts[row]) for texts in self.cells):
                    return f", or pass --skip-lines {line - 1} if line {line} is the header"
        return ""


def read_table(
    path: str | os.PathLike[str], *, decimal: DecimalMark = None, skip_lines: int = 0
) -> Table:
    """Read a local CSV, TSV or Parquet file.

    `decimal` is the decimal mark; None means a point, with doubtful numbers refused.
    `skip_lines` counts the lines above the header. Parquet needs neither and ignores both.
    """
    path = Path(path)
    if skip_lines < 0:
        raise InputError(f"--skip-lines is {skip_lines}; give 0 or more")
    try:
        if path.suffix.lower() in {".parquet", ".pq"}:
            names, cells = read_parquet_cells(path)
            table = Table(path, names, cells, range(1, len(cells[0]) + 1), "row", ".")
        else:
            table = _read_text_table(path, decimal, skip_lines)
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}; give the path of a CSV, TSV or Parquet file"
        ) from error
    if not len(table):
        raise InputError(
            f"{path}: no rows under the header {_listed(table.columns)}; give a file with data"
        )
    first_column = table.cells[0]
    if _TOTAL.fullmatch(first_column[-1]) and first_column.count(first_column[-1]) == 1:
        raise InputError(
            f"{table.place(len(table) - 1, table.columns[0])}: "
            f"{first_column[-1]!r} marks a row of totals, which is not a sample; delete the row"
        )
    return table


def _read_text_table(path: Path, decimal: DecimalMark, skip_lines: int) -> Table:
    cells, lines, has_semicolons = read_text_cells(path, skip_lines, decimal == ",")
    first_row = [texts[0] for texts in cells]
    has_header = not all(
        _is_missing(text) or _looks_numeric(text) or _STARTS_AS_DATE.match(text)
        for text in first_row
    )
    names = tuple(
        text if has_header and text else f"column{number}"
        for number, text in enumerate(first_row, start=1)
    )
    if has_header:
        cells, lines = [texts[1:] for texts in cells], lines[1:]
    return Table(path, names, cells, lines, "line", decimal, has_semicolons)


def _is_missing(text: str) -> bool:
    return text.lower() in MISSING_MARKERS


def _looks_numeric(text: str) -> bool:
    return parse_number(text, ".") is not None or parse_number(text, ",") is not None


def _is_mostly_numeric(texts: Sequence[str]) -> bool:
    # A column with a typing error still counts, or another would be chosen in its place.
    filled = list(islice((text for text in texts if not _is_missing(text)), 1000))
    return bool(filled) and 2 * sum(map(_looks_numeric, filled)) >= len(filled)


def _folded(name: str) -> str:
    return name.strip().casefold()


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names))
