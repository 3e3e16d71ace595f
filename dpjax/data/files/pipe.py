"""Numbers that arrive one a line, through a pipe."""

import bisect
import codecs
import io
import os
import re
import select
import time
from array import array
from collections.abc import Callable

import numpy as np

from dpjax.core.problems import Option, Phrase, Place, joined
from dpjax.data.files.errors import ReadError, refusal
from dpjax.data.files.layout import MOST_TITLE_LINES, is_title_of
from dpjax.data.files.numbers import (
    LARGEST,
    MARKS,
    NANS,
    DecimalMark,
    doubt_about,
    doubtful_mark,
    is_missing,
    parse_number,
    suggest_thousands,
    too_large,
)
from dpjax.data.files.text import title_note

_SOURCE = "standard input"
_LONGEST_LINE = 1000
_PAUSE_SECONDS = 0.02
_WORDS = re.compile(r'#|"?[^\W\d]')


class Pipe:
    """One number a line from standard input, read as it arrives.

    A bad line ends the samples, and is reported only if more are then asked for. So whether it had
    arrived by the time the rule was met makes no difference.

    Args:
        descriptor: the open file to read.
        before_waiting: called before each read, which may block.
    """

    def __init__(
        self,
        descriptor: int,
        decimal: DecimalMark,
        skip_lines: int,
        before_waiting: Callable[[], None],
    ) -> None:
        self.names = ["sample"]
        self._descriptor, self._before_waiting = descriptor, before_waiting
        self._decimal, self._skip_lines = decimal, skip_lines
        utf8 = codecs.getincrementaldecoder("utf-8-sig")(errors="replace")
        self._decoder = io.IncrementalNewlineDecoder(utf8, translate=True)
        self._values = array("d")
        self._gaps = array("q")  # for each empty line, the samples before it
        self._heading: list[tuple[int, str]] = []  # the lines of text above the first sample
        self._doubtful = array("q")  # the samples written like 1.574
        self._firsts: dict[str, tuple[int, int, str]] = {}  # by kind: samples before, line, text
        self._unfinished, self._line_number = "", 0
        self._ended = False
        self._fault: tuple[str, str] | None = None

    def more(self, seen: int, most: int, seconds: float = 0) -> np.ndarray:
        while len(self._values) <= seen and not self._ended:
            self._read()
        deadline = time.monotonic() + seconds
        while len(self._values) < most and not self._ended and time.monotonic() < deadline:
            if not select.select([self._descriptor], [], [], _PAUSE_SECONDS)[0]:
                break
            self._read()
        if self._fault and len(self._values) <= seen:
            raise refusal(Place(_SOURCE, self._line_number), *self._fault)
        if self._heading and not self._values:
            line, text = self._heading[0]
            cause = f"no number follows {text[:60]!r}"
            raise refusal(Place(_SOURCE, line), cause, "send one number a line")
        if not self._values:
            raise ReadError(f"{_SOURCE} is empty; pipe in one number a line, or give a file")
        return np.array(self._values[:most])

    def num_skipped(self, used: int | None) -> int:
        return len(self._gaps) if used is None else bisect.bisect_left(self._gaps, used)

    def review(self, used: int | None) -> list[str]:
        values = np.array(self._values[:used])
        firsts = {kind: at[1:] for kind, at in self._firsts.items() if used is None or at[0] < used}
        if "doubtful" in firsts and "decimal" not in firsts:
            places = self._doubtful[: bisect.bisect_left(self._doubtful, len(values))]
            if suggest_thousands(values[places], np.delete(values, places)):
                line, text = firsts["doubtful"]
                raise refusal(Place(_SOURCE, line), *doubt_about(text))
        notes = []
        if self._heading:
            (first, text), (last, _) = self._heading[0], self._heading[-1]
            notes.append(title_note(_SOURCE, first, last + 1, text))
        if "nan" in firsts:
            line, text = firsts["nan"]
            notes.append(f"{Place(_SOURCE, line)}: read {text!r} as missing, here and below")
        return notes

    def _read(self) -> None:
        self._before_waiting()
        # Unlike sys.stdin, this returns what has arrived without waiting to fill a buffer.
        data = os.read(self._descriptor, 2**16)
        self._ended = not data
        text = self._unfinished + self._decoder.decode(data, final=self._ended)
        *lines, self._unfinished = text.split("\n")
        if len(self._unfinished) > (0 if self._ended else _LONGEST_LINE):
            lines.append(self._unfinished)
        for line in lines:
            self._line_number += 1
            self._fault = self._take(line)
            if self._fault:
                self._ended = True
                return

    def _take(self, line: str) -> tuple[str, str] | None:
        """Keep the line's number, or return what is wrong with it and the remedy."""
        if len(line) > _LONGEST_LINE:
            return f"the line has over {_LONGEST_LINE:,} characters", "send one number a line"
        if self._line_number <= self._skip_lines:
            return None
        text = line.strip()
        value = parse_number(text, self._decimal)
        if value is not None and abs(value) <= LARGEST:
            if "." in text and self._decimal is None and "decimal" not in self._firsts:
                self._take_point(text)
            self._values.append(value)
        elif is_missing(text):
            if text in NANS:
                self._remember("nan", text)
            self._gaps.append(len(self._values))
        elif value is None and self._is_heading(text):
            self._heading.append((self._line_number, text))
            del self._gaps[:]
        elif value is not None and np.isfinite(value):
            return too_large(value)
        else:
            return f"{text[:60]!r} is not a finite number", self._remedy(text)
        return None

    def _take_point(self, text: str) -> None:
        if doubtful_mark(text):
            self._doubtful.append(len(self._values))
        self._remember("doubtful" if doubtful_mark(text) else "decimal", text)

    def _remember(self, kind: str, text: str) -> None:
        self._firsts.setdefault(kind, (len(self._values), self._line_number, text))

    def _is_heading(self, text: str) -> bool:
        """Whether this is the column's name or a title above it, as in a file."""
        if self._values or len(self._heading) == MOST_TITLE_LINES or not _WORDS.match(text):
            return False
        if not self._heading:
            return True
        line, above = self._heading[-1]
        return line < self._line_number - 1 or above.startswith("sep=") or is_title_of(above, text)

    def _remedy(self, text: str) -> str:
        remedy = "send one number a line"
        if "," in text and self._decimal is None and parse_number(text, ",") is not None:
            marks = joined(" or ", (Option("decimal", mark) for mark in MARKS))
            return Phrase(remedy, ", or give its decimal mark with ", marks)
        if '"' in text:
            return f"{remedy}, without quotes"
        if not self._values:
            skipping = Option("skip_lines", self._line_number)
            return Phrase(remedy, ", or pass ", skipping, " if it is a header")
        return remedy
