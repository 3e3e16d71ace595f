"""The saved intervals and today's, as if their files had been one."""

import dataclasses
import datetime
from argparse import Namespace
from itertools import pairwise

import numpy as np

from dpjax.cli.track.intervals import Batch
from dpjax.data.files.dates import period_label, period_starts


def join(pending: list[Batch], new: list[Batch], order: str, options: Namespace) -> list[Batch]:
    """All the intervals in order. Those of `pending` that gain nothing stay the same objects."""
    if not pending:
        return new
    if options.batch:
        if len(pending[-1].values) == options.batch:
            return pending + new
        return [*pending[:-1], _completed(pending[-1], new[0]), *new[1:]]
    if order == "text":
        return _merged(pending, new, [batch.label for batch in pending + new])
    last = [batch.key for batch in pending if len(batch.values)][-1]
    if any(batch.key < last and len(batch.values) for batch in new):
        # Only --allow-overlap gets here: the labels have started again.
        return pending + new
    new = [batch for batch in new if batch.key >= last]
    batches = _merged(pending, new, [batch.key for batch in pending + new])
    batches.sort(key=lambda batch: batch.key)
    return _with_gaps(batches, options) if options.period else batches


def _merged(pending: list[Batch], new: list[Batch], keys: list[object]) -> list[Batch]:
    batches = list(pending)
    places = {key: place for place, key in enumerate(keys[: len(pending)])}
    for batch, key in zip(new, keys[len(pending) :], strict=True):
        if key not in places:
            batches.append(batch)
        elif len(batch.values):
            batches[places[key]] = _completed(batches[places[key]], batch)
    return batches


def _completed(begun: Batch, rest: Batch) -> Batch:
    values = np.concatenate([begun.values, rest.values])
    return dataclasses.replace(rest, values=values)


def _with_gaps(batches: list[Batch], options: Namespace) -> list[Batch]:
    filled = batches[:1]
    for earlier, later in pairwise(batches):
        assert earlier.date
        assert later.date
        for start in period_starts(earlier.date.date(), later.date.date(), options.period)[1:-1]:
            date = datetime.datetime.combine(start, datetime.time())
            label = period_label(start, options.period)
            filled.append(Batch(label, later.values[:0], date, date.isoformat()))
        filled.append(later)
    return filled
