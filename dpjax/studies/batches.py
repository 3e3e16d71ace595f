"""One traced replication, widened to batches and spread over the devices."""

import dataclasses
import functools
import hashlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from dpjax.core.keys import plain, typed_like

_COMPILED: dict[Any, Any] = {}
_MOST_COMPILED = 16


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
        for parameter in jax.tree.leaves(equation.params):
            if hasattr(parameter, "eqns"):
                yield from _array_bytes(parameter)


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
        starts = divmod(np.arange(0, size, self.width), self.num_cells)
        last = jnp.int32(self.num_replications - 1)
        leaves = lax.map(lambda start: self._batch(key, start[0], start[1], last), starts)
        rows = [
            leaf.reshape(len(starts[0]) * self.width, *leaf.shape[2:])[:size] for leaf in leaves
        ]
        return jax.tree.unflatten(jax.tree.structure(self.layout), rows)

    def compiled(self, key: Array) -> tuple[Callable[[int], list[Array]], int]:
        """A function that starts the rows from a given one on, and how many those are."""
        mesh = Mesh(np.array(jax.devices()), "rows")
        rows, everywhere = PartitionSpec("rows"), PartitionSpec()

        def on_device(key_data: Array, place: Array) -> list[Array]:
            replication, cell, last = place
            cell += lax.axis_index("rows") * self.width
            return plain(self._batch(typed_like(key, key_data), replication, cell, last))

        step = jax.shard_map(
            on_device, mesh=mesh, in_specs=everywhere, out_specs=rows, check_vma=False
        )
        # Every host returns the whole study, so with several hosts each batch is shared out.
        output = NamedSharding(mesh, everywhere if jax.process_count() > 1 else rows)
        key_data = np.asarray(plain(key))
        run = _compile(jax.jit(step, out_shardings=output).lower(key_data, np.zeros(3, np.int32)))

        def launch(start: int) -> list[Array]:
            place = *divmod(start, self.num_cells), self.num_replications - 1
            return run(key_data, np.array(place, np.int32))

        return launch, self.width * mesh.size

    def describe(self, key: Array, shape: tuple[int, ...]) -> dict[str, Any]:
        """Everything that decides the results' bits, by the name that a refusal gives it."""
        text = jax.jit(jaxpr_as_fun(self.program)).lower(*self.program.in_avals).as_text()
        words = re.findall(r"[\w.+-]+", re.sub(r"[%@][\w#.]+", "", text))
        return {
            "number of replications": shape[0],
            "grid shape": list(shape[1:]),
            "key": np.asarray(plain(key)).tolist(),
            "output shapes": [f"{a.dtype}{list(a.shape)}" for a in jax.tree.leaves(self.layout)],
            "JAX version": jax.__version__,
            "kind of device": jax.devices()[0].device_kind,
            "batch size": self.width,
            "function or its settings": _digest(" ".join(sorted(set(words)))),
            "program": _digest(text),
        }

    def _batch(self, key: Array, replication: Array, cell: Array, last: Array) -> list[Array]:
        cells = (cell + jnp.arange(self.width)).astype(jnp.int32)
        # Spare lanes repeat the last replication rather than run ones that nobody asked for.
        replications = jnp.minimum(replication + cells // self.num_cells, last).astype(jnp.int32)
        one = functools.partial(jaxpr_as_fun(self.program), key)
        return jax.vmap(one)(replications, cells % self.num_cells)


def _compile(lowered: Any) -> Any:
    """Compile, or reuse an identical program.

    Going by the program's text means that a fresh lambda finds its code, while a function whose
    globals have changed does not. Host callbacks are not in the text, so they are never reused.
    """
    text = lowered.as_text()
    if "callback" in text:
        return lowered.compile()
    name = _digest(text), tuple(jax.devices())
    _COMPILED[name] = _COMPILED.pop(name, None) or lowered.compile()
    if len(_COMPILED) > _MOST_COMPILED:
        del _COMPILED[next(iter(_COMPILED))]
    return _COMPILED[name]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
