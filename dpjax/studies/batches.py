"""One traced replication, widened to batches."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from dpjax.core.keys import plain
from dpjax.studies.structure import Structure, inner_programs

_UNBATCHABLE_KEYS = "key<rbg>", "key<urbg>"
"""Under `vmap`, all lanes' draws come from the first lane's key."""


def default_width(program: ClosedJaxpr) -> int:
    """The widest batch, a power of two, in which the largest array suits the backend.

    On the CPU that means staying in cache; an accelerator wants as many lanes as fit.
    """
    budget, most = (2**22, 128) if jax.default_backend() == "cpu" else (2**29, 8192)
    largest = max((each.size * each.dtype.itemsize for each in _arrays(program.jaxpr)), default=1)
    return min(most, 1 << max((budget // max(largest, 1)).bit_length() - 1, 0))


def _arrays(jaxpr: Any) -> Iterator[Any]:
    """The shape and type of every array that a program makes."""
    for equation in jaxpr.eqns:
        yield from (each.aval for each in equation.outvars if hasattr(each.aval, "dtype"))
        for inner in inner_programs(equation):
            yield from _arrays(inner)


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

    def describe(self, key: Array, shape: tuple[int, ...]) -> dict[str, Any]:
        """Everything that decides the results' bits, by the name that a refusal gives it."""
        structure = Structure(self.program)
        return {
            "number of replications": shape[0],
            "grid shape": list(shape[1:]),
            "key": np.asarray(plain(key)).tolist(),
            "output shapes": [f"{a.dtype}{list(a.shape)}" for a in jax.tree.leaves(self.layout)],
            "JAX version": jax.__version__,
            "kind of device": jax.devices()[0].device_kind,
            "batch size": self.width,
            "function or its settings": structure.ingredients,
            "program": structure.arrangement + ", in turn" * self._runs_in_turn,
        }

    @property
    def _runs_in_turn(self) -> bool:
        return any(str(each.dtype) in _UNBATCHABLE_KEYS for each in _arrays(self.program.jaxpr))

    def _batch(self, key: Array, place: Array) -> list[Array]:
        replication, cell, last = place
        cells = (cell + jnp.arange(self.width)).astype(jnp.int32)
        replications, cells = replication + cells // self.num_cells, cells % self.num_cells
        one = functools.partial(jaxpr_as_fun(self.program), key)
        if not self._runs_in_turn:
            # Spare lanes repeat the last replication rather than run ones that nobody asked for.
            return jax.vmap(one)(jnp.minimum(replications, last), cells)

        def blank(*_: Array) -> list[Array]:
            return [jnp.zeros(each.shape, each.dtype) for each in self.program.out_avals]

        return lax.map(
            lambda row: lax.cond(row[0] <= last, one, blank, *row), (replications, cells)
        )
