"""The library's warnings, as notes in plain words."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dpjax
from dpjax.cli.wording import Position, in_flags, text_of
from dpjax.core.problems import Problem

_waiting: list[Warning] = []


@contextmanager
def warnings_as_notes() -> Iterator[None]:
    """Keep every UserWarning for `take_warnings`, and print any that a success leaves untaken."""
    with warnings.catch_warnings():
        usual = warnings.showwarning

        def keep(message: Warning | str, *rest: Any, **named: Any) -> None:
            if isinstance(message, UserWarning):
                _waiting.append(message)
            else:
                usual(message, *rest, **named)

        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = keep
        try:
            yield
        finally:
            untaken = take_warnings()
    for note in untaken:
        print(f"dpjax: {note}", file=sys.stderr)


def take_warnings(kind: type[Warning] = UserWarning, position: Position = None) -> list[str]:
    """The texts of the warnings of this kind since the last call, each once and on one line."""
    return _lines(_taken(kind), position)


def convergence_notes(remedy: str, position: Position = None) -> list[str]:
    """Take the convergence warnings, with this `remedy` in place of theirs, which is for Python."""
    texts = _taken(dpjax.ConvergenceWarning)
    advised = [Problem(each.cause, remedy) if isinstance(each, Problem) else each for each in texts]
    return _lines(advised, position)


def _taken(kind: type[Warning]) -> list[str]:
    texts = [text_of(each) for each in _waiting if isinstance(each, kind)]
    _waiting[:] = [each for each in _waiting if not isinstance(each, kind)]
    return texts


def _lines(texts: list[str], position: Position) -> list[str]:
    return list(dict.fromkeys(" ".join(in_flags(text, position).split()) for text in texts))
