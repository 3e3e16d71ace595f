"""Linear regression components with a normal-inverse-gamma prior."""

import dataclasses
from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special

from dpjax.components import normal
from dpjax.components.base import Atom, Conjugate, at_least_zero
from dpjax.components.multivariate import read_definite
from dpjax.core.fields import needs_points
from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, static
from dpjax.core.special import dot, squared_length, times
from dpjax.core.triangles import (
    cholesky,
    invert_lower,
    log_determinant,
    packing,
    rounding_floor,
    solve_lower,
)
from dpjax.data.rows import Rows
from dpjax.distributions import Normal
from dpjax.distributions.learnable import POSITIVE, REAL


class LinearRegression(Conjugate):
    """y ~ N(b'f, v) for features f = (1, x), with 1 / v ~ Gamma(shape, rate).

    The coefficients b are normal about `mean`, with precision `mean_count * matrix / v`. Atoms hold
    "coefficients" and "variance".

    Args:
        mean: one entry for the intercept, if there is one, and one for each covariate.
        matrix: positive definite; by default the identity. It cannot be learned.
        slope_count: in place of `mean_count` for the slopes. The larger, the nearer to parallel
            the clusters' lines are.
        shared_spread: if given, the clusters scatter about a common line that is learned. Its
            coefficients are normal about `mean`, with this standard deviation.
    """

    mean: Any
    mean_count: Any = 1.0
    shape: Any = 2.0
    rate: Any = 1.0
    matrix: Any = None
    intercept: bool = static(default=True)
    slope_count: Any = dataclasses.field(default=None, kw_only=True)
    shared_spread: Any = dataclasses.field(default=None, kw_only=True)
    _shared: Any = dataclasses.field(default=None, kw_only=True)

    domains: ClassVar = {"mean": REAL, "_shared": REAL} | dict.fromkeys(
        ("mean_count", "shape", "rate", "slope_count", "shared_spread"), POSITIVE
    )
    _may_be_none: ClassVar = "slope_count", "shared_spread", "_shared"

    def __post_init__(self) -> None:
        self._read_hyperparameter("mean")
        is_shared, shape = self.shared_spread is not None, self._shape_of("mean")
        self._assign(_shared=Normal(np.zeros(shape), 1.0) if is_shared else None)
        super().__post_init__()
        others = self.domains.keys() - {"mean", "_shared"}
        if len(shape) != 1 or any(map(self._shape_of, others)):
            raise ValueError(
                "LinearRegression's mean must be a vector, and the rest single numbers"
            )
        self._assign(matrix=read_definite(self.matrix, shape[0], "matrix"))

    @property
    def row_shape(self) -> tuple[int, ...]:
        return ()

    def covariate_requirements(self, x: Any) -> Iterable[Requirement]:
        return needs_points(self, x, self.matrix.shape[-1] - self.intercept)

    def log_prior(self, atom: Atom) -> Array:
        offset, variance = atom["coefficients"] - self._centre, atom["variance"]
        distance = jnp.sum(offset * times(self._precision, offset)) / variance
        log_coefficients = (jnp.sum(jnp.log(self._counts) - jnp.log(variance)) - distance) / 2
        return log_coefficients + normal.log_inverse_gamma(variance, self.shape, self.rate)

    def log_prob(self, atom: Atom, y: Array, x: Array) -> Array:
        return normal.log_normal(y - self.expectation(atom, x), atom["variance"])

    def sample(self, key: Array, atom: Atom, x: Array) -> Array:
        return self.expectation(atom, x) + jnp.sqrt(atom["variance"]) * jax.random.normal(key)

    def cdf(self, atom: Atom, y: Array, x: Array) -> Array:
        return special.ndtr((y - self.expectation(atom, x)) * jax.lax.rsqrt(atom["variance"]))

    def expectation(self, atom: Atom, x: Array) -> Array:
        return dot(atom["coefficients"], self._features(x))

    def statistics(self, y: Array, x: Array) -> tuple[Array, ...]:
        features = self._features(x)
        residual = y - jnp.sum(self._centre * features)
        return real(1), jnp.outer(features, features), residual * features, residual**2

    def no_statistics(self) -> tuple[Array, ...]:
        return (
            real(0),
            jnp.zeros(self.matrix.shape, float),
            jnp.zeros(len(self.matrix), float),
            real(0),
        )

    def posterior(self, statistics: tuple[Array, ...]) -> dict[str, Array]:
        count, gram, cross, squares = statistics
        root = invert_lower(cholesky(self._precision + gram + rounding_floor(gram)))
        explained = times(root, cross)
        shape = self.shape + count / 2
        rate = self.rate + at_least_zero(squares - jnp.sum(explained**2)) / 2
        return {
            "mean": self._centre + times(root.T, explained),
            "root": root,
            "shape": shape,
            "rate": rate,
            "log_peak": normal.log_student_peak(shape, 2 * rate),
        }

    def log_marginal(self, statistics: tuple[Array, ...]) -> Array:
        count, gram, cross, squares = statistics
        factor = cholesky(self._precision + gram + rounding_floor(gram))
        rate = self.rate + at_least_zero(squares - jnp.sum(solve_lower(factor, cross) ** 2)) / 2
        evidence = normal.log_scale_evidence(count, self.shape, self.rate, rate)
        return evidence + log_determinant(cholesky(self._precision)) - log_determinant(factor)

    def log_predictive(self, posterior: dict[str, Array], y: Array, x: Array) -> Array:
        features = self._features(x)
        widening = 1 + squared_length(posterior["root"], features)
        residual = y - dot(posterior["mean"], features)
        distance = jnp.log1p(residual**2 / (2 * posterior["rate"] * widening))
        return posterior["log_peak"] - jnp.log(widening) / 2 - (posterior["shape"] + 0.5) * distance

    def sample_posterior(self, key: Array, posterior: dict[str, Array]) -> Atom:
        variance_key, mean_key = jax.random.split(key)
        variance = normal.sample_inverse_gamma(variance_key, posterior["shape"], posterior["rate"])
        noise = times(posterior["root"].T, jax.random.normal(mean_key, posterior["mean"].shape))
        return {
            "coefficients": posterior["mean"] + jnp.sqrt(variance) * noise,
            "variance": variance,
        }

    def log_likelihoods(self, atoms: Atom, rows: Rows) -> Array:
        if len(self.matrix) <= 8:
            return super().log_likelihoods(atoms, rows)
        # With the rows last, XLA's product is ten times as fast as the one that `vmap` writes.
        features = jax.vmap(self._features, out_axes=1)(rows.x)
        means = jnp.matmul(atoms["coefficients"], features, precision="highest")
        return normal.log_normal(rows.y - means, atoms["variance"][:, None])

    def row_statistics(self, y: Array, x: Array) -> Array:
        """The products of the features and the residual are symmetric, so half of them serve."""
        features = self._features(x)
        row = jnp.append(features, y - jnp.sum(self._centre * features))
        first, second, _ = packing(len(row))
        return jnp.append(1.0, row[first] * row[second])

    def pack_statistics(self, count: Any, statistics: Any) -> Array:
        _, gram, cross, squares = statistics
        return jnp.concatenate([count[None], gram[packing(len(gram))[:2]], cross, squares[None]])

    def unpack_statistics(self, total: Array) -> tuple[Array, ...]:
        _, _, places = packing(len(self.matrix) + 1)
        products = total[1 + places]
        return total[0], products[:-1, :-1], products[-1, :-1], products[-1, -1]

    def _normal(self, atom: Atom, x: Array) -> tuple[Array, Array] | None:
        is_normal = type(self).cdf is LinearRegression.cdf
        return (self.expectation(atom, x), atom["variance"]) if is_normal else None

    @property
    def _centre(self) -> Array:
        """The coefficients' prior mean."""
        return self.mean if self._shared is None else self.mean + self.shared_spread * self._shared

    @property
    def _counts(self) -> Array:
        slopes = self.mean_count if self.slope_count is None else self.slope_count
        return real(
            jnp.where(np.arange(len(self.matrix)) < self.intercept, self.mean_count, slopes)
        )

    @property
    def _precision(self) -> Array:
        roots = jnp.sqrt(self._counts)
        return jnp.outer(roots, roots) * real(self.matrix)

    def _features(self, x: Array) -> Array:
        return jnp.pad(jnp.atleast_1d(real(x)), (int(self.intercept), 0), constant_values=1)
