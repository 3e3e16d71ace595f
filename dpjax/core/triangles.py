"""Cholesky factors and triangular systems, over any leading axes.

Small ones are plain loops, since jaxlib's batched LAPACK calls can deadlock its thread pool when
several run at once. They would keep chains from having a thread each. And OpenBLAS shares each one
among threads that spin, which takes many times as long when other programs hold the cores.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from dpjax.core.numerics import epsilon

_MOST_UNROLLED, _MOST_LOOPED = 3, 64


def cholesky(matrix: Array) -> Array:
    """The lower factor of a symmetric matrix; NaN if it is not positive definite."""
    if matrix.shape[-1] > _MOST_LOOPED:
        return jnp.linalg.cholesky(matrix)
    return _factor(matrix, None)


def forced_cholesky(matrix: Array, least: Any) -> Array:
    """The factor of a definite matrix like this one, whose pivots are at least `least` [..., n].

    A negative pivot is taken by its size, as in Gill and Murray's (1974) modified factorization.
    """
    return _factor(matrix, jnp.broadcast_to(least, matrix.shape[:-1])) if matrix.size else matrix


def _factor(matrix: Array, least: Array | None) -> Array:
    size = matrix.shape[-1]
    if size == 1:
        return jnp.sqrt(matrix if least is None else jnp.maximum(jnp.abs(matrix), least[..., None]))

    # A step subtracts the column before its own. Else XLA would divide again for every entry.
    def eliminate(carry: Any, index: Array) -> tuple[Any, Array]:
        rest, column = carry
        rest -= column[..., None] * column[..., None, :]
        column = _entry(rest, index, -2)
        pivot = _entry(column, index, -1)
        if least is not None:
            pivot = jnp.maximum(jnp.abs(pivot), _entry(least, index, -1))
            column = jnp.where(jnp.arange(size) == index, pivot[..., None], column)
        column /= jnp.sqrt(pivot)[..., None]
        column = jnp.where(jnp.arange(size) >= index, column, 0)
        return (rest, column), column

    start = matrix, jnp.zeros_like(matrix[..., 0])
    columns = lax.scan(eliminate, start, jnp.arange(size), unroll=size <= _MOST_UNROLLED)[1]
    return jnp.moveaxis(columns, 0, -1)


def solve_lower(triangle: Array, values: Array, *, transposed: bool = False) -> Array:
    """X with L X = values, or L' X = values. L is [..., n, n]; values [..., n] or [..., n, m]."""
    size = triangle.shape[-1]
    if not size:
        return values
    if values.ndim < triangle.ndim:
        return solve_lower(triangle, values[..., None], transposed=transposed)[..., 0]
    if size == 1:
        return values / triangle
    if size > _MOST_LOOPED:
        return solve_triangular(triangle, values, trans=int(transposed), lower=True)

    def eliminate(rest: Array, item: tuple[Array, Array]) -> tuple[Array, Array]:
        index, column = item
        row = _entry(rest, index, -2) / _entry(column, index, -1)[..., None]
        return rest - column[..., None] * row[..., None, :], row

    items = jnp.arange(size), jnp.moveaxis(triangle, -2 if transposed else -1, 0)
    rows = lax.scan(eliminate, values, items, reverse=transposed, unroll=size <= _MOST_UNROLLED)[1]
    return jnp.moveaxis(rows, 0, -2)


def invert_lower(triangle: Array) -> Array:
    identity = jnp.eye(triangle.shape[-1], dtype=triangle.dtype)
    return solve_lower(triangle, jnp.broadcast_to(identity, triangle.shape))


def log_determinant(triangle: Array) -> Array:
    return jnp.log(jnp.diag(triangle)).sum()


def rounding_floor(squares: Array) -> Array:
    """A diagonal the size of a sum of squares' rounding, which keeps a far outlier's definite."""
    # A mask fuses with its neighbours, where `diag` would be kernels of its own to compile.
    floors = 4 * len(squares) * epsilon() * jnp.abs(lax.stop_gradient(squares))
    return jnp.where(np.eye(len(squares), dtype=bool), floors, 0)


def packing(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A symmetric matrix's distinct entries: their rows, their columns, and every entry's place."""
    first, second = np.tril_indices(size)
    places = np.zeros((size, size), np.int32)
    places[first, second] = places[second, first] = np.arange(len(first))
    return first, second, places


def _entry(array: Array, index: Array, axis: int) -> Array:
    return lax.dynamic_index_in_dim(
        array, index, axis, keepdims=False, allow_negative_indices=False
    )
