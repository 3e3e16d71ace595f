"""Where a command's samples come from: a column of a table, or a pipe."""

import bisect
import codecs
import io
import os
import select
import sys
import time
from argparse import Namespace
from array import array
from typing import Protocol

import numpy as np

from dpjax.cli.errors import InputError
from dpjax.cli.priors import LARGEST, too_large
from dpjax.cli.tables.table import MISSING_MARKERS, DecimalMark, parse_number, read_table

_LONGEST_LINE = 1000
_PAUSE_SECONDS = 0.02


class Feed(Protocol):
    """Samples that may still be arriving."""

    name: str

    def more(self, seen: int, most: int, seconds: float = 0) -> np.ndarray:
        """The samples from the first on: over `seen` of them unless they have ended, up to `most`.

        While samples keep coming, they are gathered for `seconds` more.
        """

    def num_skipped(self, used: int | None) -> int:
        """The empty cells or lines to report, if only the first `used` samples were needed."""


class Column:
    """The numbers in one column of the user's table, and the row of each."""

    def __init__(self, options: Namespace, usual: str | None = None) -> None:
        """Without `--column`, the `usual` one is read if the table has it."""
        self.table = read_table(
            options.file, decimal=options.decimal, skip_lines=options.skip_lines
        )
        known = options.column is None and usual in self.table.columns
        self.name = self.table.column_name(usual if known else options.column)
        self.cells = self.table.numbers(self.name)
        for row in np.flatnonzero(np.abs(self.cells) > LARGEST)[:1]:
            place = self.table.place(int(row), self.name)
            raise InputError(f"{place}: {too_large(self.cells[row])}")
        self.rows = np.flatnonzero(~np.isnan(self.cells))
        self.values = self.cells[self.rows]

    def more(self, seen: int, most: int, seconds: float = 0) -> np.ndarray:
        return self.values[:most]

    def num_skipped(self, used: int | None) -> int:
        return len(self.cells) - len(self.values)


class Pipe:
    """One number a line from standard input, read as it arrives.

    A bad line ends the samples, and is reported only if more are then asked for. So whether it had
    arrived by the time the rule was met makes no difference.
    """

    name = "sample"

    def __init__(self, decimal: DecimalMark, skip_lines: int) -> None:
        if sys.stdin is None:
            raise InputError("standard input is closed; pipe numbers into it, or give a file")
        self._descriptor = sys.stdin.fileno()
        self._decimal, self._skip_lines = decimal, skip_lines
        utf8 = codecs.getincrementaldecoder("utf-8-sig")(errors="replace")
        self._decoder = io.IncrementalNewlineDecoder(utf8, translate=True)
        self._values = array("d")
        self._gaps = array("q")  # for each empty line, the samples before it
        self._unfinished, self._line_number = "", 0
        self._ended = False
        self._fault: str | None = None

    def more(self, seen: int, most: int, seconds: float = 0) -> np.ndarray:
        while len(self._values) <= seen and not self._ended:
            self._read()
        deadline = time.monotonic() + seconds
        while len(self._values) < most and not self._ended and time.monotonic() < deadline:
            if not select.select([self._descriptor], [], [], _PAUSE_SECONDS)[0]:
                break
            self._read()
        if self._fault and len(self._values) <= seen:
            raise InputError(f"standard input, line {self._line_number}: {self._fault}")
        if not self._values:
            raise InputError("standard input is empty; pipe in one number a line, or give a file")
        return np.array(self._values[:most])

    def num_skipped(self, used: int | None) -> int:
        return len(self._gaps) if used is None else bisect.bisect_left(self._gaps, used)

    def _read(self) -> None:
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

    def _take(self, line: str) -> str | None:
        """Keep the line's number, or return what is wrong with it."""
        if len(line) > _LONGEST_LINE:
            return f"the line has over {_LONGEST_LINE:,} characters; send one number a line"
        if self._line_number <= self._skip_lines:
            return None
        text = line.strip()
        value = parse_number(text, self._decimal)
        if value is not None and abs(value) <= LARGEST:
            self._values.append(value)
        elif text.lower() in MISSING_MARKERS:
            self._gaps.append(len(self._values))
        elif value is not None and np.isfinite(value):
            return too_large(value)
        else:
            return f"{text[:60]!r} is not a finite number; {self._remedy(text)}"
        return None

    def _remedy(self, text: str) -> str:
        remedy = "send one number a line"
        if "," in text and self._decimal is None and parse_number(text, ",") is not None:
            return f"{remedy}, or give its decimal mark with --decimal-comma or --decimal-point"
        if not self._values:
            return f"{remedy}, or pass --skip-lines {self._line_number} if it is a header"
        return remedy
