"""The options of `dpjax fit`."""

import argparse
from pathlib import Path

from dpjax.cli.arguments.common import (
    count,
    reading_options,
    refuse_pipe,
    result_options,
    seed_option,
)
from dpjax.cli.errors import InputError
from dpjax.data.files.dates import PERIODS

MODELS = ("dirichlet-mixture", "pitman-yor-mixture", "normalized-mixture")
"""What `fit --model` takes without `--x`: the presets' names, with dashes."""

CONDITIONAL_MODELS = (
    "local",
    "kernel-sticks",
    "order-based",
    "probit-sticks",
    "linked-base",
    "single-p",
)
GROUP_MODELS = ("hierarchical",)
TIME_MODELS = ("spatial-gamma", "polya-urn")
_MODELS_WITH_X = CONDITIONAL_MODELS + GROUP_MODELS + TIME_MODELS

_TABLE_OPTIONS = "group", "types", "censored", "censoring", "counts", "weights"
_METHODS = ("blocked", "collapsed", "slice", "variational", "particle")
_UNUSED_BY = {"variational": ("chains", "warmup", "thin"), "particle": ("chains",)}
_MOST_CHAINS, _MOST_DRAWS = 64, 200_000


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a CSV, TSV, Parquet or .xlsx file")
    group = parser.add_argument_group("input")
    group.add_argument(
        "--y",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN",
        help="what to model (by default every column)",
    )
    group.add_argument(
        "--x",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN",
        help="the columns on which --y depends",
    )
    group.add_argument("--test", metavar="FILE", help="held-out rows to score, in the same format")
    reading_options(group)
    group.add_argument("--date-format", metavar="FORMAT", help="in --x, such as '%%d/%%m/%%y'")
    group.add_argument("--period", choices=PERIODS, help="round the dates of --x down to this")
    group = parser.add_argument_group("tables", "Any of these means --model table.")
    group.add_argument("--group", metavar="COLUMN", help="groups of rows, such as schools")
    group.add_argument(
        "--types",
        nargs="+",
        action="extend",
        default=[],
        type=_stated_type,
        metavar="COLUMN=TYPE",
        help="real, positive, proportion, count, binary, category, ordinal, date, or levels in "
        "order, as in 'size=small<large' (by default inferred)",
    )
    group.add_argument(
        "--censored", metavar="COLUMN", help="true or 1 where --y is above its value"
    )
    group.add_argument(
        "--censoring",
        choices=("right", "left", "interval", "event"),
        help="left: --y is at or below it; interval: --censored holds upper bounds; event: it is "
        "true where --y is exact (default right)",
    )
    group.add_argument("--counts", metavar="COLUMN", help="how many times each row was seen")
    group.add_argument("--weights", metavar="COLUMN", help="survey weights")
    group = parser.add_argument_group("fitting")
    group.add_argument(
        "--model",
        choices=(*MODELS, *_MODELS_WITH_X, "table"),
        metavar="NAME",
        help="table, which takes text and gaps, and is the default without --y or with a column "
        f"of text; {', '.join(MODELS)}; with --x, {', '.join(CONDITIONAL_MODELS)} "
        f"(by default the first of these); for groups, {', '.join(GROUP_MODELS)}; "
        f"for clusters over time, {', '.join(TIME_MODELS)}, and over places the first",
    )
    group.add_argument("--method", choices=_METHODS, help="(by default chosen from the data)")
    group.add_argument("--chains", type=count(1, _MOST_CHAINS), metavar="N", help="(default 4)")
    group.add_argument(
        "--warmup",
        type=count(0),
        metavar="N",
        help="sweeps to discard (default 500; fewer for table)",
    )
    group.add_argument(
        "--draws",
        type=count(4, _MOST_DRAWS),
        metavar="N",
        help="to keep from each chain (default 1000; fewer for table and polya-urn)",
    )
    group.add_argument(
        "--thin",
        type=count(1, 10_000),
        metavar="N",
        help="sweeps for each draw (default 1; more for some models)",
    )
    seed_option(group)
    group = parser.add_argument_group("output")
    result_options(group, "the density, the clusters or the change with --x")
    group.add_argument("--save", type=Path, metavar="FILE", help="write the fit, for dpjax.load")


def check(options: argparse.Namespace) -> None:
    refuse_pipe("fit", options.file, options.test)
    flags = [f"--{name}" for name in _TABLE_OPTIONS if getattr(options, name)]
    if options.model not in (None, "table") and (flags or not options.y):
        fault = f"takes no {flags[0]}; drop one of them" if flags else "needs --y COLUMN"
        raise InputError(f"--model {options.model} {fault}")
    if options.censoring and not options.censored:
        raise InputError("--censoring says how to read --censored; pass that, or drop it")
    options.is_model_stated = options.model is not None
    if flags or not options.y:
        options.model = "table"
    if options.model != "table":
        _choose_model(options)
        _check_columns(options)
    _check_method(options)


def _stated_type(text: str) -> tuple[str, str | list[str]]:
    name, _, kind = text.rpartition("=")
    if not name or not kind:
        raise argparse.ArgumentTypeError(f"{text!r} is not COLUMN=TYPE, such as visits=count")
    return name, kind.split("<") if "<" in kind else kind


def _choose_model(options: argparse.Namespace) -> None:
    suitable = _MODELS_WITH_X if options.x else MODELS
    options.model = options.model or suitable[0]
    if options.model not in suitable:
        fault = "takes no --x; drop it" if options.x else "needs covariates; pass --x COLUMN"
        raise InputError(f"--model {options.model} {fault}, or choose from {', '.join(suitable)}")


def _check_columns(options: argparse.Namespace) -> None:
    if options.model in CONDITIONAL_MODELS:
        if len(options.y) > 1 and options.model != "linked-base":
            raise InputError(
                f"with --model {options.model}, --y takes one column; fit each alone, or use "
                "--model linked-base"
            )
    elif options.model == "spatial-gamma":
        if len(options.x) > 2:
            raise InputError(
                "with --model spatial-gamma, --x takes one column of times, or two of coordinates"
            )
    elif len(options.x) > 1:
        kind = "group" if options.model in GROUP_MODELS else "time"
        raise InputError(f"with --model {options.model}, --x takes one column: each row's {kind}")
    for flag, given in ("--date-format", options.date_format), ("--period", options.period):
        if given and not options.x:
            raise InputError(f"{flag} is for the dates of --x; pass --x COLUMN, or drop it")


def _check_method(options: argparse.Namespace) -> None:
    if options.model == "polya-urn":
        if options.method in ("slice", "variational"):
            raise InputError("--model polya-urn takes --method particle, or none")
    elif options.method == "particle":
        raise InputError("--method particle is for --model polya-urn; drop it")
    for name in _UNUSED_BY.get(options.method, ()):
        if getattr(options, name) is not None:
            raise InputError(f"--method {options.method} has no use for --{name}; drop it")
    if (
        options.method not in _UNUSED_BY
        and (options.chains or 4) * (options.draws or 0) > _MOST_DRAWS
    ):
        raise InputError(
            f"--chains times --draws may be at most {_MOST_DRAWS:,}; to run longer, raise --thin"
        )
