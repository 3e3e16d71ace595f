"""`dpjax track` with several columns, which follows their clusters."""

import functools
from argparse import Namespace
from contextlib import nullcontext
from typing import Any

import jax
import numpy as np

from dpjax import OnlineMixture, presets, tune
from dpjax.cli import report
from dpjax.cli.arguments.track import DEFAULT_FACTOR
from dpjax.cli.errors import InputError
from dpjax.cli.feeds import Vectors
from dpjax.cli.outputs import saved_figure
from dpjax.cli.report import counted, finite, plain
from dpjax.cli.runtime import padded
from dpjax.cli.track.factor import choose_factor
from dpjax.cli.track.intervals import Batch, axis_of, dates_of, require_within_limit, split
from dpjax.cli.track.joining import join
from dpjax.cli.track.overlap import admit
from dpjax.cli.track.state import Saved, StateFile, lasting_options
from dpjax.core.progress import progress_bar
from dpjax.families.online.plot import draw_stream
from dpjax.families.online.state import OnlineState

_OPENING, _NARROWEST_BATCH, _CAPACITY, _MOST_CAPACITY = 500, 512, 32, 256
_PATIENCE, _MOST_TUNED, _CLUSTERS_SHOWN = 10_000, 64, 20


def track(file: StateFile | None, saved: Saved, options: Namespace) -> None:
    columns = Vectors(options, saved.settings.get("column", options.columns))
    new, notes = split(columns, options, saved.num_samples)
    seen, doubts = admit(columns, new, saved, options) if file else (saved.seen, [])
    batches = join(saved.pending, new, seen.order, options)
    require_within_limit(batches, options.file)

    values = [batch.values for batch in batches]
    rows = np.concatenate(values)
    # Until the opening rows have come, the next file may change the prior.
    has_varied = np.logical_or.accumulate(rows[:_PATIENCE] != rows[0]).all(1)
    opening = _OPENING + int(has_varied.argmax() if has_varied.any() else _PATIENCE)
    is_settled = saved.learner is not None or len(rows) >= opening
    model = saved.model or presets.dirichlet_mixture(rows[:opening])
    online = OnlineMixture(model, 1.0, _capacity(saved, options))
    factor, remarks = choose_factor(functools.partial(_tuned, online, values), saved, options)
    online = online.replace(forgetting=factor)
    bookmark = int(np.flatnonzero(list(map(len, values)))[-1]) if is_settled else 0
    entries, state = _follow(online, saved.learner or online.init(), batches, bookmark)

    reported = set(map(id, saved.pending))
    first = next(index for index, batch in enumerate(batches) if id(batch) not in reported)
    settings = {"column": columns.names, "forgetting": factor, "capacity": online.capacity}
    following = Saved(
        lasting_options(options) | settings,
        learner=state if is_settled else None,
        pending=batches[bookmark:],
        num_samples=saved.num_samples + len(columns.values),
        num_intervals=saved.num_intervals - len(saved.pending) + len(batches),
        seen=seen,
        model=model if is_settled else None,
    )
    entries, shown = entries[first:], batches[first:]
    count = sum(entry["num_samples"] for entry in entries)
    totals = {"num_samples": following.num_samples, "num_intervals": following.num_intervals}
    result = {
        "columns": columns.names,
        "forgetting": factor,
        "capacity": online.capacity,
        "num_samples": count,
        "num_skipped": len(columns.cells) - len(columns.values),
        "state": totals | {"num_carried": count - len(columns.values)} if file else None,
        "intervals": [
            entry | {"date": date} for entry, date in zip(entries, dates_of(shown), strict=True)
        ],
        "notes": [*columns.notes, *notes, *doubts, *remarks],
    }
    if options.plot:
        _draw(result, shown, following.num_samples, options)
    readable = _readable(result, options)
    with file.advancing(following) if file else nullcontext():
        report.emit(result, readable, options.json)


def _capacity(saved: Saved, options: Namespace) -> int:
    capacity = options.capacity or _CAPACITY
    if capacity > _MOST_CAPACITY:
        raise InputError(f"with several columns, --capacity is at most {_MOST_CAPACITY} clusters")
    if saved.learner is not None and capacity != saved.settings["capacity"]:
        raise InputError(
            f"{options.state} has room for {saved.settings['capacity']} clusters, which cannot "
            "change; drop --capacity, or name a new --state file"
        )
    return capacity


def _tuned(online: OnlineMixture, batches: list[np.ndarray]) -> tuple[float, list[str]]:
    recent = batches[-_MOST_TUNED:]
    if sum(map(bool, map(len, recent))) < 3:
        cause = "fewer than three intervals have samples"
        return DEFAULT_FACTOR, [f"{cause}, so --forgetting auto used {DEFAULT_FACTOR}, the default"]
    random = np.random.default_rng(0)
    thinned = [random.permutation(batch)[:_NARROWEST_BATCH] for batch in recent]
    start = online.replace(forgetting=DEFAULT_FACTOR)
    factor = round(float(tune(start, thinned).tracker.forgetting), 4)
    return factor, [
        f"--forgetting auto chose {factor:g} on up to {_NARROWEST_BATCH} rows from each of the "
        f"last {len(recent)} intervals, which make its forecasts look better than later ones will"
    ]


