"""From a user's function and a grid to a study's programs."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr

from dpjax.core.status import statuses
from dpjax.studies.grids import Grid, label

Traced = tuple[ClosedJaxpr, Any]
"""A program from the key, the replication and the cell; and the shapes of what it returns."""


def trace_study(
    function: Callable[..., Any], reduce: Callable[[Any], Any] | None, key: Array, grid: Grid
) -> tuple[Grid, list[Traced]]:
    """A program for each combination of static values, and the grid that says which those are.

    Whole numbers become static only if the function fails with them as arrays.
    """

    def programs(grid: Grid) -> list[Traced]:
        return [_trace(function, reduce, key, grid, at) for at in grid.combinations(grid.static)]

    try:
        traced = programs(grid)
    # A traced size fails in many ways. An error with another cause comes again below.
    except Exception:
        if (sized := grid.with_static_integers()).static == grid.static:
            raise
        grid, traced = sized, []
    traced = traced or programs(grid)
    _require_alike(grid, [layout[0] for _, layout in traced])
    return grid, traced


def _trace(
    function: Callable[..., Any],
    reduce: Callable[[Any], Any] | None,
    key: Array,
    grid: Grid,
    static: dict[str, Any],
) -> Traced:
    def one(key: Array, replication: Array, cell: Array) -> tuple[Any, Array | None]:
        places = jnp.unravel_index(cell, tuple(map(len, grid.arrays.values())))
        chosen = {
            name: jnp.asarray(values)[place]
            for (name, values), place in zip(grid.arrays.items(), places, strict=True)
        }
        result = function(jax.random.fold_in(key, replication), **chosen, **static)
        if reduce is None:
            return result, None
        kept = reduce(result)
        return kept, _merged(statuses(result)) & ~_merged(statuses(kept))

    index = jax.ShapeDtypeStruct((), jnp.int32)
    try:
        program, layout = jax.make_jaxpr(one, return_shape=True)(key, index, index)
    except Exception as error:
        if isinstance(
            error, jax.errors.TracerArrayConversionError | jax.errors.ConcretizationTypeError
        ):
            error.add_note(
                "replicate compiles the function: use jax.numpy inside it, and leave NumPy, "
                "pandas, float() and if for the results"
            )
        if static:
            error.add_note(f"the grid was at {_described(static)}")
        raise
    if not jax.tree.leaves(layout[0]):
        raise ValueError("the function returned no arrays")
    return program, layout


def _require_alike(grid: Grid, layouts: list[Any]) -> None:
    first, *others = map(_described, grid.combinations(grid.static))
    for other, layout in zip(others, layouts[1:], strict=True):
        if difference := _difference(layouts[0], layout):
            raise ValueError(
                f"the results for {first} and for {other} cannot be stacked: {difference}. Return "
                "arrays of one shape and type, such as scores, or pick them with reduce=; or call "
                "replicate for each value with the same key"
            )


def _difference(first: Any, second: Any) -> str:
    if len({jax.tree.structure(first), jax.tree.structure(second)}) > 1:
        return "they have different structures"
    for (path, a), b in zip(jax.tree.leaves_with_path(first), jax.tree.leaves(second), strict=True):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            name = f"result{jax.tree_util.keystr(path)}"
            return f"{name} is {a.dtype}{list(a.shape)} and then {b.dtype}{list(b.shape)}"
    return ""


def _described(static: dict[str, Any]) -> str:
    return ", ".join(f"{name}={label(value)}" for name, value in static.items())


def _merged(flags: list[Array]) -> Array:
    merged = jnp.int32(0)
    for status in flags:
        merged |= jnp.bitwise_or.reduce(jnp.ravel(status).astype(jnp.int32))
    return merged
