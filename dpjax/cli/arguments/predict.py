"""The options of `dpjax predict`."""

import argparse
from pathlib import Path

from dpjax.cli.arguments.common import number, reading_options, refuse_pipe
from dpjax.cli.errors import InputError


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", metavar="FIT", help="a file from fit --save, or from dpjax.save")
    parser.add_argument("file", metavar="FILE", help="new rows, as CSV, TSV, Parquet or .xlsx")
    group = parser.add_argument_group("input")
    reading_options(group)
    group.add_argument("--date-format", metavar="FORMAT", help="such as '%%d/%%m/%%y'")
    group = parser.add_argument_group("output")
    group.add_argument("--output", type=Path, metavar="FILE", help="a CSV file (default: print it)")
    group.add_argument(
        "--impute", action="store_true", help="fill the empty cells, and add nothing"
    )
    group.add_argument(
        "--column", metavar="NAME", help="predict this from the others, if the fit has no --x"
    )
    group.add_argument(
        "--quantiles",
        nargs="+",
        type=number("strictly between 0 and 1", lambda value: 0 < value < 1),
        metavar="P",
        help="of the predicted column (default 0.05 0.5 0.95)",
    )
    group.add_argument(
        "--exceedance",
        nargs="+",
        default=[],
        metavar="VALUE",
        help="add the probability that the predicted column is above each",
    )


def check(options: argparse.Namespace) -> None:
    refuse_pipe("predict", options.file)
    if options.impute and (options.column or options.quantiles or options.exceedance):
        raise InputError(
            "--impute only fills cells; drop it, or --column, --quantiles and --exceedance"
        )
    if options.output and options.output.suffix.lower() in (".xlsx", ".xls", ".parquet"):
        raise InputError(f"--output writes CSV; name it {options.output.with_suffix('.csv')}")
