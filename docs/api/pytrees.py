"""A Griffe extension that shows dpjax's classes as their users meet them.

`Pytree` makes dataclasses in `__init_subclass__`, which a reader of source cannot see.
"""

import re

import griffe

PYTREE = "dpjax.core.pytree.Pytree"
SEVERAL_NAMES = re.compile(r"^ {4}\w+(, \w+)+:", re.M)
EXAMPLE = re.compile(r"^Example:\n((?: {4}.*\n?)+)", re.M)


class Pytrees(griffe.Extension):
    def on_instance(self, *, obj, **_):
        # In an entry "a, b:", Griffe would take what follows a plain space for a type.
        if obj.docstring:
            obj.docstring.value = SEVERAL_NAMES.sub(
                lambda entry: entry[0].replace(", ", ",\N{NO-BREAK SPACE}"), obj.docstring.value
            )
            # Markdown would read an unfenced ">>>" as three quotations.
            obj.docstring.value = EXAMPLE.sub(
                lambda found: f"Example:\n    ```pycon\n{found[1].rstrip()}\n    ```\n",
                obj.docstring.value,
            )

    def on_package(self, *, pkg, **_):
        modules = list(_modules(pkg))
        own = [each for module in modules for each in module.members.values() if not each.is_alias]
        classes = [each for each in own if each.is_class]
        fields = {kind.path: _fields(kind) for kind in classes}
        constructors = [(kind, _constructor(kind, fields)) for kind in classes]
        for kind, constructor in constructors:
            if constructor:
                kind.set_member("__init__", constructor)
                for name, member in list(kind.members.items()):
                    if _is_plain_attribute(member) and not member.docstring:
                        kind.del_member(name)
        exported = [module[name] for module in modules for name in module.exports or ()]
        public = {each.canonical_path for each in exported if each.is_class}
        for kind in classes:
            if kind.path in public:
                _show_each_method_once(kind, public)


def _modules(module):
    yield module
    for member in module.members.values():
        if not member.is_alias and member.is_module:
            yield from _modules(member)


def _is_plain_attribute(member):
    return not member.is_alias and member.is_attribute and "property" not in member.labels


def _fields(kind):
    """The parameters that one class's own annotations declare."""
    fields, passing = {}, griffe.ParameterKind.positional_or_keyword
    for name, member in kind.members.items():
        if not _is_plain_attribute(member) or member.annotation is None:
            continue
        if str(member.annotation).endswith("KW_ONLY"):
            passing = griffe.ParameterKind.keyword_only
        elif "instance-attribute" in member.labels and "ClassVar" not in str(member.annotation):
            default, options = member.value, {}
            if isinstance(default, griffe.ExprCall) and default.canonical_name in (
                "static",
                "field",
            ):
                options = {each.name: each.value for each in default.arguments}
                default = options.get("default", "..." if "default_factory" in options else None)
            if str(options.get("init")) != "False" and not name.startswith("_"):
                only = str(options.get("kw_only")) == "True"
                how = griffe.ParameterKind.keyword_only if only else passing
                fields[name] = griffe.Parameter(
                    name, annotation=member.annotation, kind=how, default=default
                )
    return fields


def _constructor(kind, fields):
    """A pytree's `__init__`, written or implied; None for any other class."""
    bases = kind.mro()
    if PYTREE not in [base.path for base in bases]:
        return None
    if "__init__" in kind.members:
        return kind.members["__init__"]
    merged = {}
    for base in (*reversed(bases), kind):
        merged |= fields.get(base.path, {})
    ordered = sorted(merged.values(), key=lambda p: p.kind is griffe.ParameterKind.keyword_only)
    this = griffe.Parameter("self", kind=griffe.ParameterKind.positional_or_keyword)
    return griffe.Function("__init__", parameters=griffe.Parameters(this, *ordered), parent=kind)


def _show_each_method_once(kind, public):
    """Drop bare overrides of a public base's methods, and adopt those of private bases."""
    shown = [each for base in kind.mro() if base.path in public for each in (base, *base.mro())]
    paths = {base.path for base in shown} | {PYTREE}
    covered = {name for base in shown for name in base.members}
    for name, member in list(kind.members.items()):
        if name in covered and not name.startswith("_") and not member.docstring:
            kind.del_member(name)
    for base in kind.mro():
        for name, member in base.members.items():
            if base.path in paths or name.startswith("_") or name in covered:
                continue
            if name not in kind.members:
                kind.set_member(
                    name, griffe.Alias(name, member.final_target if member.is_alias else member)
                )
            elif not kind.members[name].is_alias and not kind.members[name].docstring:
                kind.members[name].docstring = member.docstring
