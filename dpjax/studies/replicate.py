"""Run a function of a key many times, on every device, in bounded memory."""

import collections
import itertools
import math
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.keys import read_key
from dpjax.core.progress import progress_bar
from dpjax.core.pytree import is_concrete, require_size
from dpjax.core.status import describe_failures, statuses
from dpjax.studies.batches import Batches, default_width
from dpjax.studies.checkpoints import Checkpoint
from dpjax.studies.launching import Launcher
from dpjax.studies.storage import Storage


def replicate(
    function: Callable[..., Any],
    key: Array | int,
    num_replications: int,
    *,
    grid: Mapping[str, Any] | None = None,
    reduce: Callable[[Any], Any] | None = None,
    batch_size: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float = 30.0,
    progress: bool | None = None,
) -> Any:
    """`function(fold_in(key, i))` for each i, stacked on a leading axis.

    Batches of a fixed width run on every device of every host, so replication i gives the same
    bits whatever the total and the device count. Failure flags never raise here; see `check`.

    Args:
        function: takes a key, and a keyword for each argument in `grid`; returns a pytree of
            arrays.
        key: a JAX key, or an integer seed.
        num_replications: how many times to run each combination.
        grid: the values of each argument, along their first axis. Every combination runs with the
            same keys, and the results have the shape [replications, *grid, ...].
        reduce: picks what to keep of one result. Flags that it drops draw a warning.
        batch_size: the width of `vmap` on a device. The default follows from the function's arrays.
        checkpoint: a file that holds the results so far. The same call resumes from it.
        checkpoint_seconds: the least time between writes of that file; 0 for every batch.
        progress: whether to show a bar; by default, for long work on a terminal.

    Returns:
        The function's pytree, in which each array has shape [replications, *grid, ...].

    Example:
        >>> import jax
        >>> import dpjax as dp
        >>> def trial(key, scale):
        ...     return scale * jax.random.normal(key)
        >>> dp.replicate(trial, 0, 100, grid={"scale": [1.0, 2.0]}).shape
        (100, 2)
    """
    if not callable(function):
        raise TypeError("the function comes first: replicate(function, key, num_replications)")
    key = read_key(key)
    count = require_size("num_replications", num_replications, high=2**30)
    if not isinstance(grid, Mapping | None):
        raise TypeError("grid must be a dict of each argument's values; every combination is run")
    axes = {name: _read_values(name, values) for name, values in (grid or {}).items()}
    shape = (count, *map(len, axes.values()))
    num_cells = require_size("the number of combinations in the grid", math.prod(shape[1:]))

    def one(key: Array, replication: Array, cell: Array) -> tuple[Any, Array | None]:
        places = jnp.unravel_index(cell, shape[1:])
        chosen = {
            name: jnp.asarray(values)[place]
            for (name, values), place in zip(axes.items(), places, strict=True)
        }
        result = function(jax.random.fold_in(key, replication), **chosen)
        if reduce is None:
            return result, None
        kept = reduce(result)
        return kept, _merged(statuses(result)) & ~_merged(statuses(kept))

    index = jax.ShapeDtypeStruct((), jnp.int32)
    try:
        program, layout = jax.make_jaxpr(one, return_shape=True)(key, index, index)
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        error.add_note(
            "replicate compiles the function: use jax.numpy inside it, and leave NumPy, pandas, "
            "float() and if for the results"
        )
        raise
    if not jax.tree.leaves(layout[0]):
        raise ValueError("the function returned no arrays")
    width = default_width(program) if batch_size is None else require_size("batch_size", batch_size)
    batches = Batches(program, layout, count, num_cells, width)

    if not is_concrete(jax.random.fold_in(key, 0), program.consts):
        if checkpoint is not None:
            raise ValueError("a checkpoint needs replicate to be called outside jit, vmap and grad")
        kept, _ = batches.traced(key)
        return jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[1:]), kept)

    storage = Storage(layout, count * num_cells)
    launcher = Launcher(batches, key)
    saver = None
    if checkpoint is not None:
        saver = Checkpoint(checkpoint, checkpoint_seconds, batches.describe(key, shape))
        saver.restore(storage, lambda: launcher.launch(0))
    _fill(storage, launcher, saver, progress)
    kept, dropped = storage.results(shape)
    if dropped is not None and (failures := describe_failures([dropped])):
        warnings.warn(f"reduce= dropped failure flags: {failures}", RuntimeWarning, stacklevel=2)
    return kept


def _fill(
    storage: Storage, launcher: Launcher, saver: Checkpoint | None, progress: bool | None
) -> None:
    starts = iter(range(storage.filled, storage.size, launcher.stride))
    # Devices work on the next batches while the host copies the last.
    running = collections.deque(map(launcher.launch, itertools.islice(starts, launcher.in_flight)))
    with progress_bar(storage.size, "runs", progress, storage.filled) as bar:
        while running:
            bar.update(storage.append(running.popleft()))
            if (start := next(starts, None)) is not None:
                running.append(launcher.launch(start))
            if saver is not None:
                saver.save_if_due(storage)


def _read_values(name: str, values: Any) -> Any:
    try:
        values = np.asarray(values) if is_concrete(values) else jnp.asarray(values)
        if values.ndim and len(values) and values.dtype.kind in "biuf":
            return values
    except ValueError:
        pass
    raise ValueError(f"grid[{name!r}] must be a non-empty list of numbers or of equal arrays")


def _merged(flags: list[Array]) -> Array:
    merged = jnp.int32(0)
    for status in flags:
        merged |= jnp.bitwise_or.reduce(jnp.ravel(status).astype(jnp.int32))
    return merged
