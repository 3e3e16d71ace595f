"""Run a function of a key many times, on every device, in bounded memory."""

import collections
import functools
import itertools
import math
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
from jax import Array

from dpjax.core.keys import read_key
from dpjax.core.progress import progress_bar
from dpjax.core.pytree import is_concrete, require_size
from dpjax.core.status import describe_failures
from dpjax.studies.batches import Batches, default_width
from dpjax.studies.checkpoints import Checkpoint
from dpjax.studies.grids import Grid
from dpjax.studies.launching import Launcher
from dpjax.studies.storage import Storage, require_room
from dpjax.studies.tracing import trace_study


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
            same keys, and the results have the shape [replications, *grid, ...]. Numbers come as
            arrays, to one compiled program. Anything else, such as a method or its name, comes as
            it is, with a program for each combination; so do whole numbers, if the function
            cannot take them as arrays, as with sizes.
        reduce: picks what to keep of one result. Flags that it drops draw a warning.
        batch_size: the width of `vmap` on a device. The default follows from the function's arrays.
        checkpoint: a file that holds the results so far. The same call resumes from it,
            with any number of replications.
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
    axes = Grid.of(grid)
    require_size("the number of combinations in the grid", math.prod(axes.shape))
    if batch_size is not None:
        require_size("batch_size", batch_size)
    axes, traced = trace_study(function, reduce, key, axes)
    shape = (count, *map(len, axes.arrays.values()))
    parts = [
        Batches(
            program, layout, count, math.prod(shape[1:]), int(batch_size or default_width(program))
        )
        for program, layout in traced
    ]

    if not is_concrete(jax.random.fold_in(key, 0), [part.program.consts for part in parts]):
        if checkpoint is not None:
            raise ValueError("a checkpoint needs replicate to be called outside jit, vmap and grad")
        rows = [part.traced(key)[0] for part in parts]
        shaped = jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[1:]), rows)
        return jax.tree.map(axes.joined, *shaped)

    require_room(parts[0].layout, count * math.prod(axes.shape))
    storages = [Storage(part.layout, math.prod(shape)) for part in parts]
    # A program whose rows are all saved need not be compiled.
    launcher = functools.cache(lambda index: Launcher(parts[index], key))
    saver = None
    if checkpoint is not None:
        studies = [part.describe(key, (count, *axes.shape)) for part in parts]
        saver = Checkpoint(checkpoint, checkpoint_seconds, studies, storages)
        saver.restore(lambda index: launcher(index).launch(0))
    unfinished = {each: launcher(i) for i, each in enumerate(storages) if each.filled < each.size}
    _fill(storages, unfinished, saver, progress)
    kept, dropped = jax.tree.map(axes.joined, *(storage.results(shape) for storage in storages))
    if dropped is not None and (failures := describe_failures([dropped])):
        warnings.warn(f"reduce= dropped failure flags: {failures}", RuntimeWarning, stacklevel=2)
    return kept


def _fill(
    storages: list[Storage],
    unfinished: dict[Storage, Launcher],
    saver: Checkpoint | None,
    progress: bool | None,
) -> None:
    total, done = sum(each.size for each in storages), sum(each.filled for each in storages)
    with progress_bar(total, "runs", progress, done) as bar:
        for storage, launcher in unfinished.items():
            for start, batch in _remaining(storage, launcher):
                bar.update(storage.append(batch, start))
                if saver is not None:
                    saver.save_if_due(is_last=storage.filled == storage.size)


def _remaining(storage: Storage, launcher: Launcher) -> Iterator[tuple[int, list[Array]]]:
    """The batches that `storage` lacks, each with its first row."""
    # A study that has grown keeps every row in the lane that one long run would give it.
    starts = range(
        storage.filled - storage.filled % launcher.batches.width, storage.size, launcher.stride
    )
    launched = ((start, launcher.launch(start)) for start in starts)
    # Devices work on the next batches while the host copies the last.
    running = collections.deque(itertools.islice(launched, launcher.in_flight))
    while running:
        yield running.popleft()
        running.extend(itertools.islice(launched, 1))
