"""One traced replication, widened to batches."""

import dataclasses
import functools
import hashlib
import re
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Literal, jaxpr_as_fun

from dpjax.core.keys import plain


def default_width(program: ClosedJaxpr) -> int:
    """The widest batch, a power of two, in which the largest array suits the backend.

    On the CPU that means staying in cache; an accelerator wants as many lanes as fit.
    """
    budget, most = (2**22, 128) if jax.default_backend() == "cpu" else (2**29, 8192)
    largest = max(_array_bytes(program.jaxpr), default=1)
    return min(most, 1 << max((budget // max(largest, 1)).bit_length() - 1, 0))


def _array_bytes(jaxpr: Any) -> Iterator[int]:
    for equation in jaxpr.eqns:
        for value in (variable.aval for variable in equation.outvars):
            if hasattr(value, "dtype"):
                yield value.size * value.dtype.itemsize
        for inner in _inner_programs(equation):
            yield from _array_bytes(inner)


def _constants(program: Any) -> Iterator[Any]:
    yield from getattr(program, "consts", ())
    inputs = [each for equation in program.eqns for each in equation.invars]
    outputs = getattr(program, "jaxpr", program).outvars
    yield from (each.val for each in (*inputs, *outputs) if isinstance(each, Literal))
    for equation in program.eqns:
        for inner in _inner_programs(equation):
            yield from _constants(inner)


def _inner_programs(equation: Any) -> list[Any]:
    return [each for each in jax.tree.leaves(equation.params) if hasattr(each, "eqns")]


@dataclasses.dataclass(frozen=True)
class Batches:
    """A study as rows: row r is replication r // num_cells in the grid's cell r % num_cells.

    Attributes:
        program: gives one row's leaves from the key, the replication and the cell.
        layout: the shapes of one row's results.
    """

    program: ClosedJaxpr
    layout: Any
    num_replications: int
    num_cells: int
    width: int

    def traced(self, key: Array) -> Any:
        """Every row in one loop on one device, for use inside another transformation."""
        size = self.num_replications * self.num_cells
        places = np.array([self.place(row) for row in range(0, size, self.width)])
        leaves = lax.map(functools.partial(self._batch, key), places)
        rows = [leaf.reshape(len(places) * self.width, *leaf.shape[2:])[:size] for leaf in leaves]
        return jax.tree.unflatten(jax.tree.structure(self.layout), rows)

    def at(self, key: Array, place: Array) -> list[Array]:
        """One batch, with plain integers for keys, from the row that `place` describes."""
        return plain(self._batch(key, place))

    def place(self, row: int) -> np.ndarray:
        """A row's replication and cell, and the last replication. The row may overflow int32."""
        return np.array([*divmod(row, self.num_cells), self.num_replications - 1], np.int32)

    @functools.cached_property
    def constants(self) -> str:
        """A digest of each array that the program closes over. Newer JAX's text leaves them out."""
        arrays = (each for each in _constants(self.program) if np.ndim(each))
        return " ".join(hashlib.sha256(np.asarray(plain(a)).tobytes()).hexdigest() for a in arrays)

    def describe(self, key: Array, shape: tuple[int, ...]) -> dict[str, Any]:
        """Everything that decides the results' bits, by the name that a refusal gives it."""
        text = jax.jit(jaxpr_as_fun(self.program)).lower(*self.program.in_avals).as_text()
        text += self.constants
        words = re.findall(r"[\w.+-]+", re.sub(r"[%@][\w#.]+", "", text))
        return {
            "number of replications": shape[0],
            "grid shape": list(shape[1:]),
            "key": np.asarray(plain(key)).tolist(),
            "output shapes": [f"{a.dtype}{list(a.shape)}" for a in jax.tree.leaves(self.layout)],
            "JAX version": jax.__version__,
            "kind of device": jax.devices()[0].device_kind,
            "batch size": self.width,
            "function or its settings": digest(" ".join(sorted(set(words)))),
            "program": digest(text),
        }

    def _batch(self, key: Array, place: Array) -> list[Array]:
        replication, cell, last = place
        cells = (cell + jnp.arange(self.width)).astype(jnp.int32)
        # Spare lanes repeat the last replication rather than run ones that nobody asked for.
        replications = jnp.minimum(replication + cells // self.num_cells, last).astype(jnp.int32)
        one = functools.partial(jaxpr_as_fun(self.program), key)
        return jax.vmap(one)(replications, cells % self.num_cells)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
