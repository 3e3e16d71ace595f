"""Run the command in this process."""

import json
import sys

import numpy as np
import pytest

from dpjax.cli import main


class Command:
    def __init__(self, capsys):
        self.capsys = capsys

    def _finish(self, arguments, status):
        assert main([str(argument) for argument in arguments]) == status
        out, self.err = self.capsys.readouterr()
        return out

    def text(self, *arguments):
        return self._finish(arguments, 0)

    def json(self, *arguments):
        return json.loads(self.text(*arguments, "--json"), parse_constant=pytest.fail)

    def error(self, *arguments):
        assert self._finish(arguments, 2) == ""
        assert self.err.count("\n") == 1
        return self.err


@pytest.fixture
def cli(capsys):
    return Command(capsys)


@pytest.fixture
def write(tmp_path):
    """Save text as it is, or numbers one to a line."""

    def write(content, name="data.csv"):
        if not isinstance(content, str):
            content = "".join(f"{value!r}\n" for value in np.asarray(content, float).tolist())
        (tmp_path / name).write_bytes(content.encode())
        return tmp_path / name

    return write


@pytest.fixture
def pipe(write, monkeypatch):
    """Put the same on standard input, and return its name."""
    streams = []

    def pipe(content):
        streams.append(write(content, f"stdin{len(streams)}").open())
        monkeypatch.setattr(sys, "stdin", streams[-1])
        return "-"

    yield pipe
    for stream in streams:
        stream.close()
