"""What `fit` and `predict` share when they take a whole table."""

from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from dpjax.cli.errors import InputError
from dpjax.cli.notes import take_warnings
from dpjax.cli.wording import message_of
from dpjax.data.columns import Calendar
from dpjax.data.files.layout import folded
from dpjax.data.files.table import Table
from dpjax.data.whole import read_whole


def columns_of(
    table: Table, names: Iterable[str], types: Mapping[str, Any], options: Namespace
) -> dict[str, np.ndarray]:
    calendar = Calendar(options.date_format, vars(options).get("period"))
    return {name: read_whole(table, name, types.get(name), calendar) for name in names}


def fitted_columns(table: Table, fit: Any, options: Namespace) -> dict[str, np.ndarray]:
    """Those of the fit's that the table has, under the fit's names."""
    types, flags = fit.types, dict(fit._roles.censored)
    if fit._roles.censoring == "interval":
        types |= {flag: types[name] for name, flag in flags.items()}
    present = set(map(folded, table.columns))
    names = [name for name in (*fit.types, *flags.values()) if folded(name) in present]
    if not names:
        raise InputError(
            f"{table.path} has none of the fitted columns, such as {next(iter(types))!r}; its "
            f"first is {table.columns[0]!r}"
        )
    return columns_of(table, names, types, options)


@contextmanager
def blaming(table: Table, notes: list[str]) -> Iterator[None]:
    """Report the library's refusal as a fault in this file, and add its warnings to the `notes`."""
    try:
        yield
    except ValueError as error:
        message = message_of(error, table.position)
        is_placed = message.startswith(str(table.path))
        raise InputError(message if is_placed else f"{table.path}: {message}") from error
    found = [f"{table.path}: {text}" for text in take_warnings(position=table.position)]
    notes += [note for note in (*table.notes, *found) if note not in notes]
