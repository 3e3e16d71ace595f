"""Files to columns of text, through DuckDB."""

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from dpjax.cli.errors import InputError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# Left to itself, DuckDB drops first rows that do not fit and rows that look like comments.
_READ_CSV = """
    from read_csv(?, header = false, all_varchar = true, skip = 0, comment = '', quote = '"',
                  escape = '"', store_rejects = true, hive_partitioning = false {separator})
"""
_READ_PARQUET = "select columns(*)::varchar from read_parquet(?, hive_partitioning = false)"


def read_parquet_cells(path: Path) -> tuple[tuple[str, ...], list[list[str]]]:
    """The names of the columns, and their cells."""
    # Opening it here reports a missing file or a directory as for any other format.
    with path.open("rb"), _connect(path, "Parquet") as connection:
        connection.execute("set TimeZone = 'UTC'")
        connection.execute(_READ_PARQUET, [glob.escape(str(path.resolve()))])
        names = tuple(entry[0] for entry in connection.description)
        return names, _stripped(_fetch_columns(connection))


def read_text_cells(
    path: Path, skip_lines: int, decimal_comma: bool
) -> tuple[list[list[str]], list[int], bool]:
    """The columns, header included; each row's line; and whether the first has semicolons."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: not UTF-8 text; save the file as CSV in UTF-8, "
            "or name it .parquet if it is Parquet"
        ) from error
    lines = text.split("\n")
    filled = [index for index in range(skip_lines, len(lines)) if lines[index].strip(" \t,;")]
    if not filled:
        below = f" below line {skip_lines}" if skip_lines else ""
        raise InputError(f"{path}: the file is empty{below}; give a file with data")
    first_line = filled[0] + 1
    lines = [line if line.strip(" ") else "" for line in lines[filled[0] : filled[-1] + 1]]

    with TemporaryDirectory() as folder, _connect(path, "CSV or TSV") as connection:
        # DuckDB reads a copy: it refuses mixed line ends, and takes names for globs and URLs.
        copy = Path(folder, "table.csv")
        copy.write_text("\n".join(lines) + "\n", encoding="utf-8")
        query = _READ_CSV.format(separator=_separator_option(lines[0]) if decimal_comma else "")
        columns = _fetch_columns(connection.execute(query, [str(copy)]))
        rejected = connection.execute(
            "select line, csv_line, error_type from reject_errors order by line limit 1"
        ).fetchone()
    if rejected:
        raise _rejection(path, lines, first_line, *rejected)
    return _stripped(columns), _row_starts(lines, first_line, columns), ";" in lines[0]


def _separator_option(first_line: str) -> str:
    """Keep DuckDB from splitting at decimal commas, unless other commas show that it should."""
    if re.search(r"\D,|,\D", first_line):
        return ""
    separator = next((mark for mark in "\t|" if mark in first_line), ";")
    return f", delim = '{separator}'"


def _stripped(columns: list[list[str]]) -> list[list[str]]:
    return [[cell.strip() for cell in column] for column in columns]


def _row_starts(lines: list[str], first_line: int, columns: list[list[str]]) -> list[int]:
    starts, index = [], 0
    for row in zip(*columns, strict=True):
        # A blank line is an empty cell in a table of one column, and nothing in a wider one.
        while len(columns) > 1 and not lines[index]:
            index += 1
        starts.append(first_line + index)
        index += 1 + "".join(row).count("\n")
    return starts


def _rejection(
    path: Path, lines: list[str], first_line: int, record: int, source: str, kind: str
) -> InputError:
    # DuckDB's count leaves out line breaks inside quotes, so the text may lie further down.
    start = source.strip("\r\n").partition("\n")[0].rstrip("\r")
    index = next((at for at in range(record - 1, len(lines)) if lines[at] == start), record - 1)
    text, line = start[:60], first_line + index
    fault = {
        "TOO MANY COLUMNS": f"has more fields than line {first_line}",
        "MISSING COLUMNS": f"has fewer fields than line {first_line}",
    }.get(kind, f"cannot be split into fields ({kind.lower()})")
    remedy = "correct the line"
    if line - first_line < 20:
        remedy += f", or pass --skip-lines {line - 1} if it is the header"
    if all(part.strip("+- ").isdigit() for part in text.split(",")) and text.count(",") == 1:
        remedy = "pass --decimal-comma if it is one number, or correct the line"
    return InputError(f"{path}, line {line}: {text!r} {fault}; {remedy}")


def _fetch_columns(connection: "DuckDBPyConnection") -> list[list[str]]:
    return [[cell or "" for cell in column.tolist()] for column in connection.fetchnumpy().values()]


@contextmanager
def _connect(path: Path, file_format: str) -> Iterator["DuckDBPyConnection"]:
    try:
        import duckdb
    except ImportError as error:
        raise InputError(
            f'{path}: reading files needs DuckDB; run pip install ".[files]" in a clone of dpjax'
        ) from error
    try:
        with duckdb.connect(
            config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        ) as connection:
            yield connection
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{path}: not readable as {file_format} ({cause}); export it again"
        ) from error