def _follow(
    online: OnlineMixture, state: Any, batches: list[Batch], bookmark: int
) -> tuple[list[dict[str, Any]], OnlineState]:
    """What is reported of each batch, and the state before batch `bookmark`."""
    entries = []
    with progress_bar(len(batches), "intervals") as bar:
        for index, batch in enumerate(batches):
            if index == bookmark:
                marked = state
            count, buffer = len(batch.values), padded(batch.values, _NARROWEST_BATCH)
            try:
                path = online.track_from(0, buffer[None], np.array([count]), state=state)
            except ValueError as error:
                cause = str(error).removeprefix("batch 0, ")
                raise InputError(f"in the interval {batch.label!r}: {cause}") from error
            state, own = path.state, (path.labels, path.log_prob, path.anomaly)
            labels, log_prob, anomaly = (each[0, :count] for each in jax.device_get(own))
            clusters = zip(*jax.device_get((path.numbers, path.sizes, path.centres)), strict=True)
            entries.append(
                {
                    "label": batch.label,
                    "num_samples": count,
                    "mean_log_density": finite(log_prob.mean()) if count else None,
                    "clusters": _clusters(labels, *next(clusters)),
                    "labels": labels.tolist(),
                    "anomaly": list(map(finite, anomaly)),
                }
            )
            bar.update()
    return entries, marked


def _clusters(labels: Any, numbers: Any, sizes: Any, centres: Any) -> list[dict[str, Any]]:
    return [
        {
            "label": int(number),
            "size": int(np.sum(labels == number)),
            "weight": float(size / sizes.sum()),
            "centre": list(map(finite, centre)),
        }
        for number, size, centre in zip(numbers, sizes, centres, strict=True)
        if number >= 0
    ]


def _readable(result: dict[str, Any], options: Namespace) -> str:
    entries, names = result["intervals"], list(map(plain, result["columns"]))
    lives: dict[int, dict[str, Any]] = {}
    for entry in entries:
        when = plain(entry["date"] if options.batch and entry["date"] else entry["label"])
        for cluster in (each for each in entry["clusters"] if each["size"]):
            life = lives.setdefault(cluster["label"], {"first": when, "size": 0})
            life |= {
                "last": when,
                "centre": cluster["centre"],
                "size": life["size"] + cluster["size"],
            }
    shown = sorted(sorted(lives, key=lambda label: -lives[label]["size"])[:_CLUSTERS_SHOWN])
    centres = np.array([lives[label]["centre"] for label in shown], float).T
    formats = [report.number_format(own, np.ptp(own)) for own in centres]
    weights = {each["label"]: each["weight"] for each in entries[-1]["clusters"]}
    table = [["cluster", "rows", "first", "last", "weight now", *names]] + [
        [
            *(str(label), f"{lives[label]['size']:,}", lives[label]["first"], lives[label]["last"]),
            f"{weights[label]:.1%}" if label in weights else "ended",
            *(show(value) for show, value in zip(formats, lives[label]["centre"], strict=True)),
        ]
        for label in shown
    ]
    lines = [
        f"Followed {counted(len(lives), 'cluster')} in {', '.join(names)} over "
        f"{counted(len(entries), 'interval')}, using {counted(result['num_samples'], 'row')}.",
        f"Forgetting: {result['forgetting']:g}",
        *report.state_lines(result["state"], options.state),
        "",
        *report.aligned(table),
        "",
        "This is of these intervals alone. Centres are as of each cluster's last rows.",
    ]
    if len(shown) < len(lives):
        lines.append(f"These are the {len(shown)} clusters with the most rows.")
    return "\n".join(lines)


def _draw(result: dict[str, Any], batches: list[Batch], total: int, options: Namespace) -> None:
    entries, name = result["intervals"], plain(result["columns"][0])
    numbers, centres = np.full((2, len(entries), result["capacity"]), -1.0)
    for index, entry in enumerate(entries):
        for place, cluster in enumerate(entry["clusters"]):
            numbers[index, place], centres[index, place] = cluster["label"], cluster["centre"][0]
    times, axis = axis_of(batches, total, options)
    if isinstance(times[0], str):
        times, axis = np.arange(1, len(times) + 1), f"interval of {axis}"
    given = [np.array(entry["labels"], int) for entry in entries], numbers.astype(int)
    with saved_figure(options.plot) as figure:
        upper, lower = figure.subplots(2, sharex=True)
        draw_stream(*given, centres, times, upper).set_ylabel(name, parse_math=False)
        draw_stream(*given, None, times, lower).legend([], [], frameon=False)
        upper.set_xlabel("")
        lower.set_xlabel(axis, parse_math=False)
        upper.set_title(f"Clusters' centres, forgetting {result['forgetting']:g}", loc="left")
