"""Where a command's samples come from: a column of a table, or a pipe."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from dpjax.cli import interrupts
from dpjax.cli.errors import InputError
from dpjax.cli.report import counted
from dpjax.data.columns import Numbers
from dpjax.data.files.pipe import Pipe
from dpjax.data.files.table import Table, open_table


class Feed(Protocol):
    """Samples that may still be arriving."""

    names: list[str]

    def more(self, seen: int, most: int, seconds: float = 0) -> np.ndarray:
        """The samples from the first on: over `seen` of them unless they have ended, up to `most`.

        While samples keep coming, they are gathered for `seconds` more.
        """

    def num_skipped(self, used: int | None) -> int:
        """The empty cells or lines to report, if only the first `used` samples were needed."""

    def review(self, used: int | None) -> list[str]:
        """Notes on how the first `used` samples were read. It refuses them if that is in doubt."""


class Column:
    """The numbers in one column of the user's table, and the row of each."""

    def __init__(self, options: Namespace, usual: str | None = None) -> None:
        """Without `--column`, the `usual` one is read if the table has it."""
        self.table = table_of(
            options.file, options, [options.column or usual, vars(options).get("by")]
        )
        known = options.column is None and usual in self.table.columns
        self.name = self.table.column_name(usual if known else options.column)
        self.names, self.cells = [self.name], Numbers(self.table, self.name).cells
        self.rows = np.flatnonzero(~np.isnan(self.cells))
        self.values = self.cells[self.rows]


class Vectors(Column):
    """Several columns, with `cells` and `values` [rows, D]. Only whole rows count.

    Attributes:
        name: the first column's, by which a message finds a row.
    """

    def __init__(self, options: Namespace, requested: Sequence[str | None]) -> None:
        self.table = table_of(options.file, options, [*requested, vars(options).get("by")])
        self.names = [self.table.column_name(name) for name in requested]
        if len(set(self.names)) < len(self.names):
            raise InputError("--column names one column twice; give each once")
        self.cells = np.stack([Numbers(self.table, name).cells for name in self.names], axis=1)
        self.name, self.rows = self.names[0], np.flatnonzero(~np.isnan(self.cells).any(1))
        if not len(self.rows):
            raise InputError("no row has a number in every --column; run them one at a time")
        self.values = self.cells[self.rows]

    @property
    def notes(self) -> list[str]:
        partial = int(np.sum(~np.isnan(self.cells).all(1))) - len(self.rows)
        note = f"left out {counted(partial, 'row')} with a number in only some of the columns"
        return [*self.table.notes, *[note] * bool(partial)]


class Columns:
    """The rows that have a number in every chosen column: shape [N] for one, else [N, D]."""

    def __init__(self, options: Namespace) -> None:
        self._read = Vectors(options, options.column or [None])
        self.names = self._read.names
        self._values = self._read.values if len(self.names) > 1 else self._read.values[:, 0]

    def more(self, seen: int, most: int, seconds: float = 0) -> np.ndarray:
        return self._values[:most]

    def num_skipped(self, used: int | None) -> int:
        return int(np.isnan(self._read.cells).sum())

    def review(self, used: int | None) -> list[str]:
        return self._read.notes


def feed_of(options: Namespace) -> Feed:
    if options.file != "-":
        return Columns(options)
    if sys.stdin is None:
        raise InputError("standard input is closed; pipe numbers into it, or give a file")
    return Pipe(sys.stdin.fileno(), options.decimal, options.skip_lines, interrupts.check)


def table_of(file: str, options: Namespace, wanted: Sequence[str | None]) -> Table:
    try:
        return open_table(
            file,
            decimal=options.decimal,
            skip_lines=options.skip_lines,
            delimiter=options.delimiter,
            wanted=[name for name in wanted if name],
        )
    except OSError as error:
        raise InputError(
            f"{file}: {error.strerror}; give the path of a CSV, TSV or Parquet file"
        ) from error
    except ImportError as error:
        raise InputError(str(error)) from error
