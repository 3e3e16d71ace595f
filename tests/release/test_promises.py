"""Programs written against the release keep working. The two text files are never rewritten."""

import functools
import importlib
import inspect
import re
from pathlib import Path

import pytest

import dpjax as dp
from dpjax.core.pytree import Pytree
from tests.test_public_names import RESULTS, arguments

FOLDER = Path(__file__).parent
HOMES = {name: module for module, names in RESULTS.items() for name in names}


def found(path):
    first, *rest = path.removeprefix("result ").split(".")
    if path.startswith("any part"):
        return functools.reduce(getattr, rest, Pytree)
    home = importlib.import_module(f"dpjax.{HOMES[first]}") if first in HOMES else dp
    return functools.reduce(getattr, [first, *rest], home)


def parts(signature):
    """The positional arguments in order, and all the arguments with whether they have defaults."""
    listed = re.findall(r"[\w*]+=?", signature)
    positional = listed[: listed.index("*")] if "*" in listed else listed
    return [each.rstrip("=") for each in positional], {
        each.rstrip("="): each.endswith("=") for each in listed if each != "*"
    }


def is_kept(line):
    if " = " in line:
        path, value = line.split(" = ")
        return found(path) == int(value)
    if ": " in line:
        path, fields = line.split(": ")
        kind = found(path)
        return set(fields.split(", ")) <= {*dir(kind), *inspect.signature(kind).parameters}
    path, _, signature = line.partition("(")
    if not signature:
        return found(path) is not None
    (old_order, old), (order, new) = parts(signature), parts(arguments(found(path)))
    required = {name for name, has_default in new.items() if not has_default}
    is_optional_still = not any(old.get(name, True) for name in required)
    return order[: len(old_order)] == old_order and old.keys() <= new.keys() and is_optional_still


def test_every_released_call_is_still_valid():
    lines = (FOLDER / "names.txt").read_text(encoding="utf-8").splitlines()
    assert [line for line in lines if not is_kept(line)] == []
    for changed in "infer(model, key)", "infer(key, model, y=)", "load(file, *, lost=)":
        assert not is_kept(changed)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
def test_the_released_manuals_subclasses_still_fit():
    namespace = {"__name__": "manual"}
    exec((FOLDER / "extending.txt").read_text(encoding="utf-8"), namespace)
    assert 0 < namespace["fit"].acceptance["StickMoves"] < 1
