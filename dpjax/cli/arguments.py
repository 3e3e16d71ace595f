"""The commands and their options. Nothing here may import JAX or DuckDB."""

import argparse
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from dpjax import __version__
from dpjax.cli.errors import InputError
from dpjax.cli.grouping import PERIODS
from dpjax.cli.priors import FORMS, OPENING, parse_base

SAMPLE_LIMIT = 2**24
"""The most samples that the library takes in one run or interval."""

DEFAULT_FACTOR = 0.9

MODELS = ("dirichlet-mixture", "pitman-yor-mixture", "normalized-mixture")
"""What `fit --model` takes: the presets' names, with dashes. The first is the default."""

CONDITIONAL_MODELS = (
    "local",
    "kernel-sticks",
    "order-based",
    "probit-sticks",
    "linked-base",
    "single-p",
)
"""The same, with `--x`."""

_METHODS = ("blocked", "collapsed", "slice", "variational")
_MOST_CHAINS, _MOST_DRAWS = 64, 200_000
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """The options, each in range and all consistent with one another."""
    parser = _Parser(prog="dpjax", description="Learn, track and fit unknown distributions.")
    parser.add_argument("--version", action="version", version=f"dpjax {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary, add_options in [
        ("demo", "Run the two studies of Quinn and Karny (2007).", _demo_options),
        ("stop", "Read samples until there are enough, and describe them.", _stop_options),
        ("track", "Follow a drifting distribution from interval to interval.", _track_options),
        ("fit", "Fit a mixture: clusters, a density, or how it changes with --x.", _fit_options),
    ]:
        add_options(commands.add_parser(name, help=summary, description=summary))
    options = parser.parse_args(argv)
    if options.command == "stop":
        _check_stop(options)
    elif options.command == "track":
        _check_track(options)
    elif options.command == "fit":
        _check_fit(options)
    return options


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when an option is added.
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def _demo_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--replications", type=_count(2), metavar="N", help="runs of each study")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def _stop_options(parser: argparse.ArgumentParser) -> None:
    _input_options(parser, "a CSV, TSV or Parquet file, or - for one number a line from a pipe")
    group = parser.add_argument_group("when to stop")
    rules = group.add_mutually_exclusive_group()
    rules.add_argument(
        "--threshold",
        type=_positive,
        default=0.01,
        metavar="EPS",
        help="once a new sample's modelled KL divergence is below this (the default rule, at 0.01)",
    )
    rules.add_argument(
        "--tolerance",
        type=_positive,
        metavar="T",
        help="once the mean is known to plus or minus T, in the data's units",
    )
    group.add_argument(
        "--quantile",
        type=_probability,
        action="append",
        default=[],
        metavar="P",
        help="apply --tolerance to this quantile in place of the mean; may be repeated",
    )
    group.add_argument(
        "--level", type=_probability, default=0.95, help="of the credible intervals (default 0.95)"
    )
    group.add_argument("--min-samples", type=_count(2), metavar="N", help="no sooner (default 30)")
    group.add_argument("--max-samples", type=_count(1), metavar="N", help="no later (default none)")
    _prior_options(parser, "default 1, or 0 with --tolerance")
    _output_options(parser, "the CDF and the rule's progress")


