"""`dpjax track`: follow a drifting distribution from interval to interval."""

import datetime
from argparse import Namespace
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax import Learner, Tracker, check, plot, stopping
from dpjax.cli import report
from dpjax.cli.feeds import Column
from dpjax.cli.figures import check_plot, saved_figure
from dpjax.cli.grouping import Interval
from dpjax.cli.intervals import split
from dpjax.cli.priors import OPENING, Prior, choose_base, opening_length
from dpjax.cli.report import counted, finite, percent
from dpjax.cli.runtime import padded, padded_size
from dpjax.core.progress import progress_bar
from dpjax.sequential.interval import LearnerState

_NARROWEST_BATCH = 512
_CAPACITIES = (1024, 4096, 16384, 65536)
_TARGET_CDF_ERROR = 0.002
_ROWS_SHOWN = 20
_FIELDS: dict[str, Callable[[float], Any]] = {
    "num_samples": int,
    "stopped": bool,
    "num_unscored": int,
    "mean": finite,
    "concentration": float,
    "cdf_error": float,
}


def run(options: Namespace) -> None:
    check_plot(options.plot)
    column = Column(options)
    intervals, notes = split(column, options)
    batches = [column.cells[interval.rows] for interval in intervals]
    prior = _prior(np.concatenate(batches), options)
    tracker = _tracker(prior, [len(batch) for batch in batches], options)
    summaries, _ = _follow(tracker, tracker.init(), batches, options.probabilities)
    result = _result(summaries, intervals, tracker, prior, column, options)
    result["notes"] += notes
    if options.plot:
        _draw(result, intervals, batches, options)
    report.emit(result, _readable(result, prior, options), options.json)


def _prior(values: np.ndarray, options: Namespace) -> Prior:
    weight = options.concentration
    if weight is None:
        # Forgetting never wears the prior down, and a whole sample's worth of the first values
        # would hold on to the tails and the mean of a posterior that has drifted away from them.
        weight = 1.0 if options.prior or options.threshold else 0.01
    if options.prior:
        return Prior(options.prior, weight)
    first = values[: opening_length(values, len(values))]
    return Prior(choose_base(first), weight, len(first))


def _tracker(prior: Prior, lengths: list[int], options: Namespace) -> Tracker:
    factor, rule = options.forgetting, None
    if options.threshold:
        rule = stopping.PredictiveKL(options.threshold, options.min_samples or OPENING)
    peak_weight = max(accumulate(lengths, lambda weight, length: factor * weight + length))
    memory = 1 / max(1 - factor, 1 / len(lengths))
    return Tracker(
        Learner(prior.process(), rule),
        factor,
        capacity=options.capacity or _capacity(peak_weight, memory),
        max_vertices=padded_size(factor * peak_weight + 1, 4096) if rule else None,
    )


def _capacity(weight: float, memory: float) -> int:
    """The fewest atoms that should keep `cdf_error` on target, since every interval sorts them.

    A merge misplaces about 1 / capacity of the weight and frees half of the buffer. Those of the
    last `memory` intervals add up, and an interval has at most one.
    """
    for capacity in _CAPACITIES:
        if (1 + min(2 * weight / capacity, memory)) / capacity <= _TARGET_CDF_ERROR:
            break
    return capacity


def _follow(
    tracker: Tracker, state: LearnerState, batches: list[np.ndarray], probabilities: list[float]
) -> tuple[np.ndarray, LearnerState]:
    """A row of `_FIELDS` and then quantiles for each batch, and the state after the last.

    One call a batch lets each be padded to its own size, however uneven they are.
    """
    summaries = np.zeros((len(batches), len(_FIELDS) + len(probabilities)))
    tracker, state, levels = jax.device_put((tracker, state.resized(0), np.array(probabilities)))
    with progress_bar(len(batches), "intervals") as bar:
        for index, batch in enumerate(batches):
            buffer = padded(batch, _NARROWEST_BATCH)
            state, summaries[index] = _step(tracker, state, buffer, np.int32(len(batch)), levels)
            bar.update()
    check(state)
    return summaries, state


@jax.jit
def _step(
    tracker: Tracker, state: LearnerState, batch: Array, length: Array, probabilities: Array
) -> tuple[LearnerState, Array]:
    path = tracker.track_from(
        batch[None],
        length[None],
        state=state,
        record=lambda posterior: posterior.quantile(probabilities),
    )
    fields = [getattr(path, name).astype(float) for name in _FIELDS]
    return path.state, jnp.concatenate([*fields, path.recorded[0]])


