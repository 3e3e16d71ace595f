"""Start a study's batches on the devices of one host or several.

Every device gets its own copy of one single-device program. Under `shard_map` XLA folds constants
differently for one device than for several, which changes the last bits of the results. So
`shard_map` only shares finished batches among hosts.
"""

import functools
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from dpjax.core.keys import plain, typed_like
from dpjax.core.threads import Pool
from dpjax.studies.batches import Batches
from dpjax.studies.structure import Structure

_ROWS = PartitionSpec("rows")


class Launcher:
    """`launch(row)` starts `stride` rows; `in_flight` launches keep all devices busy."""

    def __init__(self, batches: Batches, key: Array) -> None:
        self.batches = batches
        self.mesh = Mesh(np.array(jax.devices()), "rows") if jax.process_count() > 1 else None
        devices = jax.local_devices()
        if self.mesh is None:
            num_batches = -(-batches.num_replications * batches.num_cells // batches.width)
            devices = devices[:num_batches]
        self.stride = batches.width * (self.mesh.size if self.mesh else 1)
        self.in_flight = 3 * (1 if self.mesh else len(devices))

        step = jax.jit(lambda data, place: batches.at(typed_like(key, data), place))
        self.keys = {device: jax.device_put(np.asarray(plain(key)), device) for device in devices}
        self.programs = _compile(step, self.keys, batches)

    def launch(self, row: int) -> list[Array]:
        width, devices = self.batches.width, list(self.keys)
        if self.mesh is None:
            return self._on(devices[row // width % len(devices)], row)
        order = list(self.mesh.devices)
        local = [self._on(device, row + width * order.index(device)) for device in devices]
        sharding = NamedSharding(self.mesh, _ROWS)
        spread = [
            jax.make_array_from_single_device_arrays(
                (self.stride, *pieces[0].shape[1:]), sharding, list(pieces)
            )
            for pieces in zip(*local, strict=True)
        ]
        return _gather(self.mesh, spread)

    def _on(self, device: Any, row: int) -> list[Array]:
        return self.programs[device](self.keys[device], self.batches.place(row))


def _compile(step: Any, keys: dict[Any, Array], batches: Batches) -> dict[Any, Any]:
    """The program for each device, compiled side by side unless it is known already.

    Going by the traced program means that a fresh lambda finds its code, while a function whose
    globals have changed does not.
    """
    place = batches.place(0)
    known = _compiled_for(Structure(step.trace(next(iter(keys.values())), place).jaxpr))
    lowered = {device: step.lower(keys[device], place) for device in keys if device not in known}
    with Pool() as pool:
        compiled = pool.map(lambda program: program.compile(), lowered.values())
        known.update(zip(lowered, compiled, strict=True))
    return known


@functools.lru_cache(maxsize=16)
def _compiled_for(program: Structure) -> dict[Any, Any]:
    """Where a program's code is kept, by device."""
    return {}


@functools.partial(jax.jit, static_argnums=0)
def _gather(mesh: Mesh, spread: list[Array]) -> list[Array]:
    """Give every host every row."""
    share = functools.partial(lax.all_gather, axis_name="rows", tiled=True)
    everywhere = PartitionSpec()
    return jax.shard_map(share, mesh=mesh, in_specs=_ROWS, out_specs=everywhere, check_vma=False)(
        spread
    )
