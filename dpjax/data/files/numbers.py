"""How a cell spells a number, and what a column shows of its decimal mark."""

import math
import re
from collections.abc import Iterable
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from dpjax.core.problems import Option, Phrase, joined

LARGEST = 1e140
"""The squares of larger samples overflow in a sum, and those of a smaller spread underflow."""

Mark = Literal[".", ","]
DecimalMark = Mark | None
MARKS: tuple[Mark, ...] = ",", "."

NANS = frozenset({"NaN", "nan", "NAN", "-nan"})
"""These go by case, since Nan is a name."""

_MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "null", "none"})
_WITH_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([, \u00a0\u202f]\d{3})+(\.\d*)?")
_EITHER_WAY = re.compile(r"[+\N{MINUS SIGN}-]?[1-9]\d{0,2}([.,])\d{3}")
_SWAP_MARKS = str.maketrans(",.", ".,")
_STARTS_AS_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}\b")


def parse_number(text: str, decimal: DecimalMark = None) -> float | None:
    """The number that `text` spells, nan and inf included, or None."""
    text = text.replace("\N{MINUS SIGN}", "-")
    if decimal == ",":
        text = text.translate(_SWAP_MARKS)
    # With no stated mark, 1,234 could be either a fraction or a thousand.
    if (decimal or "." in text) and _WITH_THOUSANDS.fullmatch(text):
        text = re.sub(r"[,\s]", "", text)
    try:
        return None if "_" in text else float(text)
    except ValueError:
        return None


def label_number(label: str, decimal: DecimalMark) -> float | None:
    """The finite number that a label spells, if any."""
    number = parse_number(label, decimal)
    if number is None or not math.isfinite(number):
        return None
    # Long identifiers differ beyond the precision of a float.
    return int(label) if label.isdecimal() else number


def is_missing(text: str) -> bool:
    return text in NANS or text.lower() in _MISSING


def looks_numeric(text: str) -> bool:
    return parse_number(text, ".") is not None or parse_number(text, ",") is not None


def is_value(text: str) -> bool:
    """Whether a cell is a number or a date, as a column's name seldom is."""
    return text not in NANS and (looks_numeric(text) or bool(_STARTS_AS_DATE.match(text)))


def doubtful_mark(text: str) -> str | None:
    """The mark in a number such as 1.574 or 1,574, where it may part decimals or thousands."""
    return match[1] if (match := _EITHER_WAY.fullmatch(text)) else None


def first_proof(texts: Iterable[str], mark: Mark) -> int | None:
    """The place of the first text that is a number only if `mark` is the decimal mark."""
    other: Mark = "," if mark == "." else "."
    for place, text in enumerate(texts):
        marked = mark in text or text.count(other) > 1
        if marked and parse_number(text, mark) is not None and parse_number(text, other) is None:
            return place
    return None


def suggest_thousands(doubtful: ArrayLike, others: ArrayLike) -> bool:
    """Whether numbers such as 1.574 lie closer to the `others` when read as thousands.

    The smallest of them is set against the largest other, since 999 is followed by 1.000.
    """
    smallest, largest = np.abs(doubtful).min(initial=np.inf), np.abs(others).max(initial=0)
    return bool(largest > np.sqrt(1000) * smallest)


def doubt_about(text: str) -> tuple[str, Phrase]:
    """The cause and the remedy, for a number whose decimal mark is not known."""
    remedies = [
        Phrase("pass ", Option("decimal", mark), f" to read it as {value:.15g}")
        for mark in MARKS
        if (value := parse_number(text, mark)) is not None
    ]
    cause = f"the decimal mark in {text!r} is in doubt"
    if mark := doubtful_mark(text):
        cause = f"the {'point' if mark == '.' else 'comma'} in {text!r} may mark thousands"
    return cause, joined(", or ", remedies)


def too_large(value: float) -> tuple[str, str]:
    """The cause and the remedy, for a number beyond `LARGEST`."""
    return f"{value:g} is beyond the limit of {LARGEST:g}", "correct it, or rescale the data"
