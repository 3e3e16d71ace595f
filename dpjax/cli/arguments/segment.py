"""The options of `dpjax segment`."""

import argparse
from pathlib import Path

from dpjax.cli.arguments.common import (
    count,
    number,
    result_options,
    seed_option,
)
from dpjax.cli.errors import InputError

_MOST_IMAGES = 16


def add_options(parser: argparse.ArgumentParser) -> None:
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
    seed_option(group)
    group = parser.add_argument_group("output")
    group.add_argument("--labels", type=Path, metavar="FILE.npy", help="write each pixel's segment")
    result_options(group, "the boundaries and their uncertainty")


def check(options: argparse.Namespace) -> None:
    if len(options.images) > _MOST_IMAGES:
        raise InputError(f"segment takes at most {_MOST_IMAGES} images; run it on batches of them")
    if options.labels and options.labels.suffix.lower() != ".npy":
        raise InputError(f"--labels writes a NumPy array, so {options.labels} must end in .npy")
