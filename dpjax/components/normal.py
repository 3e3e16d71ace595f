"""Normal components with a normal-inverse-gamma prior: scalar, or with diagonal covariance."""

import functools
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special, stats

from dpjax.components.base import Atom, Coordinatewise, at_least_zero, observed
from dpjax.components.pivots import Pivoted
from dpjax.core.numerics import epsilon
from dpjax.core.special import log_rising
from dpjax.core.variates import log_gamma
from dpjax.data.rows import Rows
from dpjax.distributions.learnable import POSITIVE, REAL

LOG_TWO_PI = math.log(2 * math.pi)


class Normal(Coordinatewise, Pivoted):
    """y ~ N(mu, v), with mu ~ N(mean, v / mean_count) and 1 / v ~ Gamma(shape, rate).

    Vector arguments make each coordinate a normal of its own. Atoms hold "mean" and "variance".
    """

    mean: Any = 0.0
    mean_count: Any = 1.0
    shape: Any = 2.0
    rate: Any = 1.0

    domains: ClassVar = {"mean": REAL, "mean_count": POSITIVE, "shape": POSITIVE, "rate": POSITIVE}

    def log_prior(self, atom: Atom) -> Array:
        spread = jnp.sqrt(atom["variance"]) / jnp.sqrt(self.mean_count)
        log_mean = stats.norm.logpdf((atom["mean"] - self.mean) / spread) - jnp.log(spread)
        return jnp.sum(log_mean + log_inverse_gamma(atom["variance"], self.shape, self.rate))

    def log_prob(self, atom: Atom, y: Array, x: Any) -> Array:
        present, y = observed(y)
        return jnp.where(present, log_normal(y - atom["mean"], atom["variance"]), 0).sum()

    def sample(self, key: Array, atom: Atom, x: Any) -> Array:
        return atom["mean"] + jnp.sqrt(atom["variance"]) * jax.random.normal(key, self.row_shape)

    def cdf(self, atom: Atom, y: Array, x: Any) -> Array:
        return special.ndtr((y - atom["mean"]) * jax.lax.rsqrt(atom["variance"]))

    def expectation(self, atom: Atom, x: Any) -> Array:
        return atom["mean"]

    def statistics(self, y: Array, x: Any) -> tuple[Array, ...]:
        present, y = observed(y)
        offset = jnp.where(present, y - self._origin, 0)
        return present.astype(float), offset, offset**2

    def no_statistics(self) -> tuple[Array, ...]:
        return self._zeros(3)

    def posterior(self, statistics: tuple[Array, ...]) -> dict[str, Array]:
        count, total, squares = statistics
        weight, shape = self.mean_count + count, self.shape + count / 2
        gap = self._gap(count)
        pull = self.mean_count / weight * gap * (count * gap - 2 * total)
        scatter = at_least_zero(squares - total * (total / weight) + pull)
        rate = self.rate + scatter / 2 + jax.lax.stop_gradient(2 * epsilon() * jnp.abs(squares))
        spread = 2 * rate * (1 + 1 / weight)
        return {
            "mean": self.mean + (total - count * gap) / weight,
            "weight": weight,
            "shape": shape,
            "rate": rate,
            "spread": spread,
            "log_peak": log_student_peak(shape, spread),
        }

    def log_marginal(self, statistics: tuple[Array, ...]) -> Array:
        after = self.posterior(statistics)
        evidence = log_scale_evidence(statistics[0], self.shape, self.rate, after["rate"])
        return jnp.sum(evidence + jnp.log(self.mean_count / after["weight"]) / 2)

    def log_predictive(self, posterior: dict[str, Array], y: Array, x: Any) -> Array:
        present, y = observed(y)
        distance = jnp.log1p((y - posterior["mean"]) ** 2 / posterior["spread"])
        return jnp.where(
            present, posterior["log_peak"] - (posterior["shape"] + 0.5) * distance, 0
        ).sum()

    def sample_posterior(self, key: Array, posterior: dict[str, Array]) -> Atom:
        variance_key, mean_key = jax.random.split(key)
        variance = sample_inverse_gamma(variance_key, posterior["shape"], posterior["rate"])
        noise = jax.random.normal(mean_key, variance.shape) * jax.lax.rsqrt(posterior["weight"])
        return {"mean": posterior["mean"] + jnp.sqrt(variance) * noise, "variance": variance}

    def log_likelihoods(self, atoms: Atom, rows: Rows) -> Array:
        if (
            not self.row_shape
            or self.row_shape[0] > 16
            or type(self).log_prob is not Normal.log_prob
        ):
            return super().log_likelihoods(atoms, rows)
        # Column by column, with the logarithms taken once, this is several times as fast.
        scales = jax.lax.rsqrt(2 * atoms["variance"])
        tables = atoms["mean"], scales, jnp.log(scales) - math.log(math.pi) / 2, rows.y
        columns = zip(*(each.T for each in tables), strict=True)
        terms = (
            jnp.where(jnp.isnan(y), 0, peak[:, None] - ((y - mean[:, None]) * scale[:, None]) ** 2)
            for mean, scale, peak, y in columns
        )
        return functools.reduce(jnp.add, terms)

    def _normal(self, atom: Atom, x: Any) -> tuple[Array, Array] | None:
        return (atom["mean"], atom["variance"]) if type(self).cdf is Normal.cdf else None

    @property
    def _moves_origin(self) -> bool:
        return type(self) is Normal


def log_normal(offset: Array, variance: Array) -> Array:
    return -((offset * jax.lax.rsqrt(variance)) ** 2 + (jnp.log(variance) + LOG_TWO_PI)) / 2


def log_inverse_gamma(variance: Array, shape: Array, rate: Array) -> Array:
    log_variance = jnp.log(variance)
    return (
        shape * (jnp.log(rate) - log_variance)
        - log_variance
        - rate / variance
        - special.gammaln(shape)
    )


def sample_inverse_gamma(key: Array, shape: Array, rate: Array) -> Array:
    # A vague prior gives variances beyond the largest float; any huge one fits the data as badly.
    largest = 0.9 * math.log(jnp.finfo(jnp.result_type(float)).max)
    return jnp.exp(jnp.minimum(jnp.log(rate) - log_gamma(key, shape), largest))


def log_student_peak(shape: Array, spread: Array) -> Array:
    """The log peak of a t density with df = 2 `shape`, and df * scale ** 2 = `spread`."""
    return log_rising(shape, 0.5) - jnp.log(jnp.pi * spread) / 2


def log_scale_evidence(count: Array, shape: Array, rate: Array, new_rate: Array) -> Array:
    """The part of a normal marginal likelihood that the unknown variance contributes."""
    powers = shape * jnp.log(rate / new_rate) - count / 2 * (jnp.log(new_rate) + LOG_TWO_PI)
    return log_rising(shape, count / 2) + powers
