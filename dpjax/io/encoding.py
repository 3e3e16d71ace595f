"""Between objects and the manifest's tree."""

import importlib
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dpjax.core.keys import is_key
from dpjax.core.problems import Phrase
from dpjax.core.pytree import REGISTRY, Pytree, is_concrete, saved_name
from dpjax.io.migrations import migrated


class Part(NamedTuple):
    """Something that dpjax does not define, as met in a template.

    Attributes:
        place: where it was, such as `value.measure.parts[0]`.
        structure: how to rebuild it from its children; None if it is no pytree.
        children: their names, in the order that `structure` takes them.
    """

    place: str
    name: str
    value: Any
    structure: Any
    children: list[str]


class Encoder:
    """Builds the tree, collecting `arrays` and the foreign `parts` on the way."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.parts: list[Part] = []

    def encode(self, value: Any, place: str) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if isinstance(value, Phrase):
            return str(value)
        if kind is float:
            return value if math.isfinite(value) else {"float": str(value)}
        if isinstance(value, jax.Array | np.ndarray | np.generic):
            return self._array(value, place)
        if kind in (tuple, list):
            return {kind.__name__: [self.encode(v, f"{place}[{i}]") for i, v in enumerate(value)]}
        if kind is dict:
            pairs = value.items()
            return {
                "dict": [
                    [self.encode(k, place), self.encode(v, f"{place}[{k!r}]")] for k, v in pairs
                ]
            }
        if REGISTRY.get(saved_name(kind)) is kind:
            fields = {name: getattr(value, name) for name in _field_names(kind)}
            return {"class": saved_name(kind), "fields": self._fields(fields, place)}
        return self._foreign(value, place)

    def _fields(self, fields: dict[str, Any], place: str) -> dict[str, Any]:
        return {name: self.encode(value, f"{place}.{name}") for name, value in fields.items()}

    def _array(self, value: Any, place: str) -> dict[str, str]:
        if not is_concrete(value):
            raise TypeError(f"{place} is traced; save outside jit, vmap and grad")
        name = str(len(self.arrays))
        if is_key(value):
            self.arrays[name] = np.asarray(jax.random.key_data(value))
            return {"key": name, "impl": str(jax.random.key_impl(value))}
        if value.dtype.kind not in "biufcUM" or np.ma.isMaskedArray(value):
            raise TypeError(f"{place} is a masked array or holds {value.dtype}; convert it first")
        self.arrays[name] = np.asarray(value)
        if isinstance(value, np.generic):
            return {"scalar": name}
        return {"jax" if isinstance(value, jax.Array) else "numpy": name}

    def _foreign(self, value: Any, place: str) -> dict[str, Any]:
        # A distribution that is no pytree is held inside a snapshot of itself.
        shown = getattr(value, "original", value)
        name = getattr(shown, "__qualname__", type(shown).__qualname__)
        if jax.tree_util.all_leaves([value]):
            if not callable(shown) and not hasattr(shown, "sample"):
                raise TypeError(f"{place} is a {name}, which cannot be saved; convert it to arrays")
            self.parts.append(Part(place, name, value, None, []))
            return {"foreign": name}
        children, structure = jax.tree.flatten(value, is_leaf=lambda node: node is not value)
        names = child_names(structure)
        self.parts.append(Part(place, name, value, structure, names))
        return {
            "foreign": name,
            "fields": self._fields(dict(zip(names, children, strict=True)), place),
        }


class Decoder:
    """Rebuilds objects from the tree, taking foreign parts from the template `like`."""

    def __init__(self, arrays: dict[str, np.ndarray], like: Any, version: int) -> None:
        self.arrays, self.version = arrays, version
        template = Encoder()
        template.encode(like, "value")
        self.parts = template.parts
        # The package loads lazily, and a class registers when its module is imported.
        package = importlib.import_module("dpjax")
        for name in package.__all__:
            if name != "images":  # It needs an extra.
                getattr(package, name)

    def decode(self, node: Any, place: str) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case {"float": text}:
                return float(text)
            case {"numpy": name}:
                return self.arrays[name]
            case {"scalar": name}:
                return self.arrays[name][()]
            case {"jax": name}:
                return _to_device(self.arrays[name], place)
            case {"key": name, "impl": impl}:
                return jax.random.wrap_key_data(jnp.asarray(self.arrays[name]), impl=impl)
            case {"list": items}:
                return [self.decode(item, f"{place}[{i}]") for i, item in enumerate(items)]
            case {"tuple": items}:
                return tuple(self.decode({"list": items}, place))
            case {"dict": pairs}:
                keyed = [(self.decode(key, place), item) for key, item in pairs]
                return {key: self.decode(item, f"{place}[{key!r}]") for key, item in keyed}
            case {"class": name, "fields": fields}:
                return _instance(*migrated(name, self._fields(fields, place), self.version))
            case {"foreign": name}:
                return self._foreign(name, node.get("fields"), place)
        raise TypeError(f"an unknown entry at {place}")

    def _fields(self, fields: dict[str, Any], place: str) -> dict[str, Any]:
        return {name: self.decode(node, f"{place}.{name}") for name, node in fields.items()}

    def _foreign(self, name: str, fields: dict[str, Any] | None, place: str) -> Any:
        named = [part for part in self.parts if part.name == name]
        matches = [part for part in named if part.place == place] or named
        if not matches:
            raise ValueError(
                f"{place} is {name}, which dpjax does not define, so only its arrays were saved; "
                "pass like= an object that holds one"
            )
        part = matches[0]
        if any(
            other.structure != part.structure or (fields is None and other.value != part.value)
            for other in matches
        ):
            raise ValueError(
                f"like= holds several different parts called {name}; to choose the one for "
                f"{place}, pass an object of the saved one's structure"
            )
        if fields is None:
            return part.value
        children = self._fields(fields, place)
        # A user's subclass of one of our classes inherits that class's changes.
        for base in type(part.value).__mro__:
            if REGISTRY.get(saved_name(base)) is base:
                children = migrated(saved_name(base), children, self.version)[1]
        if not {*fields} <= {*part.children} <= {*children}:
            raise ValueError(
                f"{place} was saved with {sorted(fields)}; like= has {sorted(part.children)}"
            )
        return part.structure.unflatten([children[child] for child in part.children])


def _field_names(kind: Any) -> tuple[str, ...]:
    return kind._children + kind._statics if issubclass(kind, Pytree) else kind._fields


def _instance(name: str, fields: dict[str, Any]) -> Any:
    kind: Any = REGISTRY.get(name)
    if kind is None or fields.keys() != set(_field_names(kind)):
        raise ValueError(f"it holds a {name} of a kind that this dpjax lacks; upgrade dpjax")
    if not issubclass(kind, Pytree):
        return kind(**fields)
    instance = object.__new__(kind)
    vars(instance).update(fields)
    return instance


def _to_device(array: np.ndarray, place: str) -> jax.Array:
    if jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
        raise ValueError(
            f"{place} is {array.dtype}, which JAX would round now; first call "
            'jax.config.update("jax_enable_x64", True)'
        )
    return jnp.asarray(array)


def child_names(structure: Any) -> list[str]:
    """Attribute names where there are any, else positions.

    NumPyro lists a distribution's parameters in an order that changes from process to process.
    """
    markers = [object() for _ in range(structure.num_leaves)]
    attributes = getattr(structure.unflatten(markers), "__dict__", {})
    names = {id(marker): name for name, marker in attributes.items()}
    return [names.get(id(marker), str(index)) for index, marker in enumerate(markers)]
