"""Normal components with full covariance and a normal-inverse-Wishart prior."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special

from dpjax.components.base import Atom
from dpjax.components.normal import LOG_TWO_PI
from dpjax.components.pivots import Pivoted
from dpjax.core.numerics import epsilon, real
from dpjax.core.pytree import Requirement, as_real, is_concrete
from dpjax.core.special import log_rising, squared_length, times
from dpjax.core.triangles import (
    cholesky,
    invert_lower,
    log_determinant,
    rounding_floor,
    solve_lower,
)
from dpjax.core.variates import log_gamma
from dpjax.data.rows import Rows
from dpjax.distributions import Distribution, Normal
from dpjax.distributions.learnable import POSITIVE, REAL

_MOST_QUICK, _MOST_UNROLLED = 16, 12


class MultivariateNormal(Pivoted):
    """y ~ N(mu, S), with mu ~ N(mean, S / mean_count) and S ~ InverseWishart(df, scale * matrix).

    Atoms hold "mean" and "whitener", the lower triangle U with U'U the inverse of S.

    Args:
        mean: shape [D].
        df: above D - 1; by default D + 2, for which the mean of S is `scale * matrix`.
        scale: a number, or one for each coordinate, which scales its variance.
        matrix: positive definite, shape [D, D]; by default the identity.
        shared_spread: if given, the clusters' common correlations are learned in place of `matrix`.
            The scale matrix is then df L L', for a lower triangle L. Its entries below the diagonal
            are N(0, `shared_spread` ** 2), and on it sqrt(`scale` + `least_scale` / df).
        least_scale: with `shared_spread`, a number or D of them. A cluster of m rows has a variance
            of at least about `least_scale` / m, which keeps it from collapsing onto tied values.
    """

    mean: Any
    mean_count: Any = 1.0
    df: Any = None
    scale: Any = 1.0
    matrix: Any = None
    shared_spread: Any = dataclasses.field(default=None, kw_only=True)
    least_scale: Any = dataclasses.field(default=0.0, kw_only=True)
    _shared: Any = dataclasses.field(default=None, kw_only=True)

    domains: ClassVar = {"mean": REAL, "_shared": REAL} | dict.fromkeys(
        ("mean_count", "df", "scale", "shared_spread", "least_scale"), POSITIVE
    )
    may_be_zero: ClassVar = ("least_scale",)
    _may_be_none: ClassVar = "shared_spread", "_shared"

    def __post_init__(self) -> None:
        self._read_hyperparameter("mean")
        shape = self._shape_of("mean")
        if len(shape) != 1:
            raise ValueError("MultivariateNormal's mean must be a vector; for scalars use Normal")
        self._assign(df=shape[0] + 2 if self.df is None else self.df)
        self._assign(matrix=read_definite(self.matrix, shape[0], "matrix"))
        below = shape[0] * (shape[0] - 1) // 2
        is_shared = self.shared_spread is not None
        self._assign(_shared=Normal(np.zeros(max(below, 1)), 1.0) if is_shared else None)
        super().__post_init__()
        if any(map(self._shape_of, ("mean_count", "df", "shared_spread"))):
            raise ValueError(
                "MultivariateNormal's mean_count, df and shared_spread must be single numbers"
            )
        for name in "scale", "least_scale":
            if self._shape_of(name) not in ((), shape):
                raise ValueError(
                    f"{name} must be a number or {shape[0]} of them; a matrix goes in matrix="
                )

    def requirements(self) -> Iterable[Requirement]:
        yield from super().requirements()
        least = self.matrix.shape[-1] - 1
        enough = (
            self.df.bounds[0] >= least if isinstance(self.df, Distribution) else self.df > least
        )
        yield enough, f"MultivariateNormal's df must be above {least}"
        if self.shared_spread is not None:
            yield self.matrix == np.eye(least + 1), "give matrix or shared_spread, not both"

    @property
    def quick_posterior(self) -> bool:  # type: ignore[override]
        return self.row_shape[0] <= _MOST_QUICK

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.matrix.shape[-1:]

    def log_prior(self, atom: Atom) -> Array:
        (size,), whitener = self.row_shape, atom["whitener"]
        factor = cholesky(self._scale_matrix)
        distance = jnp.sum(times(whitener, atom["mean"] - self.mean) ** 2)
        log_mean = (size * jnp.log(self.mean_count) - self.mean_count * distance) / 2
        powers = self.df * (
            log_determinant(factor) + log_determinant(whitener) - size * math.log(2) / 2
        )
        trace = jnp.sum(jnp.matmul(whitener, factor, precision="highest") ** 2)
        return log_mean + powers - trace / 2 - special.gammaln(self._half_dfs(self.df)).sum()

    def log_prob(self, atom: Atom, y: Array, x: Any) -> Array:
        distance = squared_length(atom["whitener"], y - atom["mean"])
        return log_determinant(atom["whitener"]) - (distance + len(y) * LOG_TWO_PI) / 2

    def sample(self, key: Array, atom: Atom, x: Any) -> Array:
        noise = jax.random.normal(key, self.row_shape)
        return atom["mean"] + solve_lower(atom["whitener"], noise)

    def cdf(self, atom: Atom, y: Array, x: Any) -> Array:
        variances = jnp.sum(invert_lower(atom["whitener"]) ** 2, axis=1)
        return special.ndtr((y - atom["mean"]) * jax.lax.rsqrt(variances))

    def expectation(self, atom: Atom, x: Any) -> Array:
        return atom["mean"]

    def statistics(self, y: Array, x: Any) -> tuple[Array, ...]:
        offset = real(y) - self._origin
        return real(1), offset, jnp.outer(offset, offset)

    def no_statistics(self) -> tuple[Array, ...]:
        return real(0), jnp.zeros(self.row_shape, float), jnp.zeros(self.row_shape * 2, float)

    def posterior(self, statistics: tuple[Array, ...]) -> dict[str, Array]:
        (size,), (count, total, _) = self.row_shape, statistics
        weight, df, factor = self.mean_count + count, self.df + count, self._factor(statistics)
        log_peak = log_rising((df - size + 1) / 2, size / 2) - log_determinant(factor)
        return {
            "mean": self.mean + (total - count * self._gap(count)) / weight,
            "weight": weight,
            "df": df,
            "whitener": invert_lower(factor),
            "log_peak": log_peak - size * jnp.log(jnp.pi * (1 + 1 / weight)) / 2,
        }

    def log_marginal(self, statistics: tuple[Array, ...]) -> Array:
        (size,), count = self.row_shape, statistics[0]
        before = log_determinant(cholesky(self._scale_matrix))
        powers = self.df * before - (self.df + count) * log_determinant(self._factor(statistics))
        constants = size * (jnp.log1p(count / self.mean_count) + count * math.log(math.pi)) / 2
        return log_rising(self._half_dfs(self.df), count / 2).sum() + powers - constants

    def log_predictive(self, posterior: dict[str, Array], y: Array, x: Any) -> Array:
        distance = squared_length(posterior["whitener"], y - posterior["mean"])
        log_distance = jnp.log1p(distance / (1 + 1 / posterior["weight"]))
        return posterior["log_peak"] - (posterior["df"] + 1) / 2 * log_distance

    def sample_posterior(self, key: Array, posterior: dict[str, Array]) -> Atom:
        (size,), (diagonal_key, normal_key) = self.row_shape, jax.random.split(key)
        noise = jax.random.normal(normal_key, (size + 1, size))
        whitener = wishart_whitener(diagonal_key, noise[1:], posterior["df"], posterior["whitener"])
        shift = solve_lower(whitener, noise[0])
        return {
            "mean": posterior["mean"] + shift / jnp.sqrt(posterior["weight"]),
            "whitener": whitener,
        }

    def log_likelihoods(self, atoms: Atom, rows: Rows) -> Array:
        (size,), whiteners = self.row_shape, atoms["whitener"]
        if type(self).log_prob is not MultivariateNormal.log_prob:
            return super().log_likelihoods(atoms, rows)
        if size <= _MOST_UNROLLED:
            offsets = real(rows.y).T[:, None] - atoms["mean"].T[..., None]
            distances = squared_length(jnp.moveaxis(whiteners, 0, -1)[..., None], offsets, size)
        else:
            # One product for all components is several times as fast as the many of `vmap`.
            shifts = jnp.matmul(whiteners, -atoms["mean"][..., None], precision="highest")
            maps = jnp.concatenate([shifts, whiteners], axis=-1).reshape(-1, 1 + size)
            points = jnp.pad(real(rows.y).T, ((1, 0), (0, 0)), constant_values=1)
            whitened = jnp.matmul(maps, points, precision="highest")
            whitened = whitened.reshape(len(whiteners), size, -1)
            distances = real(sum(whitened[:, index] ** 2 for index in range(size)))
        return jax.vmap(log_determinant)(whiteners)[:, None] - (distances + size * LOG_TWO_PI) / 2

    @property
    def _moves_origin(self) -> bool:
        return type(self) is MultivariateNormal

    @property
    def _scale_matrix(self) -> Array:
        if self.shared_spread is not None:
            below = np.tri(self.row_shape[0], k=-1, dtype=bool)
            places = np.maximum(np.cumsum(below).reshape(below.shape) - 1, 0)
            diagonal = np.eye(len(below)) * jnp.sqrt(self._diagonal_squares)
            factor = jnp.where(below, self.shared_spread * self._shared[places], diagonal)
            product = self.df * jnp.matmul(factor, factor.T, precision="highest")
            return product + rounding_floor(product)
        spread = jnp.broadcast_to(jnp.sqrt(real(self.scale)), self.row_shape)
        return jnp.outer(spread, spread) * self.matrix

    @property
    def _diagonal_squares(self) -> Array:
        return jnp.broadcast_to(self.scale + self.least_scale / self.df, self.row_shape)

    def _half_dfs(self, df: Array) -> Array:
        return (df - jnp.arange(self.row_shape[0])[::-1]) / 2

    def _factor(self, statistics: tuple[Array, ...]) -> Array:
        count, total, squares = statistics
        weight, gap = self.mean_count + count, self._gap(count)
        pull = jnp.outer(self.mean_count / weight * gap, count * gap / 2 - total)
        scatter = squares - jnp.outer(total, total / weight) + (pull + pull.T)
        return cholesky(self._scale_matrix + scatter + rounding_floor(squares + 2 * jnp.abs(pull)))


def wishart_whitener(key: Array, normals: Array, df: Array, whitener: Array) -> Array:
    """That of an inverse Wishart draw, from its scale matrix's and standard `normals` [D, D]."""
    log_squares = log_gamma(key, (df - jnp.arange(len(normals))[::-1]) / 2) + math.log(2)
    # Bartlett's factor, in the order that keeps the product lower triangular.
    diagonal = jnp.exp(jnp.maximum(log_squares, math.log(epsilon() ** 4)) / 2)
    return jnp.matmul(jnp.tril(normals, -1) + jnp.diag(diagonal), whitener, precision="highest")


def read_definite(matrix: Any, size: int, name: str) -> Any:
    """A positive definite matrix [size, size]; the identity for None."""
    matrix = np.eye(size) if matrix is None else as_real(matrix, name)
    if np.shape(matrix) != (size, size):
        raise ValueError(f"{name} must have shape [{size}, {size}]; got {list(np.shape(matrix))}")
    if is_concrete(matrix):
        values = np.asarray(matrix)
        symmetric = np.isfinite(values).all() and np.allclose(values, values.T, atol=0)
        if not symmetric or np.linalg.eigvalsh(values)[0] <= 0:
            raise ValueError(f"{name} must be symmetric and positive definite")
    return matrix
