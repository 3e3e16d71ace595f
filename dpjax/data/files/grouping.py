"""Rows to intervals, by the values of one column."""

import datetime
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from dpjax.data.files.dates import (
    Period,
    in_utc,
    may_be_dates,
    parse_dates,
    period_label,
    period_start,
    period_starts,
)
from dpjax.data.files.errors import refusal
from dpjax.data.files.numbers import DecimalMark, label_number, looks_numeric
from dpjax.data.files.table import Table


@dataclass(frozen=True)
class Interval:
    """A label, the indices of its rows in the file's order, and any start or number."""

    label: str
    rows: np.ndarray
    date: datetime.datetime | None = None
    number: float | None = None


def group_rows(
    table: Table, column: str, *, period: Period | None = None, date_format: str | None = None
) -> list[Interval]:
    """One interval for each value of `column`, or for each calendar `period`.

    Dates come in time order, numbers in numeric order, and other labels in order of first
    appearance. Periods with no rows stay as empty intervals. Weeks start on Monday.
    """
    column = table.column_name(column)
    groups: dict[str, list[int]] = defaultdict(list)
    for row, label in enumerate(table.labels(column)):
        if label:
            groups[label].append(row)
        elif any(texts[row] for texts in table.cells):
            raise refusal(
                table.place(row, column),
                "an empty cell puts the row in no interval",
                "fill it in, or delete the row",
            )
    if not groups:
        raise table.emptiness(column)

    if not (period or date_format):
        numeric = all(map(looks_numeric, groups))
        if numeric and (intervals := _by_number(groups, table.decimal_mark(column))):
            return intervals
        if not may_be_dates(groups):
            return [Interval(label, _indices(rows)) for label, rows in groups.items()]
    dates = parse_dates(table, column, groups, date_format)
    return _by_period(groups, dates, period) if period else _by_instant(groups, dates)


def _by_number(groups: dict[str, list[int]], decimal: DecimalMark) -> list[Interval] | None:
    spellings = defaultdict(list)
    for label in groups:
        if (number := label_number(label, decimal)) is None:
            return None
        spellings[number].append(label)
    return [
        Interval(
            labels[0], _indices(row for label in labels for row in groups[label]), number=number
        )
        for number, labels in sorted(spellings.items())
    ]


def _by_instant(groups: dict[str, list[int]], dates: list[datetime.datetime]) -> list[Interval]:
    merged = defaultdict(list)
    for date, rows in zip(dates, groups.values(), strict=True):
        merged[in_utc(date)].extend(rows)
    has_times = any(date.time() != datetime.time() for date in merged)
    return [
        Interval(str(date if has_times else date.date()), _indices(rows), date)
        for date, rows in sorted(merged.items())
    ]


def _by_period(
    groups: dict[str, list[int]], dates: list[datetime.datetime], period: Period
) -> list[Interval]:
    merged = defaultdict(list)
    for date, rows in zip(dates, groups.values(), strict=True):
        merged[period_start(date.date(), period)].extend(rows)
    starts = period_starts(min(merged), max(merged), period)
    return [
        Interval(
            period_label(start, period),
            _indices(merged[start]),
            datetime.datetime.combine(start, datetime.time()),
        )
        for start in starts
    ]


def _indices(rows: Iterable[int]) -> np.ndarray:
    return np.array(sorted(rows), dtype=np.intp)
