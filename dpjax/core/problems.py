"""Messages that keep their parts, so that each front end can word rows and options its own way.

A `Phrase` is a `str` in Python's wording, so it goes wherever a message does: into any exception,
warning or requirement. The command line finds it in `args[0]`, and words it again with `worded`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Row:
    """A row of the arrays that a model was given, counting from 0."""

    index: Any

    def __str__(self) -> str:
        return f"row {self.index}"


@dataclass(frozen=True)
class Option:
    """A keyword argument, with any value to give it, and its `function` if that is not plain."""

    name: str
    value: Any = None
    function: str = ""

    def __str__(self) -> str:
        is_word = isinstance(self.value, str) and self.value.isalpha()
        value = "" if self.value is None else f'"{self.value}"' if is_word else repr(self.value)
        return f"{self.function}({self.name}={value})" if self.function else f"{self.name}={value}"


@dataclass(frozen=True)
class Place:
    """A file, or a line or a cell in one. In Parquet the `unit` is the row."""

    file: object
    position: int | None = None
    column: str | None = None
    unit: str = "line"

    def __str__(self) -> str:
        position = "" if self.position is None else f", {self.unit} {self.position}"
        return f"{self.file}{position}" + (
            "" if self.column is None else f", column {self.column!r}"
        )


Part = str | Row | Option | Place


class Phrase(str):
    """Text made of `parts`, which may be phrases themselves."""

    parts: tuple[Part, ...]

    def __new__(cls, *parts: Part) -> Self:
        phrase = super().__new__(cls, "".join(map(str, parts)))
        phrase.parts = parts
        return phrase


class Problem(Phrase):
    """What is wrong, what to do about it and, for a file, where it is."""

    cause: Part
    remedy: Phrase
    place: Place | None

    def __new__(cls, cause: Part, *remedy: Part, place: Place | None = None) -> Self:
        parts = *((place, ": ") if place else ()), cause, *(("; ", *remedy) if remedy else ())
        problem = super().__new__(cls, *parts)
        problem.cause, problem.remedy, problem.place = cause, Phrase(*remedy), place
        return problem


def joined(separator: str, parts: Iterable[Part]) -> Phrase:
    """`str.join` that keeps the parts."""
    return Phrase(*[each for part in parts for each in (separator, part)][1:])


def worded(text: Part, word: Callable[[Row | Option], str]) -> str:
    """The text, with `word` in place of Python's wording of each row and option."""
    if isinstance(text, Phrase):
        return "".join(worded(part, word) for part in text.parts)
    return word(text) if isinstance(text, Row | Option) else str(text)
