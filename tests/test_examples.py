"""Every example in a docstring runs and prints what it shows, and each front door has one."""

import ast
import doctest
import inspect
import operator
import re
from pathlib import Path

import pytest

import dpjax

PACKAGE = Path(dpjax.__file__).parent
FRONT_DOORS = [
    *["DirichletProcess", "Learner", "Simulator", "Tracker", "tune", "replicate", "summarize"],
    *["Mixture", "infer", "extend", "presets.dirichlet_mixture", "presets.single_p"],
    *["PolyaUrn", "TopicModel", "NGram", "SequenceMemoizer", "Segmentation"],
    *["inference.Sweep", "inference.default_sweep", "testing.check_joint"],
    *["read_table", "save", "load", "check"],
]
# Calls that fit a model, or that compile for seconds.
SLOW = re.compile(r"\b(infer|check_joint|simulate|learn|track_from|tune|replicate)\(")


def examples():
    """Read from the source, so that collecting them imports no optional library."""
    kinds = ast.Module, ast.ClassDef, ast.FunctionDef
    for file in sorted(PACKAGE.rglob("*.py")):
        if ">>>" not in (source := file.read_text(encoding="utf-8")):
            continue
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, kinds) and ">>>" in (text := ast.get_docstring(node) or ""):
                name, line = getattr(node, "name", file.stem), node.body[0].lineno - 1
                test = doctest.DocTestParser().get_doctest(text, {}, name, str(file), line)
                yield pytest.param(
                    test, id=name, marks=[pytest.mark.long] * bool(SLOW.search(text))
                )


@pytest.mark.parametrize("example", list(examples()))
def test_an_example_prints_what_it_shows(example):
    report = []
    result = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    assert result.attempted
    assert not result.failed, "".join(report)


@pytest.mark.parametrize("name", FRONT_DOORS)
def test_a_front_door_has_an_example(name):
    assert "Example:\n    >>> " in inspect.cleandoc(operator.attrgetter(name)(dpjax).__doc__)
