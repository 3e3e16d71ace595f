"""The columns that `--y` and `--x` ask for."""

from argparse import Namespace
from typing import Any

import numpy as np

from dpjax.cli.arguments.fit import GROUP_MODELS
from dpjax.cli.errors import InputError
from dpjax.cli.feeds import table_of
from dpjax.cli.report import plain
from dpjax.data.columns import Calendar, read_column
from dpjax.data.files.table import Table
from dpjax.data.frames import Frame, complete_rows, reading_notes


class Columns:
    """The complete rows in the `--y` and `--x` columns of a file.

    Args:
        like: those of the fitted file, whose types and groups this one keeps.
        table: the file's, if it is already open.

    Attributes:
        names, covariates: the names of the `--y` columns and of the `--x` columns.
        rows: the table's rows that have no empty cell in these columns.
        values, points: their cells for `--y` and for `--x`, each of shape [rows, columns].
        frames: y, and any x, with the names that a saved fit should know.
        y, x: the same as arrays; x is None if there are no covariates.
        has_places: whether `points` are places in a plane.
        groups: for a model of groups, their names; `points` holds places in this list.
    """

    def __init__(
        self,
        file: str,
        options: Namespace,
        like: "Columns | None" = None,
        table: Table | None = None,
    ) -> None:
        table = self.table = table or table_of(file, options, options.y + options.x)
        self.names = [table.column_name(name) for name in options.y]
        self.covariates = [table.column_name(name) for name in options.x]
        self._refuse_repeats()
        calendar = Calendar(options.date_format, options.period)
        stated = "group" if options.model in GROUP_MODELS else None
        y_columns = [read_column(table, name, "number", calendar) for name in self.names]
        self.x_columns: list[Any] = [
            read_column(table, name, stated, calendar, like.x_columns[place] if like else None)
            for place, name in enumerate(self.covariates)
        ]
        self._refuse_unused(calendar)
        self.has_places = options.model == "spatial-gamma" and len(self.covariates) == 2
        if self.has_places and any(column.is_dated for column in self.x_columns):
            raise InputError(
                f"{file}: with --model spatial-gamma, two --x columns are a place's coordinates, "
                "but one holds dates; pass that one alone"
            )
        self._columns = y_columns + self.x_columns
        self.rows = complete_rows(self._columns)
        if not len(self.rows):
            flags = "--y or --x" if self.covariates else "--y"
            raise InputError(
                f"{file}: every row has an empty cell in {flags}; choose fewer columns"
            )
        cells = np.column_stack([column.cells[self.rows] for column in self._columns])
        self.values, self.points = np.hsplit(cells, [len(self.names)])
        self.frames = [Frame(each, self.rows) for each in (y_columns, self.x_columns) if each]
        self.y = np.asarray(self.frames[0])
        self.x = np.asarray(self.frames[1]) if self.covariates else None
        self.groups = self.x_columns[0].groups if stated else []

    @property
    def codes(self) -> np.ndarray:
        """Each row's place in `groups`."""
        return self.points[:, 0].astype(int)

    @property
    def num_skipped(self) -> int:
        return len(self.table) - len(self.rows)

    def position(self, row: int) -> str:
        """Where a row of y and x is in the file."""
        return self.table.position(int(self.rows[row]))

    def notes(self) -> list[str]:
        return reading_notes(self._columns, self.rows, plain(str(self.table.path), 200))

    def _refuse_repeats(self) -> None:
        for flag, names in [("--y", self.names), ("--x", self.covariates)]:
            for name in names:
                if names.count(name) > 1:
                    raise InputError(f"{flag} names the column {name!r} twice; give each once")
        for name in self.names:
            if name in self.covariates:
                raise InputError(f"the column {name!r} is in both --y and --x; drop it from one")

    def _refuse_unused(self, calendar: Calendar) -> None:
        if any(column.is_dated for column in self.x_columns):
            return
        file = self.table.path
        if calendar.date_format:
            raise InputError(
                f"{file}: no --x column starts with a date in the format {calendar.date_format}; "
                "correct --date-format, or drop it"
            )
        if calendar.period:
            raise InputError(f"{file}: --period rounds dates, but no --x column has any; drop it")
