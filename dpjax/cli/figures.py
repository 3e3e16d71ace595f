"""The file that `--plot` names."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from dpjax.cli.errors import InputError
from dpjax.plot.canvas import require_matplotlib

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def check_plot(path: Path | None) -> None:
    """Fail now, and not after the work, if a plot is wanted and cannot be saved."""
    if path is None:
        return
    try:
        require_matplotlib()
    except ImportError as error:
        raise InputError(str(error)) from error
    with _writing(path):
        if path.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        with path.open("ab") if path.exists() else tempfile.TemporaryFile(dir=path.parent):
            pass


@contextmanager
def saved_figure(path: Path) -> Iterator["Figure"]:
    """A figure that is saved when the block ends. It needs no display."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.5), dpi=160, layout="constrained")
    yield figure
    with _writing(path):
        figure.savefig(path)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}; give --plot a file in a folder that you can write to"
        ) from error
