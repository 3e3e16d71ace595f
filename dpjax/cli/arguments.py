"""The commands and their options. Nothing here may import JAX or DuckDB."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from dpjax import __version__
from dpjax.cli.errors import InputError
from dpjax.cli.fit_arguments import check_fit, fit_options
from dpjax.cli.grouping import PERIODS
from dpjax.cli.options import (
    count,
    factor,
    number,
    positive,
    probability,
    reading_options,
    result_options,
)
from dpjax.cli.priors import FORMS, OPENING, parse_base

DEFAULT_FACTOR = 0.9
_MOST_IMAGES = 16


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """The options, each in range and all consistent with one another."""
    parser = _Parser(prog="dpjax", description="Learn, track and fit unknown distributions.")
    parser.add_argument("--version", action="version", version=f"dpjax {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary, add_options in [
        ("demo", "Run the two studies of Quinn and Karny (2007).", _demo_options),
        ("stop", "Read samples until there are enough, and describe them.", _stop_options),
        ("track", "Follow a drifting distribution from interval to interval.", _track_options),
        ("fit", "Fit a mixture: clusters, a density, or how it changes with --x.", fit_options),
        ("segment", "Cut images into segments, sharing their appearances.", _segment_options),
    ]:
        add_options(commands.add_parser(name, help=summary, description=summary))
    options = parser.parse_args(argv)
    if options.command == "stop":
        _check_stop(options)
    elif options.command == "track":
        _check_track(options)
    elif options.command == "fit":
        check_fit(options)
    elif options.command == "segment":
        _check_segment(options)
    return options


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when an option is added.
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def _demo_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--replications", type=count(2), metavar="N", help="runs of each study")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def _stop_options(parser: argparse.ArgumentParser) -> None:
    _input_options(parser, "a CSV, TSV or Parquet file, or - for one number a line from a pipe")
    group = parser.add_argument_group("when to stop")
    rules = group.add_mutually_exclusive_group()
    rules.add_argument(
        "--threshold",
        type=positive,
        default=0.01,
        metavar="EPS",
        help="once a new sample's modelled KL divergence is below this (the default rule, at 0.01)",
    )
    rules.add_argument(
        "--tolerance",
        type=positive,
        metavar="T",
        help="once the mean is known to plus or minus T, in the data's units",
    )
    group.add_argument(
        "--quantile",
        type=probability,
        action="append",
        default=[],
        metavar="P",
        help="apply --tolerance to this quantile in place of the mean; may be repeated",
    )
    group.add_argument(
        "--level", type=probability, default=0.95, help="of the credible intervals (default 0.95)"
    )
    group.add_argument("--min-samples", type=count(2), metavar="N", help="no sooner (default 30)")
    group.add_argument("--max-samples", type=count(1), metavar="N", help="no later (default none)")
    _prior_options(parser, "default 1, or 0 with --tolerance")
    _output_options(parser, "the CDF and the rule's progress")


def _track_options(parser: argparse.ArgumentParser) -> None:
    _input_options(parser, "a CSV, TSV or Parquet file")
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
        type=number("a probability between 0 and 1, such as 0.01", lambda value: 0 < value < 1),
        metavar="P",
        help="forget more when an interval contradicts the past; P is the prior chance of an "
        "abrupt change in an interval, such as 0.01",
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
        help="the atoms to keep: more are slower and more exact (by default sized to the data)",
    )
    group = parser.add_argument_group("continuing")
    group.add_argument(
        "--state",
        type=Path,
        metavar="FILE",
        help="continue the tracker saved in FILE, with its settings, and save it there again",
    )
    group.add_argument(
        "--allow-overlap",
        action="store_true",
        help="count every row as new, even if --state seems to have counted it",
    )
    _prior_options(parser, "default 1 with --prior or --threshold, otherwise 0.01")
    _output_options(parser, "a quantile fan")


def _segment_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "images", nargs="+", type=Path, metavar="IMAGE", help=f"up to {_MOST_IMAGES}"
    )
    group = parser.add_argument_group("fitting")
    group.add_argument(
        "--detail",
        type=number("a number from 0.01 to 100", lambda value: 0.01 <= value <= 100),
        default=1.0,
        metavar="WEIGHT",
        help="of colour and texture against smoothness: more gives more segments (default 1)",
    )
    group.add_argument(
        "--superpixels", type=count(1, 4000), default=1000, metavar="N", help="(default 1000)"
    )
    methods = "expectation-propagation", "variational"
    group.add_argument("--method", choices=methods, default=methods[0], help="(default the first)")
    group.add_argument(
        "--seed", type=count(0, 2**32 - 1), default=0, metavar="N", help="(default 0)"
    )
    group = parser.add_argument_group("output")
    group.add_argument("--labels", type=Path, metavar="FILE.npy", help="write each pixel's segment")
    result_options(group, "the boundaries and their uncertainty")


def _input_options(parser: argparse.ArgumentParser, file_help: str) -> None:
    parser.add_argument("file", metavar="FILE", help=file_help)
    group = parser.add_argument_group("input")
    group.add_argument("--column", metavar="NAME", help="needed if several columns hold numbers")
    reading_options(group)


def _prior_options(parser: argparse.ArgumentParser, default_weight: str) -> None:
    group = parser.add_argument_group("prior")
    group.add_argument(
        "--prior",
        type=parse_base,
        metavar="FAMILY:A,B",
        help=f"one of {FORMS} (by default chosen from the first samples)",
    )
    group.add_argument(
        "--concentration",
        type=number("a number of at least 0", lambda value: value >= 0),
        metavar="WEIGHT",
        help=f"the prior's weight, in samples ({default_weight})",
    )


def _output_options(parser: argparse.ArgumentParser, picture: str) -> None:
    group = parser.add_argument_group("output")
    group.add_argument(
        "--probabilities",
        type=lambda text: sorted({probability(part) for part in text.split(",")}),
        default="0.05,0.25,0.5,0.75,0.95",
        metavar="P,P",
        help="of the quantiles to report (default %(default)s)",
    )
    result_options(group, picture)


def _check_stop(options: argparse.Namespace) -> None:
    if options.quantile and options.tolerance is None:
        raise InputError(
            "--quantile needs --tolerance; to report other quantiles, pass --probabilities"
        )
    if options.concentration == 0 and options.tolerance is None:
        raise InputError("the KL rule needs a --concentration above 0; at 0, pass --tolerance")
    if options.file == "-" and options.column is not None:
        raise InputError("a pipe holds one number a line; drop --column, or give a file")


def _check_track(options: argparse.Namespace) -> None:
    if options.file == "-":
        raise InputError("track cannot read a pipe; save the table and give the file's name")
    if options.state is None:
        if options.allow_overlap:
            raise InputError("--allow-overlap needs --state; without one every row is counted")
        complete_track(options)


def _check_segment(options: argparse.Namespace) -> None:
    if len(options.images) > _MOST_IMAGES:
        raise InputError(f"segment takes at most {_MOST_IMAGES} images; run it on batches of them")
    if options.labels and options.labels.suffix.lower() != ".npy":
        raise InputError(f"--labels writes a NumPy array, so {options.labels} must end in .npy")


def complete_track(options: argparse.Namespace) -> None:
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
