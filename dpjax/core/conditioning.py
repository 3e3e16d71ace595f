"""Multivariate normals given some of their coordinates. Batch axes come last, to vectorize."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from dpjax.core.lanes import in_turn
from dpjax.core.numerics import epsilon

_MOST_UNROLLED = 16


class Conditioned(NamedTuple):
    """The `log_density` [...] of the coordinates that are present; the others' law [D, ...]."""

    log_density: Array
    mean: Array
    variance: Array


def conditioned(covariance: Array, offsets: Array) -> Conditioned:
    """N(0, `covariance` [D, D, ...]) given `offsets` [D, ...], which are NaN where unknown."""
    size = len(offsets)
    batch = jnp.broadcast_shapes(covariance.shape[2:], offsets.shape[1:])
    if size <= _MOST_UNROLLED:
        return _by_columns(covariance, offsets, batch)
    matrices = jnp.broadcast_to(covariance, (size, size, *batch)).reshape(size, size, -1)
    points = jnp.broadcast_to(offsets, (size, *batch)).reshape(size, -1)
    both = jnp.moveaxis(jnp.concatenate([points[:, None], matrices], axis=1), -1, 0)
    results = jax.vmap(in_turn(_by_factor))(both)
    return Conditioned(*(each.T.reshape(each.shape[1:] + batch) for each in results))


def _floors(variances: Array) -> Array:
    """A conditional variance below this is lost in rounding."""
    return 4 * len(variances) * epsilon() * variances


def _by_columns(covariance: Array, offsets: Array, batch: tuple[int, ...]) -> Conditioned:
    """A left-looking Cholesky factorization, in which an unknown coordinate's column is zero."""
    variances = jnp.stack([covariance[index, index] for index in range(len(offsets))])
    floors, present = _floors(variances), ~jnp.isnan(offsets)
    columns: list[Array] = []
    scores: list[Array] = []
    log_density = jnp.zeros(batch, float)
    for index, is_present in enumerate(present):
        column = covariance[:, index] - sum(each * each[index] for each in columns)
        expected = sum(each[index] * score for each, score in zip(columns, scores, strict=True))
        pivot = jnp.maximum(column[index], 0) + floors[index]
        scale = jnp.where(is_present, lax.rsqrt(pivot), 0)
        score = jnp.where(is_present, offsets[index] - expected, 0) * scale
        log_density -= jnp.where(is_present, score**2 + jnp.log(2 * math.pi * pivot), 0) / 2
        columns.append(column * scale)
        scores.append(score)
    mean = jnp.asarray(sum(map(jnp.multiply, columns, scores)))
    variance = variances - sum(column**2 for column in columns)
    return Conditioned(log_density, mean, jnp.maximum(variance, floors))


def _by_factor(both: Array) -> Conditioned:
    """For one row: its offsets and then the covariance, side by side [D, 1 + D]."""
    present, variances = ~jnp.isnan(both[:, 0]), jnp.diag(both[:, 1:])
    both, floors = jnp.where(present[:, None], both, 0), _floors(variances)
    known = jnp.where(present, both[:, 1:], 0) + jnp.diag(jnp.where(present, floors, 1))
    factor = jnp.linalg.cholesky(known)
    solved = solve_triangular(factor, both, lower=True)
    scores, columns = solved[:, 0], solved[:, 1:]
    terms = scores**2 + jnp.log(2 * math.pi * jnp.diag(factor) ** 2)
    log_density = -jnp.where(present, terms, 0).sum() / 2
    return Conditioned(
        jnp.where(jnp.isnan(log_density), -jnp.inf, log_density),
        jnp.nan_to_num(jnp.matmul(scores, columns, precision="highest")),
        jnp.fmax(variances - jnp.sum(columns**2, axis=0), floors),
    )
