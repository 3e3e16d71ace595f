"""Notice when a file repeats rows that the saved tracker has already counted."""

import hashlib
from argparse import Namespace
from typing import Any, NoReturn

import numpy as np

from dpjax.cli.errors import InputError
from dpjax.cli.feeds import Column
from dpjax.cli.report import counted, plain
from dpjax.cli.track.intervals import Batch, row_order
from dpjax.cli.track.state import Saved, Seen

_TAIL = 64
_REMEMBERED = 1000
_COINCIDENCE = 1e-6


def admit(
    column: Column, batches: list[Batch], saved: Saved, options: Namespace
) -> tuple[Seen, list[str]]:
    """What will have been seen once this file is taken, and any doubts. A repeat is refused."""
    seen = saved.seen
    order, positions = row_order(column, batches, options)
    if options.by and saved.pending and order != seen.order:
        if seen.order != "text":
            raise InputError(
                f"{column.table.path}: --by {options.by} holds {order} labels, but {options.state} "
                f"has {seen.order} labels; correct the column, or name a new --state file"
            )
        order, positions = "text", []
    values = np.concatenate([batch.values for batch in batches])
    values = values.reshape(len(values), -1).sum(1)
    # Other columns tell apart two days whose samples happen to be equal.
    digest = hashlib.blake2b(digest_size=8)
    for texts in column.table.cells:
        digest.update("\0".join(texts).encode() + b"\n")

    notes = []
    if saved.pending and not options.allow_overlap:
        if digest.hexdigest() in seen.digests:
            _refuse(options, "this file", "give the next one")
        if order == "text":
            _check_labels(batches, saved, options)
        notes = _check_rows(column, values, positions, seen, options)
    labels = [batch.label for batch in batches if order == "text" and len(batch.values)]
    return Seen(
        order,
        max(positions, default=None),
        np.append(seen.tail, values)[-_TAIL:],
        [*seen.digests, digest.hexdigest()][-_REMEMBERED:],
        list(dict.fromkeys([*seen.labels, *labels]))[-_REMEMBERED:],
    ), notes


def _check_labels(batches: list[Batch], saved: Saved, options: Namespace) -> None:
    closed = set(saved.seen.labels) - {batch.label for batch in saved.pending}
    for batch in batches:
        if batch.label in closed and len(batch.values):
            _refuse(options, f"the interval {plain(batch.label)!r}", "remove its rows")


def _check_rows(
    column: Column, values: np.ndarray, positions: list[Any], seen: Seen, options: Namespace
) -> list[str]:
    tied = None
    if positions and seen.latest is not None:
        latest = str(seen.latest).removesuffix("T00:00:00")
        if early := [index for index, place in enumerate(positions) if place < seen.latest]:
            place = column.table.place(int(column.rows[early[0]]), column.name)
            _refuse(options, f"samples up to {latest}", f"remove those (the first is {place})")
        tied = positions.count(seen.latest)
        if not tied:
            return []
    count, chance = _repeated(values, seen.tail)
    if count and (chance < _COINCIDENCE or count == tied):
        _refuse(options, f"the first {counted(count, 'sample')}", "remove what is repeated")
    if count:
        doubt = f"the file starts as the last one ended, for {counted(count, 'sample')}"
    elif tied:
        doubt = f"{latest} is in the last file too, and has {counted(tied, 'sample')} in this one"
    else:
        return []
    return [f"{doubt}; every row was counted as new"]


def _repeated(values: np.ndarray, tail: np.ndarray) -> tuple[int, float]:
    """How many leading `values` end as `tail` does, and the chance of that in independent data."""
    reach = len(values) if len(tail) == _TAIL else len(tail)
    ends = np.flatnonzero(values[:reach] == tail[-1])
    for lag in range(1, len(tail)):
        ends = ends[(ends < lag) | (values[np.maximum(ends - lag, 0)] == tail[-1 - lag])]
    if not len(ends):
        return 0, 1.0
    count, pool = int(ends[-1]) + 1, np.append(tail, values)
    chance = np.prod([np.mean(pool == value) for value in tail[-count:]])
    return count, float(chance) * (len(values) if count >= _TAIL else 1)


def _refuse(options: Namespace, what: str, remedy: str) -> NoReturn:
    raise InputError(
        f"{options.file}: {options.state} has already counted {what}; {remedy}, "
        "or pass --allow-overlap if every row is new"
    )
