"""A digest of a value's arrays and structure, which is the same in every process."""

import hashlib
from typing import Any

import jax
import numpy as np

from dpjax.core.keys import is_key
from dpjax.core.pytree import Pytree
from dpjax.io.encoding import child_names


class Digest:
    """Of a pytree, static fields included.

    Attributes:
        is_partial: whether the value holds functions or classes that dpjax does not define. Their
            names count, but what they do does not.
    """

    def __init__(self, value: Any) -> None:
        self._hash, self.is_partial = hashlib.sha256(), False
        self._add(value)
        self.text = self._hash.hexdigest()[:32]

    def _add(self, value: Any) -> None:
        if value is None or isinstance(value, str | bytes):
            self._note(value)
        elif is_key(value):
            self._add((str(jax.random.key_impl(value)), jax.random.key_data(value)))
        elif isinstance(value, jax.Array | np.ndarray | np.generic | int | float):
            array = np.asarray(value)
            self._note(array.dtype.str, array.shape)
            if array.dtype == object:
                self._note(array.tolist())
            else:
                self._hash.update(array.tobytes())
        else:
            kind, parts = type(value), _parts(value)
            is_known = kind in (tuple, list, dict) or kind.__module__.startswith("dpjax.")
            self.is_partial |= parts is None or not is_known
            self._note(getattr(value, "__qualname__", kind.__qualname__), len(parts or ()))
            for name, part in parts or ():
                self._note(name)
                self._add(part)

    def _note(self, *words: Any) -> None:
        self._hash.update(repr(words).encode())


def _parts(value: Any) -> list[tuple[Any, Any]] | None:
    """What a container holds, by name or place; None for anything else."""
    if isinstance(value, Pytree):
        return [(name, getattr(value, name)) for name in value._children + value._statics]
    if isinstance(value, tuple | list):
        return list(enumerate(value))
    if isinstance(value, dict):
        return sorted(value.items(), key=lambda item: repr(item[0]))
    if jax.tree_util.all_leaves([value]):
        return None
    children, structure = jax.tree.flatten(value, is_leaf=lambda node: node is not value)
    return sorted(zip(child_names(structure), children, strict=True), key=lambda item: item[0])
