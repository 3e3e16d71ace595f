"""Run the command in this process."""

import json
import sys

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
