"""The complete rows in several columns of a user's table."""

import re
from argparse import Namespace
from collections.abc import Iterator

import numpy as np

from dpjax.cli.errors import InputError
from dpjax.cli.priors import LARGEST
from dpjax.cli.report import counted, plain
from dpjax.cli.table import read_table


class Columns:
    """The `--y` columns of a file.

    Attributes:
        rows: the table's rows that have no empty cell in these columns.
        values: their numbers, shape [rows, columns].
    """

    def __init__(self, file: str, options: Namespace) -> None:
        self.table = read_table(file, decimal=options.decimal, skip_lines=options.skip_lines)
        self.names = [self.table.column_name(name) for name in options.y]
        for name in self.names:
            if self.names.count(name) > 1:
                raise InputError(f"--y names the column {name!r} twice; give each once")
        cells = np.stack([self.table.numbers(name) for name in self.names], axis=1)
        for row, column in np.argwhere(np.abs(cells) > LARGEST)[:1]:
            raise InputError(
                f"{self.table.place(row, self.names[column])}: {cells[row, column]:g} is beyond "
                f"the limit of {LARGEST:g}; correct it, or rescale the column"
            )
        self.rows = np.flatnonzero(~np.isnan(cells).any(axis=1))
        if not len(self.rows):
            raise InputError(f"{file}: every row has an empty cell in --y; choose fewer columns")
        self.values = cells[self.rows]

    @property
    def y(self) -> np.ndarray:
        """The values as a model takes them: scalars if there is one column."""
        return self.values[:, 0] if len(self.names) == 1 else self.values

    @property
    def num_skipped(self) -> int:
        return len(self.table) - len(self.rows)

    def located(self, text: str) -> str:
        """The library's text, with the file's lines in place of its row numbers."""
        return re.sub(r"\brow (\d+)", lambda row: self._position(self.rows[int(row[1])]), text)

    def notes(self) -> Iterator[str]:
        if self.num_skipped:
            first = np.setdiff1d(np.arange(len(self.table)), self.rows)[0]
            yield (
                f"skipped {counted(self.num_skipped, 'row')} with an empty cell in "
                f"{plain(str(self.table.path), 200)}, first at {self._position(first)}"
            )

    def _position(self, row: np.integer) -> str:
        return f"{self.table.position_unit} {self.table.positions[int(row)]}"
