"""Normal components with full covariance and a normal-inverse-Wishart prior."""

import math
from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special

from dpjax.components.base import Atom, Conjugate
from dpjax.components.normal import LOG_TWO_PI
from dpjax.core.numerics import epsilon, real
from dpjax.core.pytree import Requirement, as_real, is_concrete
from dpjax.core.special import log_rising, times
from dpjax.core.triangles import cholesky, invert_lower, solve_lower
from dpjax.core.variates import log_gamma
from dpjax.distributions import Distribution
from dpjax.distributions.learnable import POSITIVE, REAL


class MultivariateNormal(Conjugate):
    """y ~ N(mu, S), with mu ~ N(mean, S / mean_count) and S ~ InverseWishart(df, scale * matrix).

    Atoms hold "mean" and "whitener", the lower triangle U with U'U the inverse of S.

    Args:
        mean: shape [D].
        df: above D - 1; by default D + 2, for which the mean of S is `scale * matrix`.
        scale: a number, or one for each coordinate, which scales its variance.
        matrix: positive definite, shape [D, D]; by default the identity. It cannot be learned.
    """

    mean: Any
    mean_count: Any = 1.0
    df: Any = None
    scale: Any = 1.0
    matrix: Any = None

    domains: ClassVar = {"mean": REAL, "mean_count": POSITIVE, "df": POSITIVE, "scale": POSITIVE}

    def __post_init__(self) -> None:
        self._read_setting("mean")
        shape = self._setting_shape("mean")
        if len(shape) != 1:
            raise ValueError("MultivariateNormal's mean must be a vector; for scalars use Normal")
        self._assign(df=shape[0] + 2 if self.df is None else self.df)
        self._assign(matrix=read_definite(self.matrix, shape[0], "matrix"))
        super().__post_init__()
        if self._setting_shape("mean_count") or self._setting_shape("df"):
            raise ValueError("MultivariateNormal's mean_count and df must be single numbers")
        if self._setting_shape("scale") not in ((), shape):
            raise ValueError(
                f"scale must be a number or {shape[0]} of them; a matrix goes in matrix="
            )

    def requirements(self) -> Iterable[Requirement]:
        yield from super().requirements()
        least = self.matrix.shape[-1] - 1
        enough = (
            self.df.bounds[0] >= least if isinstance(self.df, Distribution) else self.df > least
        )
        yield enough, f"MultivariateNormal's df must be above {least}"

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
        distance = jnp.sum(times(atom["whitener"], y - atom["mean"]) ** 2)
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
        offset = real(y) - self.mean
        return real(1), offset, jnp.outer(offset, offset)

    def no_statistics(self) -> tuple[Array, ...]:
        return real(0), jnp.zeros(self.row_shape, float), jnp.zeros(self.row_shape * 2, float)

    def posterior(self, statistics: tuple[Array, ...]) -> dict[str, Array]:
        (size,), (count, total, _) = self.row_shape, statistics
        weight, df, factor = self.mean_count + count, self.df + count, self._factor(statistics)
        log_peak = log_rising((df - size + 1) / 2, size / 2) - log_determinant(factor)
        return {
            "mean": self.mean + total / weight,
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
        distance = jnp.sum(times(posterior["whitener"], y - posterior["mean"]) ** 2)
        log_distance = jnp.log1p(distance / (1 + 1 / posterior["weight"]))
        return posterior["log_peak"] - (posterior["df"] + 1) / 2 * log_distance

    def sample_posterior(self, key: Array, posterior: dict[str, Array]) -> Atom:
        (size,), (diagonal_key, normal_key) = self.row_shape, jax.random.split(key)
        noise = jax.random.normal(normal_key, (size + 1, size))
        log_squares = log_gamma(diagonal_key, self._half_dfs(posterior["df"])) + math.log(2)
        # Bartlett's factor, in the order that keeps the product lower triangular.
        diagonal = jnp.exp(jnp.maximum(log_squares, math.log(epsilon() ** 4)) / 2)
        bartlett = jnp.tril(noise[1:], -1) + jnp.diag(diagonal)
        whitener = jnp.matmul(bartlett, posterior["whitener"], precision="highest")
        shift = solve_lower(whitener, noise[0])
        return {
            "mean": posterior["mean"] + shift / jnp.sqrt(posterior["weight"]),
            "whitener": whitener,
        }

    @property
    def _scale_matrix(self) -> Array:
        spread = jnp.broadcast_to(jnp.sqrt(real(self.scale)), self.row_shape)
        return jnp.outer(spread, spread) * self.matrix

    def _half_dfs(self, df: Array) -> Array:
        return (df - jnp.arange(self.row_shape[0])[::-1]) / 2

    def _factor(self, statistics: tuple[Array, ...]) -> Array:
        count, total, squares = statistics
        scatter = squares - jnp.outer(total, total / (self.mean_count + count))
        return cholesky(self._scale_matrix + scatter + rounding_floor(squares))


def rounding_floor(squares: Array) -> Array:
    """A diagonal the size of a sum of squares' rounding, which keeps a far outlier's definite."""
    return jax.lax.stop_gradient(
        4 * len(squares) * epsilon() * jnp.diag(jnp.abs(jnp.diag(squares)))
    )


def log_determinant(triangle: Array) -> Array:
    return jnp.log(jnp.diag(triangle)).sum()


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
