"""A column's samples, split into the intervals that `dpjax track` steps through."""

import datetime
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from dpjax.cli.arguments.common import SAMPLE_LIMIT
from dpjax.cli.errors import InputError
from dpjax.cli.feeds import Column
from dpjax.cli.report import plain
from dpjax.cli.wording import message_of
from dpjax.data.files.dates import date_columns, dates_at
from dpjax.data.files.errors import ReadError
from dpjax.data.files.grouping import group_rows
from dpjax.data.files.numbers import label_number


@dataclass(frozen=True, eq=False)
class Batch:
    """An interval's samples. With `--by`, its `key` is the ISO time or number that orders it."""

    label: str
    values: np.ndarray
    date: datetime.datetime | None = None
    key: Any = None


def split(column: Column, options: Namespace, earlier: int) -> tuple[list[Batch], list[str]]:
    """The intervals of a file that follows so many `earlier` samples, and any notes."""
    if options.batch:
        return _batches(column, options.batch, earlier, options.date_format)
    groups = group_rows(
        column.table, options.by, period=options.period, date_format=options.date_format
    )
    batches = []
    for group in groups:
        cells = column.cells[group.rows]
        is_whole = ~np.isnan(cells).any(tuple(range(1, cells.ndim)))
        key = group.date.isoformat() if group.date else group.number
        batches.append(Batch(group.label, cells[is_whole], group.date, key))
    return batches, []


def require_within_limit(batches: list[Batch], file: str) -> None:
    largest = max(batches, key=lambda batch: len(batch.values))
    if len(largest.values) > SAMPLE_LIMIT:
        raise InputError(
            f"{file}: the interval {largest.label!r} has over {SAMPLE_LIMIT:,} samples; "
            "choose shorter intervals"
        )


def dates_of(batches: list[Batch]) -> list[str | None]:
    """In ISO form, with times only if some batch has one."""
    timed = any(batch.date and batch.date.time() != datetime.time() for batch in batches)
    dates = [batch.date if timed or not batch.date else batch.date.date() for batch in batches]
    return [date.isoformat() if date else None for date in dates]


def axis_of(batches: list[Batch], total: int, options: Namespace) -> tuple[Any, str]:
    """Where a plot puts the batches, which end with sample `total`; and its axis's name."""
    if all(batch.date for batch in batches):
        return [batch.date for batch in batches], ""
    if options.batch:
        ends = np.cumsum([len(batch.values) for batch in batches])
        return total - ends[-1] + ends, "sample"
    return [plain(each.label, 16) for each in batches], plain(options.by)


def row_order(column: Column, batches: list[Batch], options: Namespace) -> tuple[str, list[Any]]:
    """What orders the samples and, if that is "date" or "number", each one's ISO time or number."""
    table, rows = column.table, column.rows.tolist()
    if batches[0].date:
        name = options.by or _date_names(column, options.date_format)[0]
        try:
            dates = dates_at(table, table.column_name(name), rows, options.date_format)
        except ReadError:
            if options.by:
                raise
            # Batches need only the dates of their last rows, and the others may be faulty.
            return "file", []
        return "date", [date.isoformat() for date in dates]
    if batches[0].key is None:
        return "text" if options.by else "file", []
    labels, mark = table.labels(options.by), table.decimal_mark(table.column_name(options.by))
    return "number", [label_number(labels[row], mark) for row in rows]


def _batches(
    column: Column, size: int, earlier: int, date_format: str | None
) -> tuple[list[Batch], list[str]]:
    # The first may be the rest of a batch that the last file began.
    starts = range(-(earlier % size), len(column.rows), size)
    batches = [column.rows[max(start, 0) : start + size] for start in starts]
    dates: Sequence[datetime.datetime | None]
    try:
        dates, notes = _dates(column, [int(rows[-1]) for rows in batches], date_format), []
    except (InputError, ReadError) as error:
        # The dates only label the result, so a fault in them need not prevent it.
        dates, notes = [], [f"the batches have no dates: {message_of(error)}"]
    return [
        Batch(
            f"{earlier + start + 1}-{earlier + max(start, 0) + len(rows)}", column.cells[rows], date
        )
        for start, rows, date in zip(starts, batches, dates or [None] * len(starts), strict=True)
    ], notes


def _date_names(column: Column, date_format: str | None) -> list[str]:
    return [name for name in date_columns(column.table, date_format) if name not in column.names]


def _dates(column: Column, rows: list[int], date_format: str | None) -> list[datetime.datetime]:
    """The dates of `rows`, if the table has just one column of dates."""
    table = column.table
    names = _date_names(column, date_format)
    if date_format and not names:
        raise InputError(f"no column fits --date-format {date_format!r}")
    if len(names) != 1:
        return []
    dates = dates_at(table, names[0], rows, date_format)
    for row, (earlier, later) in zip(rows[1:], pairwise(dates), strict=True):
        if later < earlier:
            raise InputError(
                f"{table.place(row, names[0])}: time runs backward here, and --batch follows the "
                "file's order; sort the file, or use --by for time order"
            )
    return dates
