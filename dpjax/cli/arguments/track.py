"""The options of `dpjax track`."""

import argparse
from pathlib import Path

from dpjax.cli.arguments.common import (
    count,
    factor,
    input_options,
    number,
    output_options,
    positive,
    prior_options,
    refuse_pipe,
)
from dpjax.cli.errors import InputError
from dpjax.cli.priors import OPENING
from dpjax.data.files.dates import PERIODS

DEFAULT_FACTOR = 0.9
_MOST_COLUMNS = 32


def add_options(parser: argparse.ArgumentParser) -> None:
    input_options(parser, "a CSV, TSV or Parquet file", several=True)
    group = parser.add_argument_group("intervals")
    intervals = group.add_mutually_exclusive_group()
    intervals.add_argument("--batch", type=count(1), metavar="N", help="N samples an interval")
    intervals.add_argument("--by", metavar="COLUMN", help="an interval for each value of COLUMN")
    group.add_argument("--period", choices=PERIODS, help="group the dates of --by")
    group.add_argument("--date-format", metavar="FORMAT", help="such as '%%d/%%m/%%y'")
    group = parser.add_argument_group("tracking")
    group.add_argument(
        "--forgetting",
        type=lambda text: text if text == "auto" else factor(text),
        metavar="FACTOR",
        help="the share of belief kept from one interval to the next, or auto to tune it "
        f"(default {DEFAULT_FACTOR})",
    )
    group.add_argument(
        "--change-probability",
        type=number("a probability between 0 and 1, such as 0.01", lambda value: 0 <= value < 1),
        metavar="P",
        help="forget the past once a change is found, as well as reporting it; P is the prior "
        "chance of an abrupt change in an interval, such as 0.01; 0 looks for none",
    )
    group.add_argument(
        "--threshold",
        type=positive,
        metavar="EPS",
        help="leave an interval once the modelled KL divergence is below this "
        "(by default every row is used)",
    )
    group.add_argument(
        "--min-samples", type=count(2), metavar="N", help="before --threshold applies (default 30)"
    )
    group.add_argument(
        "--capacity",
        type=count(4),
        metavar="N",
        help="the atoms to keep: more are slower and more exact (by default sized to the data); "
        "with several columns, the room for clusters (default 32)",
    )
    group = parser.add_argument_group("continuing")
    group.add_argument(
        "--state",
        type=Path,
        metavar="FILE",
        help="continue the tracker saved in FILE, with its options, and save it there again",
    )
    group.add_argument(
        "--allow-overlap",
        action="store_true",
        help="count every row as new, even if --state seems to have counted it",
    )
    prior_options(parser, "default 1 with --prior or --threshold, otherwise 0.01")
    output_options(parser, "a quantile fan, or with several columns the clusters")


def check(options: argparse.Namespace) -> None:
    refuse_pipe("track", options.file)
    options.columns = options.column or []
    options.column = options.columns[0] if options.columns else None
    if len(options.columns) > _MOST_COLUMNS:
        raise InputError(f"track follows clusters in at most {_MOST_COLUMNS} columns; give fewer")
    if options.state is None:
        if options.allow_overlap:
            raise InputError("--allow-overlap needs --state; without one every row is counted")
        complete(options)


def require_suited_to_clusters(options: argparse.Namespace) -> None:
    for name in "threshold", "min_samples", "prior", "concentration", "change_probability":
        if getattr(options, name) is not None:
            flag = "--" + name.replace("_", "-")
            raise InputError(f"{flag} is for one --column, and several follow clusters; drop it")


def complete(options: argparse.Namespace) -> None:
    """Check and fill in the options that a state file may supply."""
    if options.batch is None and options.by is None:
        raise InputError("one of the arguments --batch --by is required (see dpjax track --help)")
    if options.period and options.by is None:
        raise InputError("--period groups the dates of --by COLUMN; pass that in place of --batch")
    if options.threshold is None and options.min_samples is not None:
        raise InputError("--min-samples needs --threshold; without one every row is used")
    if options.threshold is not None and options.concentration == 0:
        raise InputError("--threshold needs a --concentration above 0")
    if options.threshold is not None:
        options.min_samples = options.min_samples or OPENING
