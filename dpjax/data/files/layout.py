"""Where a text file's table starts, and what separates its fields."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dpjax.core.problems import Option, Phrase, Place
from dpjax.data.files.errors import refusal
from dpjax.data.files.numbers import is_missing, is_value, looks_numeric

MOST_TITLE_LINES = 50
UNSPLIT = "\0"
"""The delimiter of a file with one column."""

_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_SAMPLE_LINES = 1000
_COMMA_BESIDE_TEXT = re.compile(r"(?<!\d),|,(?!\d)")
_DECLARATION = re.compile(r'"?sep=([^"])"?[ ,;\t]*', re.IGNORECASE)


@dataclass(frozen=True)
class _Record:
    line: int
    cells: list[str]


@dataclass(frozen=True)
class _Split:
    """The first lines as one delimiter splits them.

    Attributes:
        top: the header, or the first row if there is none.
        fit: the share of the rows below it that have as many fields.
        divides: whether the delimiter occurs both in `top` and below it.
    """

    delimiter: str
    top: _Record
    fit: float
    divides: bool
    has_numbers: bool


def find_layout(
    path: Path, lines: list[str], delimiter: str | None, decimal_comma: bool, wanted: Sequence[str]
) -> tuple[str, int]:
    """The delimiter, and the number of lines above the table.

    Args:
        lines: the first and the last are not blank.
        delimiter: the user's, if any.
        wanted: the columns that the user asked for, which help to tell a header from a title.
    """
    sample = lines[:_SAMPLE_LINES]
    if len(lines) > 1 and (declared := _DECLARATION.fullmatch(lines[0])):
        sample[0], delimiter = "", delimiter or declared[1]
    names = set(map(folded, wanted))
    if delimiter:
        split = _split(sample, delimiter, names)
    else:
        split = _choose(path, sample, decimal_comma, names) or _split(sample, UNSPLIT, names)
    return split.delimiter, split.top.line


def is_delimiter(text: str) -> bool:
    return len(text) == 1 and not text.isalnum() and text not in '".\r\n'


def folded(name: str) -> str:
    return name.strip().casefold()


def is_title_of(above: str, below: str) -> bool:
    """Whether, of two lines of text above a lone column, the first is a title and not its name."""
    return above.startswith("#") or (" " in above and not re.search(r"[\d#]", below))


def _choose(path: Path, lines: list[str], decimal_comma: bool, names: set[str]) -> _Split | None:
    splits = [_split(lines, delimiter, names) for delimiter in _NAMES]
    splits = sorted((each for each in splits if each.divides), key=lambda each: -each.fit)
    likely = [each for each in splits if each.fit >= 0.5 and each.has_numbers]
    if comma := next((each for each in splits if each.delimiter == ","), None):
        others = [each for each in likely if each is not comma]
        only_in_numbers = not _COMMA_BESIDE_TEXT.search(lines[comma.top.line])
        settled = only_in_numbers or decimal_comma or any(_has(e.top, names) for e in others)
        if (others and settled) or (only_in_numbers and decimal_comma):
            splits, likely = [each for each in splits if each is not comma], others
    # Decimal commas can fit every row of a file in which the true delimiter meets a faulty one.
    if len(likely) > 1 and (likely[0].fit == likely[1].fit or likely[0] is comma):
        first, second = (each.delimiter for each in likely[:2])
        raise refusal(
            Place(path),
            f"{lines[likely[1].top.line][:60]!r} and the rows below it split both at "
            f"{_NAMES[first]} and at {_NAMES[second]}",
            Phrase("pass ", Option("delimiter", first), " or ", Option("delimiter", second)),
        )
    return next(iter(likely or splits), None)


def _split(lines: list[str], delimiter: str, names: set[str]) -> _Split:
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    records = []
    for cells in reader:
        if any(stripped := [cell.strip() for cell in cells]):
            records.append(_Record(line, stripped))
        line = reader.line_num
    records = records or [_Record(0, [])]

    # The later half is clear of any title.
    later = [record.cells for record in records[min(len(records) // 2, MOST_TITLE_LINES) :]]
    width = max(Counter(map(len, later)).items(), key=lambda item: item[::-1])[0]
    columns = zip(*(cells for cells in later if len(cells) == width), strict=True)
    filled = [[text for text in column if not is_missing(text)] for column in columns]
    used = [place for place, texts in enumerate(filled) if texts]
    valued = [place for place in used if _mostly(filled[place])]

    start = _header_place(records[:MOST_TITLE_LINES], lines, used, valued, names)
    top, *rows = records[start:]
    size = len(top.cells)
    fits = [len(row.cells) >= size and not any(row.cells[size:]) for row in rows] or [True]
    divides = size > 1 and (not rows or any(len(row.cells) > 1 for row in rows))
    has_numbers = any(looks_numeric(text) for place in valued for text in filled[place])
    return _Split(delimiter, top, sum(fits) / len(fits), divides, has_numbers)


def _mostly(texts: list[str]) -> bool:
    return 2 * sum(map(is_value, texts)) >= len(texts)


def _header_place(
    records: list[_Record], lines: list[str], used: list[int], valued: list[int], names: set[str]
) -> int:
    """The record that names the columns; the first, unless those above another are a title.

    Args:
        used, valued: the columns that have entries, and those of them that hold numbers or dates.
    """

    def is_row(cells: list[str]) -> bool:
        present = [place for place in used if cells[place]]
        has_value = any(is_value(cells[place]) for place in valued)
        return 2 * len(present) > len(used) and has_value and not is_header(cells)

    def is_header(cells: list[str]) -> bool:
        # An index often has no name, and a few names may be such as Na or 2024.
        texts = [cells[place] for place in valued if place or cells[0]]
        words = sum(not (is_value(text) or is_missing(text)) for text in texts)
        return 2 * words > len(texts) and all(cells[place] for place in used if place)

    def follows_gap(place: int) -> bool:
        return place > 0 and not lines[records[place].line - 1].strip(" \t,;|")

    if not valued:
        return 0
    wide = [place for place, record in enumerate(records) if len(record.cells) > used[-1]]
    first_row = next((place for place in wide if is_row(records[place].cells)), len(records))
    headers = [place for place in wide if place < first_row and is_header(records[place].cells)]
    if named := [place for place, record in enumerate(records) if _has(record, names)]:
        asked = [place for place in named if place in headers]
        # Settings such as "Year,2024" look like rows, and names such as "2024" like numbers.
        sure = [at for at in named if at in wide and (at <= first_row or follows_gap(at))]
        return next(iter(asked or sure), 0)
    best = headers[0] if headers else 0
    for place in headers[1:]:
        above, below = (lines[records[at].line] for at in (best, place))
        # A comma in a sentence has a space after it.
        prose = len(used) == 1 or above.startswith("#") or (", " in above and ", " not in below)
        if follows_gap(place) or (prose and is_title_of(above, below)):
            best = place
    return best


def _has(record: _Record, names: set[str]) -> bool:
    return bool(names) and names <= set(map(folded, record.cells))
