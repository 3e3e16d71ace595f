"""The steps of `dpjax track`, from its options to its output."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np

from dpjax import Tracker, plot
from dpjax.cli import report
from dpjax.cli.arguments.track import complete, require_suited_to_clusters
from dpjax.cli.feeds import Column
from dpjax.cli.outputs import check_outputs, saved_figure
from dpjax.cli.priors import Prior, choose_base, opening_length
from dpjax.cli.report import counted, finite, percent
from dpjax.cli.track import changes, clusters
from dpjax.cli.track.factor import choose_factor, tuned_factor
from dpjax.cli.track.following import FIELDS, TARGET_CDF_ERROR, follow, start
from dpjax.cli.track.intervals import Batch, axis_of, dates_of, require_within_limit, split
from dpjax.cli.track.joining import join
from dpjax.cli.track.overlap import admit
from dpjax.cli.track.state import (
    Saved,
    StateFile,
    inherit,
    options_of,
    require_same_column,
    require_same_columns,
)

_ROWS_SHOWN = 20
_PATIENCE = 1000


def run(options: Namespace) -> None:
    check_outputs({"--plot": options.plot}, [("FILE", options.file), ("--state", options.state)])
    with StateFile(options.state) if options.state else nullcontext() as file:
        saved = file.saved if file else Saved()
        follows_clusters = options.columns[1:] or (saved.follows_clusters and not options.column)
        if follows_clusters:
            require_suited_to_clusters(options)
        if follows_clusters or saved.follows_clusters:
            require_same_columns(options.columns, saved, options.state)
        inherit(options, saved)
        complete(options)
        (clusters.track if follows_clusters else _track)(file, saved, options)


def _track(file: StateFile | None, saved: Saved, options: Namespace) -> None:
    column = Column(options, saved.settings.get("column"))
    require_same_column(column.name, saved, options.state)
    new, notes = split(column, options, saved.num_samples)
    seen, doubts = admit(column, new, saved, options) if file else (saved.seen, [])
    batches = join(saved.pending, new, seen.order, options)
    require_within_limit(batches, options.file)

    values = [batch.values for batch in batches]
    prior, settled = _prior(np.concatenate(values), saved, options)
    factor, remarks = choose_factor(lambda: tuned_factor(values, prior), saved, options)
    lengths = list(map(len, values))
    tracker, state = start(prior, factor, lengths, saved, options)
    # The next file may add to the last interval with samples, or help to choose the prior.
    bookmark = int(np.flatnonzero(lengths)[-1]) if settled else 0
    summaries, locations, state = follow(tracker, state, values, options.probabilities, bookmark)

    reported = set(map(id, saved.pending))
    first = next(index for index, batch in enumerate(batches) if id(batch) not in reported)
    result = _result(summaries[first:], batches[first:], tracker, prior, column, options)
    closed = saved.num_intervals - len(saved.pending)
    names = saved.closed | changes.names_of(batches, closed)
    result["changes"] = changes.listed(result["intervals"], locations[first:], names)
    result["notes"] += column.table.notes + notes + doubts + remarks
    if saved.num_samples + len(column.values) == 1:
        result["notes"].append("one sample says nothing of the spread, so nor do its quantiles")
    following = Saved(
        options_of(options, column.name, prior, factor),
        prior,
        state if settled else None,
        batches[bookmark:],
        saved.num_samples + len(column.values),
        closed + len(batches),
        seen,
        changes.still_needed(names, closed + bookmark),
    )
    if file:
        result["state"] = {
            "num_samples": following.num_samples,
            "num_intervals": following.num_intervals,
            "num_carried": sum(lengths[first:]) - len(column.values),
        }
    if options.plot:
        _draw(result, batches[first:], following, options)
    readable = _readable(result, prior, options)
    with file.advancing(following) if file else nullcontext():
        report.emit(result, readable, options.json)


def _prior(values: np.ndarray, saved: Saved, options: Namespace) -> tuple[Prior, bool]:
    """The prior, and whether it is settled: later samples would not change it."""
    if saved.prior and saved.learner is not None:
        return saved.prior, True
    weight = options.concentration
    if weight is None:
        # Forgetting never wears the prior down, and a whole sample's worth of the first values
        # would hold on to the tails and the mean of a posterior that has drifted away from them.
        weight = 1.0 if options.prior or options.threshold else 0.01
    if options.prior:
        return Prior(options.prior, weight), True
    first = values[: opening_length(values, len(values))]
    settled = opening_length(values, _PATIENCE) <= len(values)
    return Prior(choose_base(first), weight, len(first)), settled


def _result(
    summaries: np.ndarray,
    batches: list[Batch],
    tracker: Tracker,
    prior: Prior,
    column: Column,
    options: Namespace,
) -> dict[str, Any]:
    entries: list[dict[str, Any]] = [
        {
            "label": batch.label,
            "date": date,
            "num_available": len(batch.values),
            **{name: kind(value) for (name, kind), value in zip(FIELDS.items(), row, strict=False)},
            "quantiles": report.by_probability(
                options.probabilities, map(finite, row[len(FIELDS) :])
            ),
        }
        for batch, date, row in zip(batches, dates_of(batches), summaries.tolist(), strict=True)
    ]
    result = {
        "column": options.column or column.name,
        "forgetting": float(tracker.forgetting),
        "change_probability": options.change_probability,
        "threshold": options.threshold,
        "prior": prior.as_json(),
        "num_samples": sum(entry["num_samples"] for entry in entries),
        "num_available": len(column.values),
        "num_skipped": len(column.cells) - len(column.values),
        "num_unscored": sum(entry["num_unscored"] for entry in entries),
        "mean": entries[-1]["mean"],
        "quantiles": entries[-1]["quantiles"],
        "capacity": tracker.capacity,
        "cdf_error": max(entry["cdf_error"] for entry in entries),
        "state": None,
        "intervals": entries,
    }
    weight = float(np.median([entry["concentration"] for entry in entries]))
    notes = report.common_notes(result, prior, weight, options.probabilities)
    return result | {"notes": [*notes, *_notes(result)]}


def _notes(result: dict[str, Any]) -> Iterator[str]:
    if empty := sum(not entry["num_available"] for entry in result["intervals"]):
        yield f"{counted(empty, 'interval')} had no samples, and only forgot"
    if result["cdf_error"] > 5 * TARGET_CDF_ERROR:
        yield (
            f"merging atoms may have moved the CDF by {result['cdf_error']:.2g}; "
            f"raise --capacity from {result['capacity']} for more exact quantiles"
        )


def _readable(result: dict[str, Any], prior: Prior, options: Namespace) -> str:
    entries = result["intervals"]
    used = f"all {counted(result['num_samples'], 'sample')}"
    if options.threshold:
        met = counted(sum(entry["stopped"] for entry in entries), "interval")
        available = sum(entry["num_available"] for entry in entries)
        used = (
            f"{result['num_samples']:,} of {counted(available, 'sample')}; "
            f"the threshold {options.threshold:g} was met in {met}"
        )
    places = np.linspace(0, len(entries) - 1, min(len(entries), _ROWS_SHOWN)).round().astype(int)
    shown = [entries[place] for place in places]
    numbers = [[entry["mean"], *entry["quantiles"].values()] for entry in shown]
    spreads = [row[-1] - row[1] for row in numbers if None not in (row[1], row[-1])]
    show = report.number_format(
        [value for row in numbers for value in row], float(np.median(spreads or [0]))
    )
    dated = options.batch and all(entry["date"] for entry in entries)
    table = [
        ["ending" if dated else "interval", "samples", "mean", *map(percent, options.probabilities)]
    ] + [
        [report.plain(entry["date" if dated else "label"]), f"{entry['num_samples']:,}"]
        + [show(value) for value in row]
        for entry, row in zip(shown, numbers, strict=True)
    ]
    lines = [
        f"Tracked {report.plain(result['column'])} over {counted(len(entries), 'interval')}, "
        f"using {used}.",
        f"Forgetting: {result['forgetting']:g}; the last posterior has the weight of "
        f"{entries[-1]['concentration']:,.1f} samples",
        f"Prior:      {prior}",
        f"CDF error:  at most {result['cdf_error']:.2g}, from merging atoms",
        *_optional_lines(result, bool(dated), options),
        "",
        *report.aligned(table),
    ]
    if len(shown) < len(entries):
        lines += ["", f"These are {len(shown)} evenly spaced intervals; --json gives them all."]
    return "\n".join(lines)


def _optional_lines(result: dict[str, Any], dated: bool, options: Namespace) -> Iterator[str]:
    if options.change_probability != 0:
        yield from changes.lines(result["changes"], dated)
    yield from report.state_lines(result["state"], options.state)


def _draw(result: dict[str, Any], batches: list[Batch], saved: Saved, options: Namespace) -> None:
    entries, name = result["intervals"], report.plain(result["column"])
    quantiles = np.array([list(entry["quantiles"].values()) for entry in entries], float)
    used = [
        batch.values[: entry["num_samples"]] for batch, entry in zip(batches, entries, strict=True)
    ]
    # More dots than this would hide the bands.
    dots = used if result["num_samples"] <= min(20_000, 50 * len(entries)) else None
    times, axis = axis_of(batches, saved.num_samples, options)
    step = counted(options.batch, "sample") if options.batch else options.period or "interval"
    with saved_figure(options.plot) as figure:
        ax = plot.fan(quantiles, options.probabilities, times, samples=dots, ax=figure.subplots())
        changes.draw(ax, result["changes"], times, saved.num_intervals - len(batches))
        ax.set_xlabel(axis, parse_math=False)
        ax.set_ylabel(name, parse_math=False)
        title = f"Predictive quantiles of {name}, forgetting {result['forgetting']:g} every {step}"
        ax.set_title(title, loc="left", parse_math=False)
