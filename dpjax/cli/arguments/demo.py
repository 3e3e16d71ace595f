"""The options of `dpjax demo`."""

import argparse

from dpjax.cli.arguments.common import (
    count,
)

_MOST_REPLICATIONS = 10_000


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--replications", type=count(2, _MOST_REPLICATIONS), metavar="N", help="runs of each study"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def check(options: argparse.Namespace) -> None:
    """Any two of these options go together."""
