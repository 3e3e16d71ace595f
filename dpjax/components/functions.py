"""Atoms that are random functions of x, for the single-p DDP (MacEachern 1999)."""

import math
from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special

from dpjax.components import normal
from dpjax.components.base import Atom, Conjugate
from dpjax.components.regression import LinearRegression
from dpjax.core.fields import Basis, Profile, needs_points, read_points, require_profile
from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, as_real, is_concrete, static
from dpjax.core.special import times
from dpjax.core.triangles import cholesky, rounding_floor
from dpjax.distributions.learnable import POSITIVE, Values

MOST_FEATURES = 256


class RandomFunction(Conjugate):
    """y ~ N(f(x), v), where f / sqrt(v) is a Gaussian process and 1 / v ~ Gamma(shape, rate).

    Features carry part of the process, which makes this a normal-inverse-gamma regression. What
    they leave out is taken as independent between rows (Snelson and Ghahramani 2006), so it widens
    the density. Means and CDFs use the atom's own draw of it, so that it widens their bands.

    Atoms hold "coefficients", "variance", and that standard normal draw as "remainder".
    """

    quick_posterior: ClassVar = False
    shares_parameters: ClassVar = True
    may_be_zero: ClassVar = ("trend",)

    @property
    def row_shape(self) -> tuple[int, ...]:
        return ()

    def sample_atom(self, key: Array) -> Atom:
        variance_key, normal_key = jax.random.split(key)
        prior = self._regression
        variance = normal.sample_inverse_gamma(variance_key, real(prior.shape), real(prior.rate))
        normals = jax.random.normal(normal_key, (len(self._spreads) + 1,))
        coefficients = jnp.sqrt(variance) * self._spreads * normals[1:]
        return {"coefficients": coefficients, "variance": variance, "remainder": normals[0]}

    def log_prob(self, atom: Atom, y: Array, x: Array) -> Array:
        mean, left_out = self._at(atom, x)
        log_density = normal.log_normal((y - mean) * jax.lax.rsqrt(1 + left_out), atom["variance"])
        return log_density - jnp.log1p(left_out) / 2

    def sample(self, key: Array, atom: Atom, x: Array) -> Array:
        mean, left_out = self._at(atom, x)
        return mean + jnp.sqrt(atom["variance"]) * jnp.sqrt(1 + left_out) * jax.random.normal(key)

    def cdf(self, atom: Atom, y: Array, x: Array) -> Array:
        return special.ndtr((y - self.expectation(atom, x)) * jax.lax.rsqrt(atom["variance"]))

    def expectation(self, atom: Atom, x: Array) -> Array:
        mean, left_out = self._at(atom, x)
        return mean + jnp.sqrt(atom["variance"]) * jnp.sqrt(left_out) * atom["remainder"]

    def statistics(self, y: Array, x: Array) -> tuple[Array, ...]:
        row, log_width = self._standardized(y, x)
        return real(1), log_width, jnp.outer(row, row)

    def no_statistics(self) -> tuple[Array, ...]:
        return real(0), real(0), jnp.zeros((len(self._spreads) + 1,) * 2, float)

    def posterior(self, statistics: tuple[Array, ...]) -> dict[str, Array]:
        count, _, gram = statistics
        return self._regression.posterior((count, gram[:-1, :-1], gram[-1, :-1], gram[-1, -1]))

    def log_marginal(self, statistics: tuple[Array, ...]) -> Array:
        (count, log_widths, gram), prior = statistics, self._regression
        # With y as the last column, the factor's last pivot is the residual sum of squares.
        diagonal = jnp.diag(jnp.append(jnp.ones(len(gram) - 1), 2 * prior.rate))
        pivots = jnp.diag(cholesky(gram + diagonal + rounding_floor(gram)))
        evidence = normal.log_scale_evidence(count, prior.shape, prior.rate, pivots[-1] ** 2 / 2)
        return evidence - jnp.log(pivots[:-1]).sum() - log_widths

    def log_predictive(self, posterior: dict[str, Array], y: Array, x: Array) -> Array:
        row, log_width = self._standardized(y, x)
        return self._regression.log_predictive(posterior, row[-1], row[:-1]) - log_width

    def log_prior_predictive(self, y: Array, x: Array) -> Array:
        (row, log_width), prior = self._standardized(y, x), self._regression
        spread = 2 * prior.rate * (1 + jnp.sum(row[:-1] ** 2))
        distance = (prior.shape + 0.5) * jnp.log1p(row[-1] ** 2 / spread)
        return normal.log_student_peak(prior.shape, spread) - distance - log_width

    def sample_posterior(self, key: Array, posterior: dict[str, Array]) -> Atom:
        atom_key, remainder_key = jax.random.split(key)
        atom = self._regression.sample_posterior(atom_key, posterior)
        coefficients = self._spreads * atom["coefficients"]
        return atom | {"coefficients": coefficients, "remainder": jax.random.normal(remainder_key)}

    def draw_values(self, key: Array) -> Values:
        return self._with_working_state(super().draw_values(key))

    def central_values(self) -> Values:
        return self._with_working_state(super().central_values())

    @property
    def _spreads(self) -> Array:
        """The prior standard deviations [P] of the coefficients, where v = 1."""
        raise NotImplementedError

    def _features(self, x: Array) -> tuple[Array, Array]:
        """Shape [P]; and the variance that they leave out, where v = 1."""
        raise NotImplementedError

    def _with_working_state(self, values: Values) -> Values:
        return values

    @property
    def _regression(self) -> LinearRegression:
        """The model of a `_standardized` row."""
        noise = {name: getattr(self, name) for name in ("shape", "rate")}
        return LinearRegression(np.zeros(len(self._spreads)), intercept=False).replace(**noise)

    def _standardized(self, y: Array, x: Array) -> tuple[Array, Array]:
        """The features and y [P + 1], scaled so that all variances are v; and the log scale."""
        features, left_out = self._features(x)
        row = jnp.append(self._spreads * features, y)
        return row * jax.lax.rsqrt(1 + left_out), jnp.log1p(left_out) / 2

    def _at(self, atom: Atom, x: Array) -> tuple[Array, Array]:
        features, left_out = self._features(x)
        return times(atom["coefficients"], features), left_out

    def _require_small(self, count: int, name: str) -> None:
        if any(self._shape_of(each) for each in ("signal", "trend", "shape", "rate")):
            raise ValueError("signal, trend, shape and rate must be single numbers")
        if count > MOST_FEATURES:
            raise ValueError(f"there may be at most {MOST_FEATURES} {name}; got {count:,}")