def _track_options(parser: argparse.ArgumentParser) -> None:
    _input_options(parser, "a CSV, TSV or Parquet file")
    group = parser.add_argument_group("intervals")
    intervals = group.add_mutually_exclusive_group()
    intervals.add_argument("--batch", type=_count(1), metavar="N", help="N samples an interval")
    intervals.add_argument("--by", metavar="COLUMN", help="an interval for each value of COLUMN")
    group.add_argument("--period", choices=PERIODS, help="group the dates of --by")
    group.add_argument("--date-format", metavar="FORMAT", help="such as '%%d/%%m/%%y'")
    group = parser.add_argument_group("tracking")
    group.add_argument(
        "--forgetting",
        type=lambda text: text if text == "auto" else _factor(text),
        metavar="FACTOR",
        help="the share of belief kept from one interval to the next, or auto to tune it "
        f"(default {DEFAULT_FACTOR})",
    )
    group.add_argument(
        "--change-probability",
        type=_number("a probability between 0 and 1, such as 0.01", lambda value: 0 < value < 1),
        metavar="P",
        help="forget more when an interval contradicts the past; P is the prior chance of an "
        "abrupt change in an interval, such as 0.01",
    )
    group.add_argument(
        "--threshold",
        type=_positive,
        metavar="EPS",
        help="leave an interval once the modelled KL divergence is below this "
        "(by default every row is used)",
    )
    group.add_argument(
        "--min-samples", type=_count(2), metavar="N", help="before --threshold applies (default 30)"
    )
    group.add_argument(
        "--capacity",
        type=_count(4),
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


def _fit_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a CSV, TSV or Parquet file")
    group = parser.add_argument_group("input")
    group.add_argument(
        "--y", nargs="+", action="extend", required=True, metavar="COLUMN", help="what to model"
    )
    group.add_argument(
        "--x",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN",
        help="numbers or dates on which --y depends; the table and plot follow the first",
    )
    group.add_argument("--test", metavar="FILE", help="held-out rows to score, in the same format")
    _reading_options(group)
    group.add_argument("--date-format", metavar="FORMAT", help="in --x, such as '%%d/%%m/%%y'")
    group = parser.add_argument_group("fitting")
    group.add_argument(
        "--model",
        choices=MODELS + CONDITIONAL_MODELS,
        metavar="NAME",
        help=f"{', '.join(MODELS)}; with --x, {', '.join(CONDITIONAL_MODELS)} "
        "(by default the first of these)",
    )
    group.add_argument("--method", choices=_METHODS, help="(by default chosen from the data)")
    group.add_argument("--chains", type=_count(1, _MOST_CHAINS), metavar="N", help="(default 4)")
    group.add_argument(
        "--warmup", type=_count(0), metavar="N", help="sweeps to discard (default 500)"
    )
    group.add_argument(
        "--draws",
        type=_count(4, _MOST_DRAWS),
        default=1000,
        metavar="N",
        help="to keep from each chain (default %(default)s)",
    )
    group.add_argument(
        "--thin", type=_count(1, 10_000), metavar="N", help="sweeps for each draw (default 1)"
    )
    group.add_argument(
        "--seed", type=_count(0, 2**32 - 1), default=0, metavar="N", help="(default 0)"
    )
    group = parser.add_argument_group("output")
    _result_options(group, "the density, the clusters or the change with --x")
    group.add_argument("--save", type=Path, metavar="FILE", help="write the fit, for dpjax.load")


def _input_options(parser: argparse.ArgumentParser, file_help: str) -> None:
    parser.add_argument("file", metavar="FILE", help=file_help)
    group = parser.add_argument_group("input")
    group.add_argument("--column", metavar="NAME", help="needed if several columns hold numbers")
    _reading_options(group)


def _reading_options(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--skip-lines", type=_count(0), default=0, metavar="N", help="pass over the first N lines"
    )
    marks = group.add_mutually_exclusive_group()
    for flag, mark, example in [
        ("--decimal-comma", ",", "read 1.234,5 as 1234.5"),
        ("--decimal-point", ".", "read 1,234 as 1234, and 1.234 as a fraction"),
    ]:
        marks.add_argument(flag, dest="decimal", action="store_const", const=mark, help=example)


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
        type=_number("a number of at least 0", lambda value: value >= 0),
        metavar="WEIGHT",
        help=f"the prior's weight, in samples ({default_weight})",
    )


def _output_options(parser: argparse.ArgumentParser, picture: str) -> None:
    group = parser.add_argument_group("output")
    group.add_argument(
        "--probabilities",
        type=lambda text: sorted({_probability(part) for part in text.split(",")}),
        default="0.05,0.25,0.5,0.75,0.95",
        metavar="P,P",
        help="of the quantiles to report (default %(default)s)",
    )
    _result_options(group, picture)


def _result_options(group: argparse._ArgumentGroup, picture: str) -> None:
    group.add_argument("--json", action="store_true", help="print the result as JSON")
    group.add_argument(
        "--plot", type=_plot_file, metavar="FILE", help=f"draw {picture}, as PNG, SVG or PDF"
    )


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


def _check_fit(options: argparse.Namespace) -> None:
    if "-" in (options.file, options.test):
        raise InputError("fit cannot read a pipe; save the table and give the file's name")
    _choose_model(options)
    for name, default in [("chains", 4), ("warmup", 500), ("thin", 1)]:
        if getattr(options, name) is None:
            setattr(options, name, default)
        elif options.method == "variational":
            raise InputError(f"--method variational runs no chains; drop --{name}")
    if options.method != "variational" and options.chains * options.draws > _MOST_DRAWS:
        raise InputError(
            f"--chains times --draws may be at most {_MOST_DRAWS:,}; to run longer, raise --thin"
        )


def _choose_model(options: argparse.Namespace) -> None:
    suitable = CONDITIONAL_MODELS if options.x else MODELS
    options.model = options.model or suitable[0]
    if options.model not in suitable:
        fault = "takes no --x; drop it" if options.x else "needs covariates; pass --x COLUMN"
        raise InputError(f"--model {options.model} {fault}, or choose from {', '.join(suitable)}")
    if options.x and len(options.y) > 1:
        raise InputError("with --x, --y takes one column; fit each by itself")
    if options.date_format and not options.x:
        raise InputError("--date-format reads the dates of --x; pass --x COLUMN, or drop it")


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


def _number(
    wanted: str, accepts: Callable[[float], bool], kind: type = float
) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not (abs(value) < math.inf and accepts(value)):
            raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")
        return value

    return convert


def _count(lowest: int, highest: int = SAMPLE_LIMIT) -> Callable[[str], float]:
    wanted = f"a whole number from {lowest} to {highest:,}"
    return _number(wanted, lambda value: lowest <= value <= highest, int)


_factor = _number("a factor from 0 to 1, or auto", lambda value: 0 <= value <= 1)
_positive = _number("a number above 0", lambda value: value > 0)
_probability = _number("a probability between 0 and 1, such as 0.95", lambda value: 0 < value < 1)


def _plot_file(text: str) -> Path:
    if Path(text).suffix.lower() not in _PLOT_SUFFIXES:
        raise argparse.ArgumentTypeError(f"{text!r} must end in one of {', '.join(_PLOT_SUFFIXES)}")
    return Path(text)
