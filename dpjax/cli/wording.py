"""The library's messages in the command line's terms: flags for options, and lines for rows."""

import shlex
from collections.abc import Callable

from dpjax.core.problems import Option, Row, worded

Position = Callable[[int], str] | None
"""Where a row of a model's data is in the user's file, such as "line 7"."""

_SWITCHES = {",": "--decimal-comma", ".": "--decimal-point"}


def in_flags(text: str, position: Position = None) -> str:
    def word(part: Row | Option) -> str:
        if isinstance(part, Option):
            return _flag(part)
        return position(int(part.index)) if position else str(part)

    return worded(text, word)


def message_of(error: Exception, position: Position = None) -> str:
    return in_flags(text_of(error), position)


def text_of(error: Exception) -> str:
    """The message of an error or a warning, with its parts, which `str` would drop."""
    return error.args[0] if error.args == (str(error),) else str(error)


def _flag(option: Option) -> str:
    if option.name == "decimal":
        return _SWITCHES[option.value]
    if option.name == "types":
        pairs = (option.value or {}).items()
        stated = [f"{n}={k if isinstance(k, str) else '<'.join(map(str, k))}" for n, k in pairs]
        is_group = any(kind == "group" for _, kind in pairs)
        return "--model hierarchical" if is_group else shlex.join(["--types", *stated])
    flag, value = "--" + option.name.replace("_", "-"), option.value
    if value is None:
        return flag
    if option.name == "column":
        # After a space, a name such as -1 could pass for a flag.
        return f"{flag}={value}"
    return f"{flag} {value if str(value).isalnum() else repr(value)}"
