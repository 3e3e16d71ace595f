"""A CSV or TSV file as columns of text."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from dpjax.core.problems import Option, Part, Phrase, Place
from dpjax.data.files.errors import ReadError, refusal
from dpjax.data.files.layout import MOST_TITLE_LINES, UNSPLIT, find_layout
from dpjax.data.files.numbers import is_missing, is_value

_QUOTE_REMEDY = 'remove it, or put the whole cell in quotes and write each quote inside it as ""'


@dataclass(frozen=True)
class Cells:
    """The columns, header included, and the line on which each row starts."""

    columns: list[list[str]]
    lines: list[int]
    delimiter: str
    notes: list[str]


def read_cells(
    path: Path,
    text: str,
    skip_lines: int,
    delimiter: str | None,
    decimal_comma: bool,
    wanted: Sequence[str],
) -> Cells:
    """From the `text` of the file. `wanted` are the columns that the user asked for."""
    lines, first_line = _filled_lines(path, text.split("\n"), skip_lines)
    # A quote that never closes makes one field of the rest of the file.
    csv.field_size_limit(2**31 - 1)
    delimiter, above = find_layout(path, lines, delimiter, decimal_comma, wanted)
    notes = [title_note(str(path), first_line, first_line + above, lines[0])] if above else []
    lines, first_line = lines[above:], first_line + above
    if delimiter == UNSPLIT:
        lines = [line.rstrip(",;\t") for line in lines]
        if not decimal_comma:
            _refuse_numbered_pairs(path, lines, first_line)
    columns, starts = _split(path, lines, first_line, delimiter)
    return Cells(columns, starts, delimiter, notes)


def title_note(source: str, first: int, header: int, text: str) -> str:
    lines = f"line {first}" if header == first + 1 else f"lines {first} to {header - 1}"
    return f"{source}: passed over {lines} ({text[:40]!r}), above the data"


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise refusal(
            Place(path, line),
            "not UTF-8 text",
            "save the file as CSV in UTF-8, or name it .parquet if it is Parquet",
        ) from error


def _filled_lines(path: Path, lines: list[str], skip_lines: int) -> tuple[list[str], int]:
    """The lines from the first that is not blank to the last, and the number of the first."""
    filled = [index for index in range(skip_lines, len(lines)) if lines[index].strip(" \t,;")]
    if not filled:
        below = f" below line {skip_lines}" if skip_lines else ""
        raise refusal(Place(path), f"the file is empty{below}", "give a file with data")
    kept = lines[filled[0] : filled[-1] + 1]
    return [line if line.strip(" ") else "" for line in kept], filled[0] + 1


def _refuse_numbered_pairs(path: Path, lines: list[str], first_line: int) -> None:
    """Under one name, 710,12 is a number; but 1,20 and then 2,35 may be a table under a title."""
    pairs = [re.fullmatch(r"(\d{1,9}),\d+", line) for line in lines[1:MOST_TITLE_LINES]]
    firsts = [int(pair[1]) for pair in pairs if pair]
    if len(firsts) == len(pairs) > 1 and all(b == a + 1 for a, b in pairwise(firsts)):
        raise refusal(
            Place(path, first_line + 1),
            f"{lines[1]!r} may be one number or two",
            Phrase("pass ", Option("decimal", ","), " if it is one, or "),
            Phrase(Option("skip_lines", first_line), " if it is two"),
        )


def _split(
    path: Path, lines: list[str], first_line: int, delimiter: str
) -> tuple[list[list[str]], list[int]]:
    reader = csv.reader(
        _unpadded(lines, delimiter), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    cells: list[str] = []
    starts: list[int] = []
    width = index = 0
    try:
        for row in reader:
            width = width or len(row)
            spanned, line = lines[index : reader.line_num], first_line + index
            index = reader.line_num
            # A blank line is an empty cell in a table of one column, and nothing in a wider one.
            if not row and width > 1:
                continue
            row = [cell.strip() for cell in row] or [""]
            if len(row) < width or any(row[width:]):
                raise _misfit(path, spanned, line, first_line, row, width)
            if len(spanned) > 1 and _are_rows(spanned, delimiter, row):
                raise refusal(
                    Place(path, line),
                    f'a quote (") in {spanned[0][:60]!r} closes only on line '
                    f"{line + len(spanned) - 1}, which makes one cell of several rows",
                    "remove both quotes, or the line breaks if it is one cell",
                )
            cells += row[:width]
            starts.append(line)
    except csv.Error as error:
        raise refusal(
            Place(path, first_line + index),
            f'{lines[index][:60]!r} has a stray quote ("), '
            "which does not close at the end of its cell",
            _QUOTE_REMEDY,
        ) from error
    return [cells[place::width] for place in range(width)], starts


def _unpadded(lines: list[str], delimiter: str) -> Iterator[str]:
    """The lines without spaces after closing quotes, which a strict reader takes for faults."""
    padding = re.compile(rf'" +(?={re.escape(delimiter)}|$)')
    return (padding.sub('"', line) + "\n" if '" ' in line else line + "\n" for line in lines)


def _are_rows(lines: list[str], delimiter: str, row: list[str]) -> bool:
    """Whether lines that quotes have joined into `row` would each be a row without them."""
    parts = [line.replace('"', "").split(delimiter) for line in lines if line]
    valued = [place for place, text in enumerate(row) if is_value(text)]

    def is_row(cells: list[str]) -> bool:
        texts = [cells[place].strip() for place in valued if len(cells) == len(row)]
        return bool(texts) and all(is_value(text) or is_missing(text) for text in texts)

    return len(parts) > 1 and all(map(is_row, parts))


def _misfit(
    path: Path, lines: list[str], line: int, first_line: int, row: list[str], width: int
) -> ReadError:
    fault = f"has {'fewer' if len(row) < width else 'more'} fields than line {first_line}"
    remedy: list[Part] = ["correct the line"]
    if len(lines) > 1 or any('"' in cell for cell in row):
        fault, remedy = f'{fault}, and a quote (") that may be stray', [_QUOTE_REMEDY]
    elif line - first_line < MOST_TITLE_LINES:
        if len(row) > width:
            remedy += ", or pass ", Option("skip_lines", line - 1), " if it is the header"
        remedy += ", or pass ", Option("delimiter"), " if the split is wrong"
    return refusal(Place(path, line), f"{lines[0][:60]!r} {fault}", *remedy)
