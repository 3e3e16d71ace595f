"""The commands, and the parser that gathers their options."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from dpjax import __version__
from dpjax.cli.arguments import demo, fit, predict, segment, stop, track
from dpjax.cli.errors import InputError

_COMMANDS = {
    "demo": (demo, "Run the two studies of Quinn and Karny (2007)."),
    "stop": (stop, "Read samples until there are enough, and describe them."),
    "track": (track, "Follow a drifting distribution, or its clusters, through intervals."),
    "fit": (fit, "Fit a mixture: clusters, a density, or how it changes with --x."),
    "predict": (predict, "Label, predict or fill the rows of a file from a saved fit."),
    "segment": (segment, "Cut images into segments, sharing their appearances."),
}


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """The options, each in range and all consistent with one another."""
    parser = _Parser(prog="dpjax", description="Learn, track and fit unknown distributions.")
    parser.add_argument("--version", action="version", version=f"dpjax {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (command, summary) in _COMMANDS.items():
        command.add_options(commands.add_parser(name, help=summary, description=summary))
    options = parser.parse_args(argv)
    command, _ = _COMMANDS[options.command]
    command.check(options)
    return options


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when an option is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")
