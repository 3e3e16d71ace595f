"""The `dpjax` command.

`arguments` parses the options, and `dpjax.data` reads the input. Each command is a module or
package of its own name with a `run(options)`, and answers through `report` and `outputs`.
"""

import importlib
import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from dpjax.cli import interrupts
from dpjax.cli.arguments.parser import parse
from dpjax.cli.errors import InputError
from dpjax.cli.notes import warnings_as_notes
from dpjax.cli.wording import message_of
from dpjax.data.files.errors import ReadError


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. `--help` exits by itself, as in argparse.

    Without `argv` the command is the whole process, which Ctrl-C then ends.
    """
    try:
        with interrupts.watching(owns_process=argv is None):
            _run(parse(argv))
    except (InputError, ReadError) as error:
        print("dpjax:", *message_of(error).splitlines(), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        if argv is None:
            # XLA may still be compiling on another thread, which would abort an orderly exit.
            os._exit(130)
        return 130
    except BrokenPipeError:
        return 141
    return 0


def _run(options: Namespace) -> None:
    # Importing this late keeps JAX out of --help and usage errors.
    from dpjax.cli.runtime import configured_jax
    from dpjax.core.status import StatusError

    with configured_jax():
        command = importlib.import_module(f"dpjax.cli.{options.command}")
        try:
            with warnings_as_notes():
                command.run(options)
        except StatusError as error:
            raise InputError(str(error)) from error
