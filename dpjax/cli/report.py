"""Results as text: strict JSON, aligned tables, and the notes that go to standard error."""

import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from dpjax.cli import interrupts
from dpjax.cli.errors import InputError
from dpjax.cli.notes import take_warnings
from dpjax.cli.priors import Prior


def emit(result: dict[str, Any], readable: str, as_json: bool) -> None:
    """Print the result on standard output, and its `notes` on standard error."""
    notes = [*result["notes"], *take_warnings()]
    for note in notes:
        print(f"dpjax: {note}", file=sys.stderr)
    show(json.dumps(result | {"notes": notes}, allow_nan=False) if as_json else readable)


def show(text: str) -> None:
    """Print on standard output, returning only once the text has left this process."""
    interrupts.check()
    if sys.stdout is None:
        raise InputError("standard output is closed; send it to a file, or to /dev/null")
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except OSError as error:
        # Python flushes standard output once more as it exits.
        with suppress(OSError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise
        raise InputError(
            f"the result cannot be written to standard output ({error.strerror}); "
            "send it elsewhere, and run again"
        ) from error


def finite(value: Any) -> float | None:
    """A number for JSON, which has no NaN or infinity."""
    return float(value) if math.isfinite(value) else None


def held_out(scores: Any, num_skipped: int) -> dict[str, Any]:
    """What is reported of the log densities of the rows of `--test`."""
    scores = np.asarray(scores)
    with np.errstate(invalid="ignore"):
        error = scores.std(ddof=1) / np.sqrt(len(scores)) if len(scores) > 1 else np.nan
    return {
        "num_rows": len(scores),
        "num_skipped": num_skipped,
        "mean_log_density": finite(scores.mean()),
        "standard_error": finite(error),
    }


def held_out_line(test: dict[str, Any]) -> str:
    mean, error = test["mean_log_density"], test["standard_error"]
    show = number_format([mean], error or 0)
    return (
        f"Held-out log density: {show(mean)} a row (standard error {show(error)}), "
        f"over {counted(test['num_rows'], 'row')}"
    )


def state_lines(state: dict[str, int] | None, path: object) -> Iterator[str]:
    """What `track` says of its `--state`, if it has one."""
    if state:
        carried = state["num_carried"]
        yield (
            f"State:      {plain(str(path), 200)} has seen "
            f"{counted(state['num_samples'], 'sample')} in "
            f"{counted(state['num_intervals'], 'interval')}"
            + (f"; {carried:,} of those used here came earlier" if carried else "")
        )


def by_probability(probabilities: Iterable[float], values: Iterable[Any]) -> dict[str, Any]:
    return dict(zip(map(repr, probabilities), values, strict=True))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(probability: float) -> str:
    return f"{100 * probability:.10g}%"


def number_format(values: Iterable[float | None], scale: float) -> Callable[[float | None], str]:
    """A format for `values` that shows differences of 1% of `scale`, however far the offset."""
    known = [abs(value) for value in values if value is not None]
    largest = max(known, default=0) or 1
    scale = max(scale, largest * 1e-14) if scale > 0 else largest / 100
    place = math.floor(math.log10(scale)) - 2
    if place >= -9 and largest < 1e15:
        form = f"z.{max(-place, 0)}f"
    else:
        form = f"z.{max(math.floor(math.log10(largest)) - place, 2)}e"
    return lambda value: "undefined" if value is None else format(value, form)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lines with the first column to the left and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([label.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for label, *cells in rows
    ]


def plain(text: str, longest: int = 40) -> str:
    """A user's label, safe for a terminal or a plot: one short line with no control characters."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= longest else text[: longest - 3] + "..."


def common_notes(
    result: dict[str, Any], prior: Prior, weight: float, probabilities: Sequence[float]
) -> Iterator[str]:
    """What `stop` and `track` both warn of, given the posterior's typical total `weight`."""
    if result["num_skipped"]:
        yield f"skipped {counted(result['num_skipped'], 'empty cell')}"
    if result["num_unscored"]:
        yield (
            f"the rule could not score {counted(result['num_unscored'], 'sample')}, outside the "
            f"support of the prior {prior.base}; they count in the result, but a --prior that "
            "covers them would judge better when to stop"
        )
    tail = np.minimum(probabilities, 1 - np.asarray(probabilities)).min()
    if prior.concentration > weight * tail / 4 and not prior.chosen_from:
        yield (
            f"the prior holds {prior.concentration / weight:.1%} of the weight, enough to move the "
            "mean and outer quantiles; lower --concentration if that is not intended"
        )
    if result["mean"] is None:
        yield f"the prior {prior.base} has no finite mean, so the result has none"