def _result(
    summaries: np.ndarray,
    intervals: list[Interval],
    tracker: Tracker,
    prior: Prior,
    column: Column,
    options: Namespace,
) -> dict[str, Any]:
    timed = any(each.date and each.date.time() != datetime.time() for each in intervals)
    entries: list[dict[str, Any]] = [
        {
            "label": interval.label,
            "date": interval.date
            and (interval.date if timed else interval.date.date()).isoformat(),
            "num_available": len(interval.rows),
            **{
                name: kind(value) for (name, kind), value in zip(_FIELDS.items(), row, strict=False)
            },
            "quantiles": report.by_probability(
                options.probabilities, map(finite, row[len(_FIELDS) :])
            ),
        }
        for interval, row in zip(intervals, summaries.tolist(), strict=True)
    ]
    result = {
        "column": options.column or column.name,
        "forgetting": options.forgetting,
        "threshold": options.threshold,
        "prior": prior.as_json(),
        "num_samples": sum(entry["num_samples"] for entry in entries),
        "num_available": len(column.values),
        "num_skipped": column.num_skipped(None),
        "num_unscored": sum(entry["num_unscored"] for entry in entries),
        "mean": entries[-1]["mean"],
        "quantiles": entries[-1]["quantiles"],
        "capacity": tracker.capacity,
        "cdf_error": max(entry["cdf_error"] for entry in entries),
        "intervals": entries,
    }
    weight = float(np.median([entry["concentration"] for entry in entries]))
    notes = report.common_notes(result, prior, weight, options.probabilities)
    return result | {"notes": [*notes, *_notes(result)]}


def _notes(result: dict[str, Any]) -> Iterator[str]:
    if empty := sum(not entry["num_available"] for entry in result["intervals"]):
        yield f"{counted(empty, 'interval')} had no samples, and only forgot"
    if result["cdf_error"] > 5 * _TARGET_CDF_ERROR:
        yield (
            f"merging atoms may have moved the CDF by {result['cdf_error']:.2g}; "
            f"raise --capacity from {result['capacity']} for more exact quantiles"
        )


def _readable(result: dict[str, Any], prior: Prior, options: Namespace) -> str:
    entries = result["intervals"]
    used = f"all {counted(result['num_samples'], 'sample')}"
    if options.threshold:
        met = counted(sum(entry["stopped"] for entry in entries), "interval")
        used = (
            f"{result['num_samples']:,} of {counted(result['num_available'], 'sample')}; "
            f"the threshold {options.threshold:g} was met in {met}"
        )
    places = np.linspace(0, len(entries) - 1, min(len(entries), _ROWS_SHOWN)).round().astype(int)
    shown = [entries[place] for place in places]
    numbers = [[entry["mean"], *entry["quantiles"].values()] for entry in shown]
    spreads = [row[-1] - row[1] for row in numbers if None not in (row[1], row[-1])]
    show = report.number_format(
        [value for row in numbers for value in row], float(np.median(spreads or [0]))
    )
    dated = options.batch and entries[0]["date"]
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
        f"Forgetting: {options.forgetting:g}; the last posterior has the weight of "
        f"{entries[-1]['concentration']:,.1f} samples",
        f"Prior:      {prior}",
        f"CDF error:  at most {result['cdf_error']:.2g}, from merging atoms",
        "",
        *report.aligned(table),
    ]
    if len(shown) < len(entries):
        lines += ["", f"These are {len(shown)} evenly spaced intervals; --json gives them all."]
    return "\n".join(lines)


def _draw(
    result: dict[str, Any], intervals: list[Interval], batches: list[np.ndarray], options: Namespace
) -> None:
    entries, name = result["intervals"], report.plain(result["column"])
    quantiles = np.array([list(entry["quantiles"].values()) for entry in entries], float)
    used = [batch[: entry["num_samples"]] for batch, entry in zip(batches, entries, strict=True)]
    # More dots than this would hide the bands.
    dots = used if result["num_samples"] <= min(20_000, 50 * len(entries)) else None
    times: Any
    if intervals[0].date:
        times, axis = [interval.date for interval in intervals], ""
    elif options.batch:
        times, axis = np.cumsum([len(batch) for batch in batches]), "sample"
    else:
        times, axis = [report.plain(each.label, 16) for each in intervals], report.plain(options.by)
    step = counted(options.batch, "sample") if options.batch else options.period or "interval"
    with saved_figure(options.plot) as figure:
        ax = plot.fan(quantiles, options.probabilities, times, samples=dots, ax=figure.subplots())
        ax.set_xlabel(axis, parse_math=False)
        ax.set_ylabel(name, parse_math=False)
        title = f"Predictive quantiles of {name}, forgetting {options.forgetting:g} every {step}"
        ax.set_title(title, loc="left", parse_math=False)
