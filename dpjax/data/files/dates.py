"""How a column spells dates, and the calendar's periods."""

import datetime
import re
from collections import defaultdict
from collections.abc import Collection
from typing import Literal

from dpjax.core.problems import Option, Phrase
from dpjax.data.files.errors import refusal
from dpjax.data.files.numbers import is_missing, parse_number
from dpjax.data.files.table import Table

Period = Literal["day", "week", "month", "year"]
PERIODS: tuple[Period, ...] = ("day", "week", "month", "year")

_LABEL_LENGTHS = {"day": 10, "week": 10, "month": 7, "year": 4}
_DAY_FORMATS = (
    *(mark.join(order) for mark in "/.-" for order in (["%d", "%m", "%Y"], ["%m", "%d", "%Y"])),
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%d-%b-%Y", "%Y-%m"),
    *(form.format(name) for name in ("%b", "%B") for form in ("%d {} %Y", "{} %d, %Y", "{} %Y")),
)
_ISO = "ISO 8601"
_FORMATS = (_ISO, *(day + time for day in _DAY_FORMATS for time in ("", " %H:%M", " %H:%M:%S")))
_DATE_SHAPE = re.compile(r"\d{1,4}([-/])(\d\d?|[A-Za-z]{3})\1\d{2,4}\b|\d\d\.\d\d\.\d\d")


def date_columns(table: Table, date_format: str | None = None) -> list[str]:
    """The columns whose first entry is a date; a plain number counts only in `date_format`."""

    def is_date(label: str) -> bool:
        if date_format:
            return _parse_date(label, date_format) is not None
        return _looks_dated(label)

    firsts = (next(filter(None, texts), "") for texts in table.cells)
    return [name for name, first in zip(table.columns, firsts, strict=True) if is_date(first)]


def dates_at(
    table: Table, column: str, rows: list[int], date_format: str | None = None
) -> list[datetime.datetime]:
    """The dates in some rows of `column`."""
    labels = table.labels(column)
    # A spread of other rows helps to settle whether the day or the month comes first.
    others = (row for row in range(0, len(labels), 1 + len(labels) // 1000) if labels[row])
    groups = {labels[row]: [row] for row in sorted({*rows, *others})}
    dates = dict(zip(groups, parse_dates(table, column, groups, date_format), strict=True))
    return [in_utc(dates[labels[row]]) for row in rows]


def starts_with_date(table: Table, column: str, date_format: str | None = None) -> bool:
    first = next((text for text in table.labels(column) if not is_missing(text)), "")
    return _looks_dated(first) or bool(date_format and _parse_date(first, date_format))


def dates_by_row(
    table: Table, column: str, date_format: str | None = None
) -> dict[int, datetime.datetime]:
    """The date in every filled cell."""
    groups: dict[str, list[int]] = defaultdict(list)
    for row, label in table.filled(column).items():
        groups[label].append(row)
    if not groups:
        raise table.emptiness(column)
    dates = parse_dates(table, column, groups, date_format)
    return {
        row: in_utc(date) for date, rows in zip(dates, groups.values(), strict=True) for row in rows
    }


def may_be_dates(labels: Collection[str]) -> bool:
    """Whether the first label is a date, or any has the shape of one."""
    return bool(_formats_of(next(iter(labels))) or any(map(_DATE_SHAPE.match, labels)))


def _looks_dated(label: str) -> bool:
    return parse_number(label) is None and bool(_formats_of(label) or _DATE_SHAPE.match(label))


def in_utc(date: datetime.datetime) -> datetime.datetime:
    return date.astimezone(datetime.UTC).replace(tzinfo=None) if date.tzinfo else date


def period_starts(first: datetime.date, last: datetime.date, period: Period) -> list[datetime.date]:
    """The first day of every period from the one that holds `first` to the one with `last`."""
    days = range(first.toordinal(), last.toordinal() + 1)
    return sorted({period_start(datetime.date.fromordinal(day), period) for day in days})


def period_label(start: datetime.date, period: Period) -> str:
    return start.isoformat()[: _LABEL_LENGTHS[period]]


def period_start(day: datetime.date, period: Period) -> datetime.date:
    if period == "week":
        return day - datetime.timedelta(days=day.weekday())
    if period == "month":
        return day.replace(day=1)
    return day.replace(month=1, day=1) if period == "year" else day


def parse_dates(
    table: Table, column: str, groups: dict[str, list[int]], date_format: str | None
) -> list[datetime.datetime]:
    """Each label's date, in the one reading that fits the whole column."""
    formats = [date_format] if date_format else _formats_of(next(iter(groups)))
    readings: dict[str, list[datetime.datetime]] = {form: [] for form in formats}
    for label, rows in groups.items():
        tried = next(iter(readings), None)
        for form in list(readings):
            if date := _parse_date(label, form):
                readings[form].append(date)
            else:
                del readings[form]
        if not readings:
            expected = f"a date in the format {tried}" if tried else "a date in a known format"
            raise refusal(
                table.place(rows[0], column),
                f"{label!r} is not {expected}",
                Phrase("correct it, or pass ", Option("date_format")),
                " with the format, such as '%d/%m/%y'",
            )
    (form, dates), *others = readings.items()
    for other_form, other_dates in others:
        for (label, rows), date, other in zip(groups.items(), dates, other_dates, strict=True):
            if date != other:
                raise refusal(
                    table.place(rows[0], column),
                    f"{label!r} may be {date.date()} or {other.date()}",
                    Phrase("pass ", Option("date_format", form)),
                    Phrase(" or ", Option("date_format", other_form)),
                )
    return dates


def _formats_of(label: str) -> list[str]:
    return [form for form in _FORMATS if _parse_date(label, form)]


def _parse_date(label: str, form: str) -> datetime.datetime | None:
    try:
        if form == _ISO:
            return datetime.datetime.fromisoformat(label)
        return datetime.datetime.strptime(label, form)
    except (ValueError, re.error):  # strptime raises re.error for a directive given twice
        return None