class GaussianProcess(RandomFunction):
    """Each cluster has a curve of its own: a line plus a stationary Gaussian process.

    The "coefficients" are the intercept, the slopes, and then the process's whitened values.

    Args:
        points: shape [M] or [M, D], in the model's units. The process is exact there, and keeps
            its whole variance everywhere.
        length_scale: a number, or one for each coordinate.
        signal: the process's variance, as a multiple of the cluster's noise variance v.
        trend: likewise for the intercept and each slope; 0 leaves the line out.
        covariance: "gaussian", "matern52", "matern32", "exponential", or a function of distance.
        shape, rate: 1 / v ~ Gamma(shape, rate).
    """

    points: Any
    length_scale: Any = 1.0
    signal: Any = 10.0
    trend: Any = 100.0
    shape: Any = 2.0
    rate: Any = 1.0
    covariance: Profile = static(default="gaussian")
    _whitener: Any = None

    domains: ClassVar = dict.fromkeys(
        ("length_scale", "signal", "trend", "shape", "rate"), POSITIVE
    )

    def __post_init__(self) -> None:
        self._assign(points=read_points(self.points))
        require_profile(self.covariance, "covariance")
        super().__post_init__()
        count, dimension = self.points.shape
        self._require_small(count, "points")
        if self._shape_of("length_scale") not in ((), (dimension,)):
            raise ValueError(f"length_scale must be a number, or {dimension} of them")

    def covariate_requirements(self, x: Any) -> Iterable[Requirement]:
        return needs_points(self, x, self.points.shape[-1])

    @property
    def _spreads(self) -> Array:
        count, dimension = self.points.shape
        return jnp.sqrt(
            jnp.append(
                jnp.full(1 + dimension, real(self.trend)), jnp.full(count, real(self.signal))
            )
        )

    def _features(self, x: Array) -> tuple[Array, Array]:
        x = jnp.atleast_1d(real(x))
        if self._whitener is None:
            basis = Basis.of(self.points, self.length_scale, self.covariance)
        else:
            basis = Basis(real(self.points), self.length_scale, self._whitener, self.covariance)
        smooth = basis.features(x)
        left_out = self.signal * jnp.maximum(1 - jnp.sum(smooth**2), 0)
        return jnp.concatenate([jnp.ones(1), x, smooth]), left_out

    def _with_working_state(self, values: Values) -> Values:
        # Prediction would otherwise factorize a matrix for every draw at every row.
        if "length_scale" not in values:
            return values
        basis = Basis.of(self.points, values["length_scale"], self.covariance)
        return values | {"_whitener": basis.whitener}


