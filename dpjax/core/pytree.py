"""The immutable base class of every state, model and result."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, Self, TypeVar, cast, dataclass_transform

import jax
import numpy as np

from dpjax.core.promotion import promote_in_methods

Requirement = tuple[Any, str]
"""A condition on a value, and the message for when it fails."""

Kind = TypeVar("Kind", bound=type)
Method = TypeVar("Method", bound=Callable[..., Any])

REGISTRY: dict[str, type] = {}
"""The classes that dpjax itself defines, by name."""


def saved_name(kind: type) -> str:
    """A class's name in saved files, which `_saved_as` keeps for one that has moved.

    Components have a prefix, since they share their names with distributions.
    """
    usual = "components." * kind.__module__.startswith("dpjax.components.") + kind.__name__
    return vars(kind).get("_saved_as", usual)


def register(kind: Kind) -> Kind:
    """Let saved files hold a class. Our pytrees register themselves; named tuples need this."""
    if saved_name(kind) in REGISTRY:
        raise TypeError(f"saved files name classes, so {kind.__name__} must be unique")
    REGISTRY[saved_name(kind)] = kind
    return kind


def static(**options: Any) -> Any:
    """Declare a field that is part of the compiled program: a size, a mode or a callable.

    Args:
        options: those of `dataclasses.field`, such as `default`.
    """
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(
    frozen_default=True, eq_default=False, field_specifiers=(static, dataclasses.field)
)
class Pytree:
    """A frozen dataclass that JAX transforms can take apart and rebuild.

    `jax.tree_util.register_dataclass` is avoided on purpose: in jax 0.10.2 two classes with the
    same fields can share a tree structure, and `jit` then runs one's code for the other.
    """

    _children: ClassVar[tuple[str, ...]]
    _statics: ClassVar[tuple[str, ...]]

    _is_saved: ClassVar[bool] = True
    """False for a class that is never part of a result, and so no part of the file format."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False, init="__init__" not in vars(cls))(cls)
        fields = dataclasses.fields(cast(Any, cls))
        children = cls._children = tuple(f.name for f in fields if not f.metadata.get("static"))
        statics = cls._statics = tuple(f.name for f in fields if f.metadata.get("static"))
        keys = [jax.tree_util.GetAttrKey(name) for name in children]

        def flatten(node: Pytree) -> tuple[list[Any], tuple[Any, ...]]:
            values = vars(node)
            return [values[name] for name in children], tuple(values[name] for name in statics)

        def flatten_with_keys(node: Pytree) -> tuple[list[Any], tuple[Any, ...]]:
            leaves, static_values = flatten(node)
            return list(zip(keys, leaves, strict=True)), static_values

        def unflatten(static_values: Any, leaves: Iterable[Any]) -> Pytree:
            # JAX rebuilds trees around placeholders, which a constructor would reject.
            node = object.__new__(cls)
            vars(node).update(zip(children + statics, (*leaves, *static_values), strict=True))
            return node

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
        if cls.__module__.startswith("dpjax."):
            promote_in_methods(cls, children + statics)
            if cls._is_saved:
                register(cls)

    def __post_init__(self) -> None:
        require(self.requirements())

    def requirements(self) -> Iterable[Requirement]:
        """Conditions on this object's numbers, written with operators so that tracers pass."""
        return ()

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed. Nothing is converted or validated."""
        unknown = changes.keys() - {*self._children, *self._statics}
        if unknown:
            raise TypeError(f"{type(self).__name__} has no field {sorted(unknown)[0]!r}")
        node = copy.copy(self)
        vars(node).update(changes)
        return node

    def _assign(self, **values: Any) -> None:
        """Set fields; for constructors only."""
        vars(self).update(values)

    def _make_real(self, *names: str) -> None:
        """Convert fields to floating point; for constructors only."""
        self._assign(**{name: as_real(getattr(self, name), name) for name in names})


def is_concrete(*trees: Any) -> bool:
    """Whether the values can be read now, outside `jit`, `vmap` and `grad`."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def on_device(tree: Any) -> Any:
    """`jax.device_put` a leaf at a time; under `vmap` it fails if only some leaves are batched."""
    return jax.tree.map(jax.device_put, tree)


def stacked(trees: Iterable[Any], axis: int = 0) -> Any:
    """Like trees as one, on the host, with a new axis in every leaf."""
    return jax.tree.map(lambda *leaves: np.stack(leaves, axis), *trees)


def require(requirements: Iterable[Requirement]) -> None:
    """Raise `ValueError` for the first concrete condition that fails."""
    for condition, message in requirements:
        if is_concrete(condition) and not np.all(np.asarray(condition)):
            raise ValueError(message)


def require_size(name: str, value: Any, low: int = 1, high: int = 2**24) -> int:
    """Check a static size. The default limit is the last count that float32 holds exactly."""
    whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if not whole or not low <= value <= high:
        raise ValueError(f"{name} must be a plain integer from {low} to {high:,}; got {value!r}")
    return int(value)


def as_real(value: Any, name: str) -> Any:
    """`value` in floating point; a private copy on the host, so that it suits either precision."""
    if not is_concrete(value):
        value = jax.numpy.asarray(value)
    try:
        if isinstance(value, jax.Array):
            if np.iscomplexobj(value):
                raise TypeError("it is not real")
            return value if value.dtype in (np.float32, np.float64) else value.astype(float)
        array = np.asarray(value)
        # NumPy would quietly parse text and turn dates into counts of their unit.
        if value is None or array.dtype.kind in "cmMSU":
            raise TypeError(f"got {'None' if value is None else array.dtype.name}")
        if array.dtype == object and any(isinstance(each, str) for each in array.flat):
            raise TypeError("got text; parse any dates, and code categories as columns of 0 and 1")
        if array.dtype == object and hasattr(value, "fillna"):
            # A pandas table with nullable columns marks its gaps with something that is not NaN.
            array = np.where(np.asarray(value.isna()), np.nan, array)
        array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a number or a regular array of numbers: {error}") from None
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; drop them first, as with .compressed()")
    return float(array) if array.ndim == 0 else array


def nodes(tree: Any) -> Iterator[Pytree]:
    """Every `Pytree` inside `tree`, parents first."""
    for node in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Pytree)):
        if isinstance(node, Pytree):
            yield node
            yield from nodes([getattr(node, name) for name in node._children])


def over_replications(method: Method) -> Method:
    """Let a method also serve an object that `vmap` stacked, which its `status` reveals."""

    @functools.wraps(method)
    def mapped(self: Any, *args: Any, **kwargs: Any) -> Any:
        def call(node: Any) -> Any:
            return method(node, *args, **kwargs)

        for _ in range(np.ndim(self.status)):
            call = jax.vmap(call)
        return call(self)

    return cast(Method, mapped)
