"""Options and value types that the commands share."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path

from dpjax.cli.errors import InputError
from dpjax.cli.priors import FORMS, parse_base
from dpjax.data.files.layout import is_delimiter

SAMPLE_LIMIT = 2**24
"""The most samples that the library takes in one run or interval."""

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def reading_options(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--skip-lines", type=count(0), default=0, metavar="N", help="pass over the first N lines"
    )
    group.add_argument(
        "--delimiter",
        type=_delimiter,
        metavar="CHAR",
        help="what separates a file's fields, such as ';' or tab (by default found from the file)",
    )
    marks = group.add_mutually_exclusive_group()
    for flag, mark, example in [
        ("--decimal-comma", ",", "read 1.234,5 as 1234.5"),
        ("--decimal-point", ".", "read 1,234 as 1234, and 1.234 as a fraction"),
    ]:
        marks.add_argument(flag, dest="decimal", action="store_const", const=mark, help=example)


def result_options(group: argparse._ArgumentGroup, picture: str) -> None:
    group.add_argument("--json", action="store_true", help="print the result as JSON")
    group.add_argument(
        "--plot", type=_plot_file, metavar="FILE", help=f"draw {picture}, as PNG, SVG or PDF"
    )


def number(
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


def count(lowest: int, highest: int = SAMPLE_LIMIT) -> Callable[[str], float]:
    wanted = f"a whole number from {lowest} to {highest:,}"
    return number(wanted, lambda value: lowest <= value <= highest, int)


factor = number("a factor from 0 to 1, or auto", lambda value: 0 <= value <= 1)
positive = number("a number above 0", lambda value: value > 0)
probability = number("a probability between 0 and 1, such as 0.95", lambda value: 0 < value < 1)


def _delimiter(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}.get(text, text)
    if not is_delimiter(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not one sign such as ';', or tab or space")
    return text


def _plot_file(text: str) -> Path:
    if Path(text).suffix.lower() not in _PLOT_SUFFIXES:
        raise argparse.ArgumentTypeError(f"{text!r} must end in one of {', '.join(_PLOT_SUFFIXES)}")
    return Path(text)


def input_options(parser: argparse.ArgumentParser, file_help: str, several: bool = False) -> None:
    parser.add_argument("file", metavar="FILE", help=file_help)
    group = parser.add_argument_group("input")
    group.add_argument(
        "--column",
        action="append" if several else "store",
        metavar="NAME",
        help="needed if several columns hold numbers" + "; may be repeated" * several,
    )
    reading_options(group)


def prior_options(parser: argparse.ArgumentParser, default_weight: str) -> None:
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


def output_options(parser: argparse.ArgumentParser, picture: str) -> None:
    group = parser.add_argument_group("output")
    group.add_argument(
        "--probabilities",
        type=lambda text: sorted({probability(part) for part in text.split(",")}),
        default="0.05,0.25,0.5,0.75,0.95",
        metavar="P,P",
        help="of the quantiles to report (default %(default)s)",
    )
    result_options(group, picture)


def seed_option(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--seed", type=count(0, 2**32 - 1), default=0, metavar="N", help="(default 0)"
    )


def refuse_pipe(command: str, *files: str | None) -> None:
    if "-" in files:
        raise InputError(f"{command} cannot read a pipe; save the table and give the file's name")