class Anova(RandomFunction):
    """Each cluster has an intercept, and an effect for each level of each factor.

    This is the ANOVA DDP of De Iorio et al. (2004). x holds integer codes, shape [rows] or
    [rows, factors]. A code that is not among the `levels` has an effect from the prior. The
    "coefficients" are the intercept and then the effects, in the order of `levels`.

    Args:
        levels: for each factor, a list of its codes.
        signal: the variance of an effect, as a multiple of the cluster's noise variance v.
        trend: likewise for the intercept.
        shape, rate: 1 / v ~ Gamma(shape, rate).
    """

    levels: Any
    signal: Any = 10.0
    trend: Any = 100.0
    shape: Any = 2.0
    rate: Any = 1.0

    domains: ClassVar = dict.fromkeys(("signal", "trend", "shape", "rate"), POSITIVE)

    def __post_init__(self) -> None:
        levels = tuple(as_real(codes, "levels") for codes in self.levels)
        if not levels or any(np.ndim(codes) != 1 or not len(codes) for codes in levels):
            raise ValueError("levels must hold a list of codes for each factor, as in [[0, 1, 2]]")
        self._assign(levels=levels)
        super().__post_init__()
        self._require_small(sum(map(len, levels)), "levels in all")
        if is_concrete(levels) and any(len(np.unique(each)) < len(each) for each in levels):
            raise ValueError("a factor's levels must be distinct")

    def requirements(self) -> Iterable[Requirement]:
        yield from super().requirements()
        yield from map(_whole_codes, self.levels)

    def covariate_requirements(self, x: Any) -> Iterable[Requirement]:
        yield from needs_points(self, x, len(self.levels))
        yield _whole_codes(x)

    @property
    def _spreads(self) -> Array:
        effects = jnp.full(sum(map(len, self.levels)), real(self.signal))
        return jnp.sqrt(jnp.append(real(self.trend), effects))

    def _features(self, x: Array) -> tuple[Array, Array]:
        pairs = zip(jnp.atleast_1d(x), self.levels, strict=True)
        matches = real(jnp.concatenate([code == codes for code, codes in pairs]))
        return jnp.append(1.0, matches), self.signal * (len(self.levels) - matches.sum())


def _whole_codes(codes: Any) -> Requirement:
    # NaN and infinity pass here, since masked rows may hold them.
    wrong = (abs(codes) < math.inf) & ((codes != codes.round()) | (abs(codes) > 2**24))
    return ~wrong, (
        "ANOVA atoms need integer codes, up to 2 ** 24 in size; recode each factor with "
        "numpy.unique(column, return_inverse=True), or use linear or GP atoms for measurements"
    )
