"""The changes that `dpjax track` reports, which may have begun in an earlier file."""

import datetime
from collections.abc import Iterator
from typing import Any

import numpy as np

from dpjax.cli import report
from dpjax.cli.track.intervals import Batch
from dpjax.plot.canvas import RED
from dpjax.plot.sequential import legend_below
from dpjax.sequential.tracking.change import NUM_RECENT

Names = dict[int, dict[str, str | None]]
"""By an interval's index over all files, its `label` and ISO `date`."""

_CHANGES_SHOWN = 3


def names_of(batches: list[Batch], start: int) -> Names:
    """Those of the batches that have samples, the first batch being interval `start`."""
    return {
        index: {"label": batch.label, "date": batch.date.isoformat() if batch.date else None}
        for index, batch in enumerate(batches, start)
        if len(batch.values)
    }


def still_needed(names: Names, end: int) -> Names:
    """Those before interval `end` at which a later file may yet place a change."""
    return {index: names[index] for index in sorted(i for i in names if i < end)[-NUM_RECENT:]}


def listed(entries: list[dict[str, Any]], locations: np.ndarray, names: Names) -> list[Any]:
    """An object for each change declared in the `entries`, given their `locations` or -1."""
    changes = []
    for entry, location in zip(entries, locations.astype(int).tolist(), strict=True):
        if location >= 0:
            name = names.get(location, {"label": f"interval {location + 1}", "date": None})
            if name["date"] and len(entry["date"] or "") == len("2000-01-01"):
                name = name | {"date": name["date"].removesuffix(f"T{datetime.time()}")}
            seen = {"declared_in": entry["label"], "probability": entry["change_probability"]}
            changes.append({"interval": location, **name, **seen})
    return changes


def lines(changes: list[dict[str, Any]], dated: bool) -> Iterator[str]:
    """The readable report; `dated` adds the dates that batches end on."""
    more = f"; the last {_CHANGES_SHOWN} follow" if changes[_CHANGES_SHOWN:] else ""
    yield f"Changes:    {f'{len(changes):,}' if changes else 'none'} more likely than not{more}"
    for change in changes[-_CHANGES_SHOWN:]:
        date = f" (ending {change['date']})" if dated and change["date"] else ""
        yield (
            f"            from {report.plain(change['label'])}{date}, seen in "
            f"{report.plain(change['declared_in'])} with probability {change['probability']:.2f}"
        )


def draw(ax: Any, changes: list[dict[str, Any]], times: Any, start: int) -> None:
    """Mark on a fan, whose first interval is `start`, the changes that began within it."""
    places = range(len(times)) if isinstance(times[0], str) else times
    inside = [places[each["interval"] - start] for each in changes if each["interval"] >= start]
    for number, place in enumerate(inside):
        label = None if number else "change"
        ax.axvline(place, color=RED, linewidth=0.9, linestyle="--", label=label)
    if inside:
        legend_below(ax)
