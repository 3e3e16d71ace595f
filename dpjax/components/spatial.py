"""Atoms that are fields over fixed sites: the spatial DP (Gelfand, Kottas and MacEachern 2005)."""

from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy import special

from dpjax.components.base import Atom, Conjugate, observed
from dpjax.components.normal import LOG_TWO_PI, log_normal
from dpjax.core.fields import JITTER, Profile, closeness, read_points, require_profile
from dpjax.core.lanes import in_turn, max_over_lanes
from dpjax.core.numerics import real
from dpjax.core.pytree import static
from dpjax.core.special import times
from dpjax.core.triangles import invert_lower, log_determinant, solve_lower
from dpjax.distributions import Normal
from dpjax.distributions.learnable import POSITIVE, REAL, Values

factor, _eigh = in_turn(jnp.linalg.cholesky), in_turn(jnp.linalg.eigh)

MOST_SITES = 256

_SCALES = "amplitude", "length_scale", "noise", "residual", "residual_length_scale", "least_noise"


class _Axes(NamedTuple):
    """Coordinates in which a row has unit variance about its atom, and atoms are independent."""

    inward: Array
    outward: Array
    variances: Array
    log_volume: Array


class SpatialField(Conjugate):
    """A row is a replicate over m sites: a shared trend, its cluster's field, and its own noise.

    Atoms hold the "field" [m]. Sites may be missing from any row. The conjugate formulas are for
    whole rows, so each sweep starts by drawing what is missing.

    Args:
        sites: coordinates, shape [m] or [m, D].
        covariates: of the sites, shape [m] or [m, p].
        coefficients: the trend's intercept and slopes, [1 + p]; a `Normal` prior learns them.
        amplitude, length_scale: the standard deviation and the range of the clusters' fields.
        noise: the standard deviation of the white noise. The square of `least_noise` adds to its
            square, so that rounded or repeated values cannot drive it to 0.
        residual, residual_length_scale: of a further field that each replicate has to itself.
        covariance: "exponential", "matern32", "matern52", "gaussian", or a function of distance.
    """

    sites: Any
    covariates: Any = None
    coefficients: Any = 0.0
    amplitude: Any = 1.0
    length_scale: Any = 1.0
    noise: Any = 1.0
    residual: Any = 0.0
    residual_length_scale: Any = 1.0
    least_noise: Any = 0.0
    covariance: Profile = static(default="exponential")
    _cached_axes: Any = None

    shares_parameters: ClassVar = True
    domains: ClassVar = {"coefficients": REAL} | dict.fromkeys(_SCALES, POSITIVE)
    may_be_zero: ClassVar = ("residual", "least_noise")
    takes_entry_mask: ClassVar = True

    def __post_init__(self) -> None:
        sites, table = read_points(self.sites, "sites"), self.covariates
        table = np.zeros((len(sites), 0)) if table is None else read_points(table, "covariates")
        if len(sites) > MOST_SITES:
            raise ValueError(f"there may be at most {MOST_SITES} sites; got {len(sites):,}")
        if len(table) != len(sites):
            raise ValueError(f"covariates need a row for each of the {len(sites)} sites")
        self._assign(sites=sites, covariates=table)
        require_profile(self.covariance, "covariance")
        super().__post_init__()
        if any(map(self._shape_of, _SCALES)):
            raise ValueError(f"{', '.join(_SCALES)} must be single numbers")
        prior, size = self.priors.get("coefficients"), 1 + table.shape[1]
        if prior is not None and not isinstance(prior, Normal):
            raise TypeError("the prior for coefficients must be a dpjax.distributions.Normal")
        shape = self._shape_of("coefficients")
        if shape != (size,) and (shape or prior is not None):
            raise ValueError(f"coefficients must have shape [{size}]: an intercept, then slopes")

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.sites.shape[-2:-1]

    @property
    def _trend(self) -> Array:
        """The mean [m] of the rows."""
        return jnp.sum(self._design * self.coefficients, axis=1)

    @property
    def _noise_variance(self) -> Array:
        return real(self.noise**2 + self.least_noise**2)

    @property
    def _between(self) -> Array:
        """The covariance [m, m] of an atom."""
        return self.amplitude**2 * self._correlation(self.length_scale)

    @property
    def _within(self) -> Array:
        """The covariance [m, m] of a row about its atom."""
        field = self.residual**2 * self._correlation(self.residual_length_scale)
        return field + self._noise_variance * jnp.eye(len(field))

    def given(self, values: Values) -> Self:
        part = self.replace(**values, _cached_axes=None)
        return part if part.priors else part.replace(_cached_axes=part._axes)

    def sample_atom(self, key: Array) -> Atom:
        return {"field": _draw(key, self._between)}

    def log_prob(self, atom: Atom, y: Array, x: Any) -> Array:
        return _log_density(y, self.expectation(atom, x), self._within)

    def sample(self, key: Array, atom: Atom, x: Any) -> Array:
        return self.expectation(atom, x) + _draw(key, self._within)

    def cdf(self, atom: Atom, y: Array, x: Any) -> Array:
        variance = self._noise_variance + (1 + JITTER) * self.residual**2
        return special.ndtr((y - self.expectation(atom, x)) * lax.rsqrt(variance))

    def expectation(self, atom: Atom, x: Any) -> Array:
        return self._trend + atom["field"]

    def statistics(self, y: Array, x: Any) -> tuple[Array, ...]:
        offset = times(self._axes.inward, y - self._trend)
        return real(1), offset, jnp.sum(offset**2)

    def no_statistics(self) -> tuple[Array, ...]:
        return real(0), jnp.zeros(self.row_shape, float), real(0)

    def posterior(self, statistics: tuple[Array, ...]) -> dict[str, Array]:
        (count, total, _), prior = statistics, self._axes.variances
        variance = prior / (1 + count * prior)
        return {"mean": variance * total, "variance": variance}

    def log_marginal(self, statistics: tuple[Array, ...]) -> Array:
        (count, total, squares), axes = statistics, self._axes
        distance = squares - jnp.sum(total * self.posterior(statistics)["mean"])
        spread = jnp.log1p(count * axes.variances).sum() + count * len(total) * LOG_TWO_PI
        return -(distance + spread) / 2 - count * axes.log_volume

    def log_predictive(self, posterior: dict[str, Array], y: Array, x: Any) -> Array:
        offset = self.statistics(y, x)[1] - posterior["mean"]
        return log_normal(offset, 1 + posterior["variance"]).sum() - self._axes.log_volume

    def log_prior_predictive(self, y: Array, x: Any) -> Array:
        return _log_density(y, self._trend, self._between + self._within)

    def sample_posterior(self, key: Array, posterior: dict[str, Array]) -> Atom:
        noise = jnp.sqrt(posterior["variance"]) * jax.random.normal(key, self.row_shape)
        return {"field": times(self._axes.outward, posterior["mean"] + noise)}

    @property
    def _design(self) -> Array:
        return jnp.pad(real(self.covariates), ((0, 0), (1, 0)), constant_values=1)

    @property
    def _axes(self) -> _Axes:
        if self._cached_axes is not None:
            return self._cached_axes
        root = factor(self._within)
        whitener = invert_lower(root)
        variances, turn = _eigh(product(product(whitener, self._between), whitener.T))
        inward, outward = product(turn.T, whitener), product(root, turn)
        return _Axes(inward, outward, jnp.maximum(variances, 0), log_determinant(root))

    def _correlation(self, length_scale: Array) -> Array:
        sites = real(self.sites)
        among = closeness(self.covariance, sites[:, None], sites, length_scale)
        return among + JITTER * jnp.eye(len(sites))


def partial_root(covariance: Array, present: Array) -> Array:
    """The Cholesky factor [m, m] among the sites that are present; the identity at the others."""
    both = present[:, None] & present
    return factor(jnp.where(both, covariance, jnp.eye(len(present))))


def _log_density(y: Array, mean: Array, covariance: Array) -> Array:
    """Of the entries of `y` that are not NaN."""
    present, y = observed(y)

    def through(root: Array) -> Array:
        distance = jnp.sum(solve_lower(root, jnp.where(present, y - mean, 0)) ** 2)
        return -(distance + present.sum() * LOG_TWO_PI) / 2 - log_determinant(root)

    # Whole rows share one factor.
    return lax.cond(
        max_over_lanes(~present),
        lambda: through(partial_root(covariance, present)),
        lambda: through(factor(covariance)),
    )


def _draw(key: Array, covariance: Array) -> Array:
    return times(factor(covariance), jax.random.normal(key, (len(covariance),)))


def product(first: Array, second: Array) -> Array:
    return jnp.matmul(first, second, precision="highest")
