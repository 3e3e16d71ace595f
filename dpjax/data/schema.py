"""What kind of thing each column of a table holds."""

import datetime
import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from dpjax.core.problems import Option, Phrase, Problem, Row
from dpjax.core.pytree import Pytree, static
from dpjax.core.warning import warn
from dpjax.data.files.dates import may_be_dates
from dpjax.data.files.numbers import LARGEST, is_missing
from dpjax.data.sheets import Cells, day_of, number_of

LEVELLED = "binary", "category", "ordinal"
RANGES = {
    "real": "",
    "positive": "0 or more",
    "proportion": "from 0 to 1",
    "count": "0, 1, 2 and so on",
    "date": "",
}
TYPES = (*RANGES, *LEVELLED)

_FEW_VALUES, _LARGEST_TYPICAL_COUNT = 10, 20
_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid)|id[\W_].*|row_?names?|index|unnamed: \d+|__index_level_\d+__|)"
    r"|.*[a-z]I[Dd]"
)
_WITH_UNIT = re.compile(r"[-+]?([$€£¥₹]?) ?[-+]?\d[\d.,]* ?([%$€£°]|[^\W\d]{0,4})")


class Variable(Pytree):
    """A column's `name`, its `type`, and any `levels` in order.

    Attributes:
        is_whole: whether its values were all whole numbers, or whole days.
    """

    name: str = static()
    type: str = static()
    levels: tuple[Any, ...] = static(default=())
    is_whole: bool = static(default=False)

    @property
    def labels(self) -> list[str]:
        """The levels as text."""
        return [f"{each:.15g}" if isinstance(each, float) else str(each) for each in self.levels]

    def read(self, cells: Cells, *, is_bound: bool = False) -> np.ndarray:
        """Numbers, days or places in `levels`; NaN for a gap, and -1 for a level never seen.

        An upper bound may be infinite.
        """
        if self.levels:
            places = {_key(level): place for place, level in enumerate(self.levels)}
            return cells.each(lambda value: places.get(_key(value), -1))
        values = cells.each(day_of) if self.type == "date" else cells.numbers().copy()
        faulty = np.isnan(values) & cells.present
        if faulty.any():
            faulty &= cells.each(lambda value: is_missing(str(value))) != 1
        if faulty.any():
            wanted = "a date such as 2024-12-31" if self.type == "date" else "a number"
            remedy = (
                "correct it, empty the cell, or pass ",
                Option("types", {self.name: "category"}),
            )
            raise cells.refusal(faulty, f"which is not {wanted}", *remedy)
        if (huge := (abs(values) > LARGEST) & ~(is_bound & (values == np.inf))).any():
            raise cells.refusal(huge, f"beyond the limit of {LARGEST:g}", "correct or empty it")
        return values

    def outside(self, values: np.ndarray) -> np.ndarray:
        """Which of some values that were `read` the type rules out."""
        if not RANGES.get(self.type):
            return np.zeros(np.shape(values), bool)
        above = {"proportion": values > 1, "count": values % 1 > 0}.get(self.type, False)
        return (values < 0) | above

    def rounded(self, values: np.ndarray) -> np.ndarray:
        """Whole, if the column's own were; a positive value does not become 0."""
        least = np.where((values > 0) & (self.type == "positive"), 1, -np.inf)
        return np.maximum(np.round(values), least) if self.is_whole else values

    def shown(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `read`; levels may have no gaps."""
        if self.levels:
            is_number = all(isinstance(level, float) for level in self.levels)
            return np.array(self.levels, float if is_number else object)[values.astype(int)]
        if self.type == "date":
            times = np.round(np.nan_to_num(values) * 86_400e6).astype("datetime64[us]")
            return np.where(np.isnan(values), np.datetime64("NaT", "us"), times)
        return values

    def warn_of_unseen(self, cells: Cells, codes: np.ndarray, outcome: str) -> None:
        if not self.levels or not (unseen := codes == -1).any():
            return
        row, count = int(np.argmax(unseen)), int(unseen.sum())
        value, labels = cells.values[row], self.labels
        if isinstance(value, float) and all(isinstance(each, float) for each in self.levels):
            value, nearest = float(value), labels[np.argmin(abs(np.array(self.levels) - value))]
        else:
            folded = {label.casefold(): label for label in labels}
            nearest = folded[difflib.get_close_matches(str(value).casefold(), folded, 1, 0)[0]]
        cause = Phrase(
            Row(row),
            f" of column {self.name!r} has {value!r:.60}, a level that the fit never saw",
            f" ({count:,} such cells)" * (count > 1) + f"; the nearest is {nearest!r:.60}",
        )
        warn(Problem(cause, outcome))


def variable_of(cells: Cells, kind: Any) -> Variable:
    """The column as that type, or with that list of ordered levels."""
    name = cells.name
    if isinstance(kind, Sequence) and not isinstance(kind, str):
        levels = tuple(map(_level, kind))
        if len(set(map(_key, levels))) < max(len(levels), 2):
            raise ValueError(f"the order of {name!r} must list two or more levels, each once")
        variable = Variable(name, "ordinal", levels)
        if (unlisted := variable.read(cells) == -1).any():
            raise cells.refusal(unlisted, "which its stated order lacks", "correct one of them")
        return variable
    if kind not in TYPES:
        raise ValueError(f"the type of {name!r} must be one of {', '.join(TYPES)}; got {kind!r}")
    if kind in LEVELLED:
        return _levelled(cells, kind)
    values = Variable(name, kind).read(cells)
    variable = Variable(name, kind, (), not (values % 1 > 0).any())
    if (outside := variable.outside(values)).any():
        remedy = "correct it, or pass ", Option("types", {name: "real"})
        raise cells.refusal(outside, f"but a {kind} value is {RANGES[kind]}", *remedy)
    return variable


def is_identifier(cells: Cells) -> bool:
    """Whether the column names its rows, or the subjects that they belong to."""
    present = cells.present
    values, count = cells.numbers()[present], int(present.sum())
    distinct, is_named = len(set(cells.values[present])), _ID_NAME.fullmatch(cells.name)
    if np.isnan(values).mean() > 0.5:
        is_text = np.isnan(cells.each(day_of)[present]).mean() > 0.5
        return is_text and (
            distinct > max(count / 2, 20) or distinct == count > 5 or bool(is_named)
        )
    if (values != np.floor(values)).any() or distinct < 3:
        return False
    # A file's first column has no name if it holds a frame's index.
    if cells.name == "column1" and (np.diff(values) > 0).all():
        return True
    return bool(is_named) or (count > 5 and values[0] in (0, 1) and (np.diff(values) == 1).all())


def unread_values(cells: Cells) -> ValueError | None:
    """The refusal of text that spells many dates, or numbers with a unit, which are no levels."""
    texts = {value for value in cells.values.tolist() if isinstance(value, str)}
    if len(texts) <= _FEW_VALUES or cells.levels is not None:
        return None
    unread = [text for text in texts if day_of(text) is None and number_of(text) is None]
    units = Counter(match.groups() for text in unread if (match := _WITH_UNIT.fullmatch(text)))
    if sum(bool(may_be_dates([text])) for text in unread[:200]) > 0.8 * min(len(texts), 200):
        fault, remedy = "a date that is not in ISO 8601", "parse the column"
    elif max(units.values(), default=0) > 0.8 * len(texts):
        fault, remedy = "a number with a unit or separators", "write plain numbers"
    else:
        return None
    faulty = cells.each(set(unread).__contains__) == 1
    return cells.refusal(
        faulty, fault, remedy, ", or pass ", Option("types", {cells.name: "category"})
    )


def are_slips(words: set[Any], distinct: set[Any]) -> bool:
    """Whether a few words among many `distinct` numbers are likelier faults than levels."""
    is_coded = any(str(word).isdecimal() for word in words)
    return len(distinct) > max(_FEW_VALUES, 5 * len(words)) and not is_coded


def inferred_type(cells: Cells, *, is_modelled: bool) -> str:
    """A covariate's numbers are never taken for levels, since new rows may have others."""
    present = cells.present
    distinct = set(cells.values[present].tolist())
    if cells.ordered and len(distinct) > 2:
        return "ordinal"
    if cells.levels is None and not all(isinstance(value, bool) for value in distinct):
        if cells.values.dtype == object and np.isfinite(cells.each(day_of)[present]).mean() > 0.8:
            return "date"
        values = cells.numbers()[present]
        numbers, words = values[~np.isnan(values)], set(cells.values[present][np.isnan(values)])
        if not words or are_slips(words, distinct):
            return _numeric_type(numbers, is_modelled)
    return "binary" if len(distinct) == 2 else "category"


def _numeric_type(values: np.ndarray, is_modelled: bool) -> str:
    distinct = np.unique(values)
    is_whole = not (np.nan_to_num(distinct) % 1).any()
    repeats = is_modelled and len(values) >= 5 * len(distinct)
    if distinct.tolist() == [0, 1] or (len(distinct) == 2 and repeats):
        return "binary"
    if is_whole and distinct[0] == 0 and not (repeats and _is_spaced(distinct)):
        return "count"
    if is_modelled and len(distinct) == 1:
        return "category"
    if repeats and len(distinct) <= _FEW_VALUES:
        return "ordinal"
    if distinct[0] < 0:
        return "real"
    if is_whole and np.median(values) <= _LARGEST_TYPICAL_COUNT:
        return "count"
    return "proportion" if distinct[-1] <= 1 else "positive"


def _is_spaced(distinct: np.ndarray) -> bool:
    """As doses of 0, 5 and 10 are, which count nothing."""
    return 1 < len(distinct) <= _FEW_VALUES and distinct[1] > 1


def _levelled(cells: Cells, kind: str) -> Variable:
    found = {
        _key(value): _level(value) for value in sorted(set(cells.values[cells.present]), key=str)
    }
    if cells.ordered and cells.levels:
        levels = [level for level in cells.levels if kind == "ordinal" or _key(level) in found]
    elif kind == "ordinal" and any(isinstance(key, str) for key in found):
        raise ValueError(
            Problem(
                f"the levels of {cells.name!r} are words, whose order is not known",
                "list them in order, as in ",
                Option("types", {cells.name: list(found.values())[:3]}),
            )
        )
    else:
        levels = [found[key] for key in sorted(found, key=lambda key: (isinstance(key, str), key))]
    if kind == "binary" and len(levels) > 2:
        codes = Variable(cells.name, kind, tuple(levels)).read(cells)
        usual = np.argsort(-np.bincount(codes[codes >= 0].astype(int)))[:2]
        remedy = "correct it, or pass ", Option("types", {cells.name: "category"})
        raise cells.refusal((codes >= 0) & ~np.isin(codes, usual), "a third level", *remedy)
    _warn_of_lookalikes(cells.name, levels)
    return Variable(cells.name, kind, tuple(levels))


def _warn_of_lookalikes(name: str, levels: list[Any]) -> None:
    seen: dict[str, Any] = {}
    for level in levels:
        letters = "".join(
            filter(str.isprintable, unicodedata.normalize("NFKC", str(level)).casefold())
        )
        if (first := seen.setdefault("".join(letters.split()).rstrip("."), level)) != level:
            cause = f"{first!r:.40} and {level!r:.40} count as different levels of {name!r}"
            warn(Problem(cause, "respell one to join them"))
            return


def _level(value: Any) -> str | float | bool:
    """As a saved file can hold it."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, datetime.date):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value)
    return value if isinstance(value, bool) else float(value)


def _key(value: Any) -> str | float:
    """What tells levels apart. A frame and a file may spell 1, 1.0 and true in their own ways."""
    value = _level(value)
    number = number_of({"true": 1, "false": 0}.get(str(value).lower(), value))
    return str(value) if number is None else number
