"""The forgetting factor: given, saved, or chosen by `--forgetting auto`."""

import dataclasses
from argparse import Namespace
from collections.abc import Callable

import numpy as np

from dpjax import Learner, Tracker, tune
from dpjax.cli.arguments.track import DEFAULT_FACTOR
from dpjax.cli.priors import Prior, fences
from dpjax.cli.runtime import padded_size
from dpjax.cli.track.state import Saved

_MOST_INTERVALS = 4096
_MOST_CELLS = 2**20
_SMALLEST_TYPICAL = 32


def choose_factor(
    tuned: Callable[[], tuple[float, list[str]]], saved: Saved, options: Namespace
) -> tuple[float, list[str]]:
    """The factor, and notes on where it came from."""
    given, kept = options.forgetting, saved.settings.get("forgetting")
    if given is None:
        return DEFAULT_FACTOR if kept is None else kept, []
    if given != "auto":
        changed = f"--forgetting {given:g} replaces the saved {kept} from here on"
        return given, [] if kept in (None, given) else [changed]
    if kept is not None and saved.learner is not None:
        return kept, [f"--forgetting auto keeps the saved factor, {kept:g}; a number replaces it"]
    return tuned()


def tuned_factor(batches: list[np.ndarray], prior: Prior) -> tuple[float, list[str]]:
    filled = np.flatnonzero([len(batch) for batch in batches])
    recent = filled[filled > filled[-1] - _MOST_INTERVALS]
    batches = batches[recent[0] : recent[-1] + 1]
    values = np.concatenate(batches)
    # The factor weighs one earlier interval against another, so it takes a third to judge it.
    if len(recent) < 3 or np.ptp(values) == 0:
        cause = "fewer than three intervals have samples"
        cause = cause if len(recent) < 3 else "the samples are all equal"
        return DEFAULT_FACTOR, [f"{cause}, so --forgetting auto used {DEFAULT_FACTOR}, the default"]

    table, lengths, scale = _packed(batches)
    # One wild value would make the score a measure of how little weight that value gets.
    table = np.clip(table, *fences(values, 10))
    prior = dataclasses.replace(prior, concentration=scale * prior.concentration)
    tuned = tune(Tracker(Learner(prior.process()), DEFAULT_FACTOR), table, lengths, num_steps=50)
    factor = round(float(tuned.tracker.forgetting), 4)
    notes = [
        f"--forgetting auto chose {factor:g} on these same data, so they make its forecasts look "
        "better than later data will"
    ]
    if len(recent) < len(filled):
        notes.append(f"the factor was tuned on the last {_MOST_INTERVALS:,} intervals")
    if lengths.sum() < len(values):
        notes.append(
            f"to tune the factor, intervals were thinned to at most {lengths.max():,} samples"
        )
    return factor, notes


def _packed(batches: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, float]:
    """A table of bounded size, its rows' lengths, and the share of a typical batch that it holds.

    Evenly spaced order statistics keep a batch's CDF, noise included, and a common share keeps the
    batches' relative weights. Only those far longer than the median lose more than that share.
    """
    sizes = np.array([len(batch) for batch in batches])
    rows = padded_size(len(batches), 64)
    width = min(padded_size(sizes.max(), 32), _MOST_CELLS // rows)
    scale = min(1, max(width / sizes.max(), _SMALLEST_TYPICAL / np.median(sizes[sizes > 0])))
    table, lengths = np.zeros((rows, width)), np.zeros(rows, np.int32)
    for row, batch in enumerate(batches):
        count = lengths[row] = min(int(np.ceil(scale * len(batch))), width)
        ranks = (2 * np.arange(count) + 1) * len(batch) // max(2 * count, 1)
        table[row, :count] = np.sort(batch)[ranks]
    return table, lengths, float(scale)
