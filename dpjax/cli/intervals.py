"""A column's samples, split into the intervals that `dpjax track` steps through."""

import datetime
from argparse import Namespace
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from dpjax.cli.arguments import SAMPLE_LIMIT
from dpjax.cli.errors import InputError
from dpjax.cli.feeds import Column
from dpjax.cli.grouping import Interval, date_columns, dates_at, group_rows


def split(column: Column, options: Namespace) -> tuple[list[Interval], list[str]]:
    """The intervals, with only the rows that hold samples, and any notes for the user."""
    if options.batch:
        return _batches(column, options.batch, options.date_format)
    groups = group_rows(
        column.table, options.by, period=options.period, date_format=options.date_format
    )
    intervals = [
        Interval(group.label, group.rows[~np.isnan(column.cells[group.rows])], group.date)
        for group in groups
    ]
    largest = max(intervals, key=lambda interval: len(interval.rows))
    if len(largest.rows) > SAMPLE_LIMIT:
        raise InputError(
            f"{column.table.path}: the interval {largest.label!r} has over {SAMPLE_LIMIT:,} "
            "samples; choose shorter intervals"
        )
    return intervals, []


def _batches(
    column: Column, size: int, date_format: str | None
) -> tuple[list[Interval], list[str]]:
    starts = range(0, len(column.rows), size)
    batches = [column.rows[start : start + size] for start in starts]
    dates: Sequence[datetime.datetime | None]
    try:
        dates, notes = _dates(column, [int(rows[-1]) for rows in batches], date_format), []
    except InputError as error:
        # The dates only label the result, so a fault in them need not prevent it.
        dates, notes = [], [f"the batches have no dates: {error}"]
    intervals = [
        Interval(f"{start + 1}-{start + len(rows)}", rows, date)
        for start, rows, date in zip(starts, batches, dates or [None] * len(starts), strict=True)
    ]
    return intervals, notes


def _dates(column: Column, rows: list[int], date_format: str | None) -> list[datetime.datetime]:
    """The dates of `rows`, if the table has just one column of dates."""
    table = column.table
    names = [name for name in date_columns(table, date_format) if name != column.name]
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
