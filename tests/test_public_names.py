"""The public surface is a promise, so any change to it must show in `public_names.txt`.

After adding a name or an argument, rewrite that file with `python tests/test_public_names.py`.
"""

import dataclasses
import importlib
import inspect
from pathlib import Path

import dpjax
from dpjax.core.pytree import Pytree

PINNED = Path(__file__).with_name("public_names.txt")

# Users get these from functions, so their modules and constructors are private.
RESULTS = {
    "data.frames": ["Frame"],
    "mixture": ["Latent", "RandomMeasure"],
    "posterior.diagnostics": ["Diagnostics"],
    "families.online.posterior": ["OnlinePosterior"],
    "families.online.results": ["OnlinePath", "OnlineRun"],
    "families.online.state": ["OnlineState", "Scored"],
    "families.urn.fit": ["Forecast", "UrnFit"],
    "posterior.criteria": ["Criterion"],
    "posterior.fit": ["Fit"],
    "posterior.subjects": ["KnownSubjects", "SubjectFit"],
    "families.language.fit": ["LanguageFit"],
    "families.segmentation.fit": ["SegmentationFit"],
    "families.tables.fit": ["TableFit"],
    "families.topics.fit": ["TopicFit"],
    "sequential.changes.points": ["ChangePoints"],
    "sequential.interval": ["LearnerState"],
    "sequential.run": ["Run"],
    "sequential.tracking.path": ["Path"],
    "sequential.tracking.tuning": ["Tuned"],
    "studies.estimates": ["Estimate", "EstimateTable"],
}


def arguments(function):
    """Their names, order and kinds; `=` marks those with a default."""
    parts = []
    for name, each in inspect.signature(function).parameters.items():
        if name != "self" and not name.startswith("_"):
            parts += ["*"] * (each.kind == each.KEYWORD_ONLY and "*" not in parts)
            parts.append(name + "=" * (each.default is not each.empty))
    return f"({', '.join(parts)})"


def members(name, kind, listed):
    """Those that the class does not inherit from one that is listed itself."""
    inherited = {member for base in kind.__mro__[1:] if base in listed for member in dir(base)}
    own = [base for base in kind.__mro__ if base.__module__.startswith("dpjax")]
    for member in sorted({member for base in own for member in vars(base)} - inherited):
        value = inspect.getattr_static(kind, member)
        if member.startswith("_"):
            continue
        if isinstance(value, property):
            yield f"{name}.{member}"
        elif inspect.isfunction(value) or isinstance(value, classmethod):
            yield f"{name}.{member}{arguments(getattr(kind, member))}"


def exported(module, prefix=""):
    for name in module.__all__:
        value = getattr(module, name)
        yield from (
            exported(value, f"{name}.") if inspect.ismodule(value) else [(prefix + name, value)]
        )


def surface():
    named = dict(exported(dpjax)) | dict(exported(dpjax.sklearn, "sklearn."))
    results = {
        name: getattr(importlib.import_module(f"dpjax.{module}"), name)
        for module, names in RESULTS.items()
        for name in names
    }
    listed = {value for value in (named | results).values() if inspect.isclass(value)}
    yield from members("any part, state or result", Pytree, ())
    listed.add(Pytree)
    for name, value in named.items():
        if value is dpjax.Status:
            yield from (f"Status.{flag.name} = {flag.value}" for flag in value)
        elif inspect.isclass(value) and issubclass(value, Exception):
            yield name
        else:
            yield name + arguments(value)
            yield from members(name, value, listed) if inspect.isclass(value) else ()
    for name, kind in results.items():
        if dataclasses.is_dataclass(kind):
            fields = [field.name for field in dataclasses.fields(kind) if field.name[0] != "_"]
            yield f"result {name}: {', '.join(fields)}"
        yield from members(f"result {name}", kind, listed)


def test_the_public_names_are_the_pinned_ones():
    assert list(surface()) == PINNED.read_text(encoding="utf-8").splitlines()


def test_every_exported_name_has_a_docstring():
    assert [name for name, value in exported(dpjax) if not inspect.getdoc(value)] == []


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n", encoding="utf-8")
