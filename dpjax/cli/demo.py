"""`dpjax demo`: the paper's two studies, with our figures beside the printed ones."""

import dataclasses
import json
import sys
from argparse import Namespace
from collections.abc import Iterator

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dpjax.cli.report import show
from dpjax.core.status import check
from dpjax.studies import paper
from dpjax.studies.estimates import Estimate, summarize
from dpjax.studies.replicate import replicate

STOPPING_RUNS = 200
TRACKING_RUNS = 32

STOPPING_TITLE = "6.1  When to stop sampling a Student t with mean 20"
TRACKING_TITLE = f"6.2  Tracking a drifting mean over {paper.NUM_INTERVALS} intervals"
NOTES = """\
Each figure of ours is a mean over runs ± its standard error; "sd" is the spread of one run.
The paper prints single runs. Its stated parameters do not give its N of 811 or 5, and its
drift has a sign slip, corrected here. docs/paper.md explains each difference."""


@dataclasses.dataclass(frozen=True)
class Row:
    """One quantity: our estimate over the runs, and the paper's figure if it prints one."""

    quantity: str
    paper: int | None
    mean: float
    standard_error: float
    standard_deviation: float

    @classmethod
    def of(cls, quantity: str, printed: int | None, runs: ArrayLike) -> "Row":
        found = summarize(np.asarray(runs))
        figures = found.mean, found.standard_error, found.standard_deviation
        return cls(quantity, printed, *map(float, figures))

    def cells(self) -> tuple[str, ...]:
        printed = "" if self.paper is None else str(self.paper)
        # The mean is a single value whose spread is the standard error.
        mean, error = str(Estimate(self.mean, self.standard_error, count=1)).split(" ± ")
        if self.standard_error == 0:
            return self.quantity, printed, mean, "in every run", ""
        places = len(error.partition(".")[2])
        return (
            self.quantity,
            printed,
            mean,
            f"± {error}",
            f"sd {self.standard_deviation:.{places}f}",
        )


def run(options: Namespace) -> None:
    """Run both studies and print the comparison."""
    studies = [
        ("stopping", STOPPING_TITLE, _stopping_rows, options.replications or STOPPING_RUNS),
        ("tracking", TRACKING_TITLE, _tracking_rows, options.replications or TRACKING_RUNS),
    ]
    if not options.json:
        show("Quinn and Kárný (2007), Learning for non-stationary Dirichlet processes\n")
    report = {}
    for index, (name, title, study, count) in enumerate(studies):
        if sys.stderr.isatty():
            print(f"Compiling and running the {name} study...", file=sys.stderr)
        rows = list(study(jax.random.key(index), count))
        report[name] = {"num_replications": count, "rows": [dataclasses.asdict(r) for r in rows]}
        if not options.json:
            show(f"{title} ({count:,} runs)\n{_table(rows)}\n")
    show(json.dumps(report, indent=2) if options.json else NOTES)


def _stopping_rows(key: Array, count: int) -> Iterator[Row]:
    stops = replicate(paper.stopping_trial, key, count)
    check(stops)
    printed = {"Algorithm 1": 811, "reverse KL": 98, "maximum entropy": 5}
    for name, num_samples in printed.items():
        yield Row.of(f"samples, {name}", num_samples, stops[name].num_samples)
    for name in printed:
        yield Row.of(f"posterior mean, {name}", None, stops[name].mean)


def _tracking_rows(key: Array, count: int) -> Iterator[Row]:
    runs = replicate(paper.tracking_trial, key, count)
    check(runs)
    error, naive = np.asarray(runs.decibels(runs.mean)), np.asarray(runs.decibels(runs.sample_mean))
    samples = np.asarray(runs.num_samples).mean(-1)
    low, high = paper.FACTORS
    yield Row.of(f"squared error in dB, forgetting {low}", -36, error[:, 0])
    yield Row.of(f"squared error in dB, forgetting {high}", -32, error[:, 1])
    yield Row.of("the same samples with no carry-over, dB", -25, naive[:, 1])
    yield Row.of(f"samples an interval, forgetting {low}", None, samples[:, 0])
    yield Row.of(f"samples an interval, forgetting {high}", None, samples[:, 1])
    yield Row.of("samples saved, %", 75, 100 * (1 - samples[:, 1] / samples[:, 0]))


def _table(rows: list[Row]) -> str:
    lines = [("", "paper", "dpjax", "", ""), *(row.cells() for row in rows)]
    return "\n".join("  {:<40}{:>6}{:>11} {:<13}{}".format(*line).rstrip() for line in lines)
