"""The complete rows in several columns of a user's table."""

import datetime
import re
from argparse import Namespace
from collections.abc import Iterator

import numpy as np

from dpjax.cli.errors import InputError
from dpjax.cli.grouping import dates_by_row
from dpjax.cli.priors import LARGEST
from dpjax.cli.report import counted, plain
from dpjax.cli.table import read_table

_EPOCH, _DAY = datetime.datetime(1970, 1, 1), datetime.timedelta(days=1)


def date_of(days: float) -> datetime.datetime:
    """The date behind a covariate's value, to the millisecond."""
    return _EPOCH + datetime.timedelta(milliseconds=round(days * 86_400_000))


class Columns:
    """The `--y` and `--x` columns of a file.

    Attributes:
        names, covariates: the names of the `--y` columns and of the `--x` columns.
        dated: the covariates that hold dates, which become days since 1970-01-01.
        rows: the table's rows that have no empty cell in these columns.
        values, points: their numbers for `--y` and for `--x`, each of shape [rows, columns].
    """

    def __init__(self, file: str, options: Namespace) -> None:
        self.table = read_table(file, decimal=options.decimal, skip_lines=options.skip_lines)
        self.names = [self.table.column_name(name) for name in options.y]
        self.covariates = [self.table.column_name(name) for name in options.x]
        self.dated: list[str] = []
        self._refuse_repeats()
        cells = np.column_stack(
            [self.table.numbers(name) for name in self.names]
            + [self._covariate(name, options.date_format) for name in self.covariates]
        )
        if options.date_format and not self.dated:
            raise InputError(
                f"{file}: no --x column starts with a date in the format {options.date_format}; "
                "correct --date-format, or drop it"
            )
        for row, column in np.argwhere(np.abs(cells) > LARGEST)[:1]:
            raise InputError(
                f"{self.table.place(row, (self.names + self.covariates)[column])}: "
                f"{cells[row, column]:g} is beyond "
                f"the limit of {LARGEST:g}; correct it, or rescale the column"
            )
        self.rows = np.flatnonzero(~np.isnan(cells).any(axis=1))
        if not len(self.rows):
            flags = "--y or --x" if self.covariates else "--y"
            raise InputError(
                f"{file}: every row has an empty cell in {flags}; choose fewer columns"
            )
        self.values, self.points = np.hsplit(cells[self.rows], [len(self.names)])

    @property
    def y(self) -> np.ndarray:
        """The values as a model takes them: scalars if there is one column."""
        return self.values[:, 0] if len(self.names) == 1 else self.values

    @property
    def x(self) -> np.ndarray | None:
        """Likewise the covariates, if there are any."""
        return self.as_x(self.points) if self.covariates else None

    def as_x(self, points: np.ndarray) -> np.ndarray:
        return points[:, 0] if len(self.covariates) == 1 else points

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

    def _refuse_repeats(self) -> None:
        for flag, names in [("--y", self.names), ("--x", self.covariates)]:
            for name in names:
                if names.count(name) > 1:
                    raise InputError(f"{flag} names the column {name!r} twice; give each once")
        for name in self.names:
            if name in self.covariates:
                raise InputError(f"the column {name!r} is in both --y and --x; drop it from one")

    def _covariate(self, name: str, date_format: str | None) -> np.ndarray:
        if dates := dates_by_row(self.table, name, date_format):
            self.dated.append(name)
            days = np.full(len(self.table), np.nan)
            days[list(dates)] = [(date - _EPOCH) / _DAY for date in dates.values()]
            return days
        if self.table.holds_text(name):
            row, text = next(iter(self.table.filled(name).items()))
            raise InputError(
                f"{self.table.place(row, name)}: {text!r} is neither a number nor a date; write "
                "numbers without units and categories as columns of 0 and 1, or pass --date-format"
            )
        return self.table.numbers(name)

    def _position(self, row: np.integer) -> str:
        return f"{self.table.position_unit} {self.table.positions[int(row)]}"
