"""A spreadsheet's first sheet as the text of a CSV file, through calamine."""

import csv
import io
from pathlib import Path
from typing import Any

from dpjax.core.problems import Place
from dpjax.data.files.errors import refusal

SUFFIXES = frozenset({".xlsx", ".xlsm", ".xls", ".ods"})


def read_workbook(path: Path) -> tuple[str, list[str]]:
    """The text, with a line for each of the sheet's rows; and a note if there are other sheets."""
    try:
        import python_calamine as calamine
    except ImportError as error:
        raise ImportError(
            f'{path}: a spreadsheet needs calamine; run pip install ".[files]" in a clone of dpjax'
        ) from error
    try:
        with path.open("rb") as file:
            book = calamine.load_workbook(file)
            rows = book.get_sheet_by_index(0, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
    except calamine.CalamineError as error:
        cause = f"not readable as a spreadsheet ({error})"
        raise refusal(Place(path), cause, "save it again, or name it .csv if it is text") from error
    used = [column for column in zip(*rows, strict=True) if any(cell != "" for cell in column)]
    text, (first, *others) = io.StringIO(), book.sheet_names
    lines = (map(_text, row) for row in zip(*used, strict=True))
    csv.writer(text, lineterminator="\n").writerows(lines)
    note = f"{path}: read the sheet {first!r}, which is the first of {len(others) + 1}"
    return text.getvalue(), [note] * bool(others)


def _text(cell: Any) -> str:
    text = " ".join(str(cell).splitlines())
    return text.removesuffix(".0") if isinstance(cell, float) else text
