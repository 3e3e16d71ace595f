"""The values that a study ranges over, and which of them need a program each."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from dpjax.core.pytree import is_concrete


@dataclasses.dataclass(frozen=True)
class Grid:
    """Every combination of some arguments' values.

    Attributes:
        values: each argument's, as they were given.
        arrays: those that one program takes as arrays. The other arguments are static.
    """

    values: dict[str, Any]
    arrays: dict[str, Any]

    @classmethod
    def of(cls, grid: Mapping[str, Any] | None) -> Self:
        """With all that can be arrays as arrays."""
        if not isinstance(grid, Mapping | None):
            raise TypeError(
                "grid must be a dict of each argument's values; every combination is run"
            )
        values = {name: _read_values(name, each) for name, each in (grid or {}).items()}
        arrays = {name: _as_array(each) for name, each in values.items()}
        return cls(values, {name: each for name, each in arrays.items() if each is not None})

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.values.values()))

    @property
    def static(self) -> list[str]:
        return [name for name in self.values if name not in self.arrays]

    def with_static_integers(self) -> Self:
        """With whole numbers and truth values static too."""
        arrays = {
            name: array
            for name, array in self.arrays.items()
            if array.dtype.kind == "f" or not is_concrete(array)
        }
        return dataclasses.replace(self, arrays=arrays)

    def combinations(self, names: Iterable[str]) -> Iterator[dict[str, Any]]:
        """Of some of the arguments, the last varying fastest."""
        axes = {name: _as_python(self.values[name]) for name in names}
        for chosen in itertools.product(*axes.values()):
            yield dict(zip(axes, chosen, strict=True))

    def joined(self, *parts: Any) -> Any:
        """As [replications, *shape, ...], from each program's [replications, *its shape, ...]."""
        if not self.static:
            return parts[0]
        sizes = [len(self.values[name]) for name in self.static]
        places = [1 + list(self.values).index(name) for name in self.static]
        stacked = jnp.stack(parts).reshape(*sizes, *parts[0].shape)
        return jnp.moveaxis(stacked, range(len(sizes)), places)


def label(value: Any) -> str:
    """A short name for one of a grid's values. An object shows the fields that were changed."""
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(label, value))}]"
    if hasattr(value, "tolist"):
        return label(value.tolist())
    if hasattr(value, "__name__"):
        return value.__name__
    if not dataclasses.is_dataclass(value):
        return " ".join(str(value).split())
    changed = [
        f"{field.name}={shown}"
        for field in dataclasses.fields(value)
        if not field.name.startswith("_")
        and (shown := label(getattr(value, field.name))) != label(field.default)
    ]
    return f"{type(value).__name__}({', '.join(changed)})"


def _read_values(name: str, values: Any) -> Any:
    is_list = hasattr(values, "__len__") and not isinstance(values, str | bytes | Mapping | Set)
    if not is_list or not getattr(values, "ndim", 1) or not len(values):
        raise ValueError(f"grid[{name!r}] must be a non-empty list of that argument's values")
    return values


def _as_array(values: Any) -> Any:
    """None unless they are numbers, or arrays of numbers in one shape."""
    try:
        array = np.asarray(values) if is_concrete(values) else jnp.asarray(values)
    except (TypeError, ValueError):
        return None
    return array if array.ndim and array.dtype.kind in "biuf" else None


def _as_python(values: Any) -> list[Any]:
    """An array's entries as Python's own numbers and text, which serve as sizes and names."""
    if hasattr(values, "__array__") and is_concrete(values) and _as_array(values) is not None:
        values = np.asarray(values)
    return [each.item() if isinstance(each, np.generic) else each for each in values]
