"""The types of column that a file may hold. A new one is a `Column` with an entry in `TYPES`."""

import datetime
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from dpjax.core.problems import Option, Phrase, Place
from dpjax.data.files.dates import PERIODS, Period, dates_by_row, period_start, starts_with_date
from dpjax.data.files.errors import refusal
from dpjax.data.files.numbers import LARGEST, label_number, too_large
from dpjax.data.files.table import Table

EPOCH, DAY = datetime.datetime(1970, 1, 1), datetime.timedelta(days=1)


@dataclass(frozen=True)
class Calendar:
    """The format of a file's dates, if the user stated it, and the period to round them down to."""

    date_format: str | None = None
    period: Period | None = None

    def __post_init__(self) -> None:
        if self.period not in (None, *PERIODS):
            raise ValueError(f"period must be one of {PERIODS}; got {self.period!r}")


_PLAIN = Calendar()


class Column:
    """One column of a table, with a number for each cell.

    Args:
        like: the same column in the file that was fitted, whose numbering this one keeps.

    Attributes:
        cells: float64, shape [rows]; NaN for an empty cell.
        is_dated: whether the calendar had any bearing on them.
    """

    holds: ClassVar[str]
    is_dated = False

    def __init__(
        self, table: Table, name: str, calendar: Calendar = _PLAIN, like: Any = None
    ) -> None:
        self.table, self.name, self.calendar, self.like = table, name, calendar, like
        self.cells = self.read()

    @classmethod
    def suits(cls, table: Table, name: str, calendar: Calendar) -> bool:
        """Whether a column of no stated type is of this one."""
        return False

    def read(self) -> np.ndarray:
        """The `cells`. It raises a `refusal` that names the first cell that it cannot read."""
        raise NotImplementedError

    def alone(self, cells: np.ndarray) -> np.ndarray:
        """Some cells [N], as a model takes them when they are the whole of y or x."""
        return cells

    def among_others(self, cells: np.ndarray) -> np.ndarray:
        """Likewise, as one column of an array [N, D]."""
        return self.alone(cells)

    def shown(self, cells: np.ndarray) -> list[Any]:
        """Likewise, as numbers or text for a report."""
        return self.alone(cells).tolist()

    def notes(self, cells: np.ndarray) -> list[str]:
        """What may surprise the user in the cells that are kept."""
        return []


class Numbers(Column):
    holds = "numbers"

    @classmethod
    def suits(cls, table: Table, name: str, calendar: Calendar) -> bool:
        return not table.holds_text(name)

    def read(self) -> np.ndarray:
        cells = self.table.numbers(self.name)
        for row in np.flatnonzero(np.abs(cells) > LARGEST)[:1]:
            raise refusal(self.table.place(int(row), self.name), *too_large(cells[row]))
        return cells


class Dates(Column):
    """The cells are days since 1970-01-01 in UTC, with times as fractions."""

    holds = "dates"
    is_dated = True

    @classmethod
    def suits(cls, table: Table, name: str, calendar: Calendar) -> bool:
        return starts_with_date(table, name, calendar.date_format)

    def read(self) -> np.ndarray:
        dates = dates_by_row(self.table, self.name, self.calendar.date_format)
        days, period = np.full(len(self.table), np.nan), self.calendar.period
        days[list(dates)] = [
            (period_start(date.date(), period) - EPOCH.date()).days
            if period
            else (date - EPOCH) / DAY
            for date in dates.values()
        ]
        return days

    def alone(self, cells: np.ndarray) -> np.ndarray:
        return np.round(cells * 86_400e6).astype(np.int64).astype("datetime64[us]")

    def among_others(self, cells: np.ndarray) -> np.ndarray:
        return cells

    def shown(self, cells: np.ndarray) -> list[Any]:
        """ISO dates, with times to the millisecond if any has one."""
        times = [EPOCH + datetime.timedelta(milliseconds=round(day * 86_400_000)) for day in cells]
        is_timed = (cells % 1).any()
        return [str(time if is_timed else time.date()) for time in times]


class Groups(Column):
    """The cells are places in `groups`.

    Cells that spell one number are one group. With a date format or a period, so are equal dates.

    Attributes:
        groups: each one's number or name; those of `like` come first.
        spellings: how each group was first written.
    """

    holds = "groups"

    def read(self) -> np.ndarray:
        table, texts = self.table, self.table.filled(self.name)
        if not texts:
            raise table.emptiness(self.name)
        self.is_dated = self.calendar != _PLAIN and Dates.suits(table, self.name, self.calendar)
        if self.is_dated:
            dates = Dates(table, self.name, self.calendar)
            texts = {row: dates.shown(dates.cells[[row]])[0] for row in texts}
        named: dict[int, str | float] = {
            row: text if (number := label_number(text, table.decimal)) is None else number
            for row, text in texts.items()
        }
        self.spellings = {named[row]: texts[row] for row in reversed(named)}
        self.groups: list[str | float] = []
        if self.like:
            self.spellings |= self.like.spellings
            self.groups += self.like.groups
        new = set(named.values()) - set(self.groups)
        self.groups += sorted(new, key=lambda group: (isinstance(group, str), group))
        places = {group: place for place, group in enumerate(self.groups)}
        cells = np.full(len(table), np.nan)
        cells[list(named)] = [places[group] for group in named.values()]
        return cells

    def alone(self, cells: np.ndarray) -> np.ndarray:
        """Each group's number if all the fitted groups are numbers, and otherwise its name."""
        known = {each for each in self.groups if not isinstance(each, str) and abs(each) < 2**53}
        if known.issuperset((self.like or self).groups):
            # Any number that no group has stands for a new group.
            new = next(number for number in range(len(known) + 1) if number not in known)
            labels = np.array([each if each in known else new for each in self.groups], float)
        else:
            labels = np.array([self.spellings[each] for each in self.groups], object)
        return labels[cells.astype(int)]

    def notes(self, cells: np.ndarray) -> list[str]:
        seen: dict[str, str] = {}
        for name in (str(self.groups[code]) for code in np.unique(cells).astype(int)):
            letters = "".join(filter(str.isprintable, "".join(name.casefold().split())))
            if (first := seen.setdefault(letters, name)) != name and not self.like:
                pair = f"{first[:40]!r} and {name[:40]!r}"
                return [f"{pair} count as different groups; respell one to join them"]
        return []


TYPES: dict[str, type[Column]] = {"date": Dates, "number": Numbers, "group": Groups}
"""By the name that users give. A column of no stated type is of the first that suits it."""


def read_column(
    table: Table, name: str, stated: str | None, calendar: Calendar, like: Column | None = None
) -> Column:
    """The column that `name` means, as the `stated` type or else as its cells suggest."""
    name = table.column_name(name)
    suitable = (kind for kind in TYPES.values() if kind.suits(table, name, calendar))
    kind = TYPES[stated] if stated else next(suitable, None)
    if kind is None:
        row, text = next(iter(table.filled(name).items()))
        raise refusal(
            table.place(row, name),
            f"{text!r} is neither a number nor a date",
            Phrase("write numbers without units, or pass ", Option("date_format")),
            Phrase(", or for groups ", Option("types", {name: "group"})),
        )
    if like is not None and kind is not type(like):
        cause = f"column {name!r} must hold {like.holds}, as in {like.table.path}"
        raise refusal(Place(table.path), cause)
    return kind(table, name, calendar, like)
