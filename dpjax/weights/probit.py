"""Pitman-Yor sticks that act as thresholds on latent Gaussian processes."""

import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.fields import Basis, Profile, needs_points, read_points, require_profile
from dpjax.core.normal import log_normal_tails, normal_cdf
from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, as_real, require, static
from dpjax.distributions.learnable import POSITIVE
from dpjax.weights.pitman_yor import PitmanYor
from dpjax.weights.probit_layers import (
    log_threshold_tilt,
    mean_margins,
    probit_design,
    sample_thresholds,
)
from dpjax.weights.sticks import Sticks

MOST_RANK = 128
"""A sweep holds about rank ** 2 / 2 numbers for each row."""

_MAX_FIRST_CAPACITY = 256
CHEAP_ROWS = 1024
"""Up to here a sweep is quick beside its compilation, so it affords more components and moves."""


class ProbitSticks(Sticks):
    """A row joins the first stick k whose field g_k(x) lies below its threshold b_k.

    The fields are independent Gaussian processes of unit variance, and Phi(b_k) are Pitman-Yor
    sticks (Duan, Guindani and Gelfand 2007; Sudderth and Jordan 2008). A stick's row holds b and
    then the M normals of its field. A distribution in place of a number is its prior.

    Args:
        points: the fields' inducing points, shape [M] or [M, D], with M at most 128.
        length_scale: one number, or one for each coordinate of x.
        nugget: the share of a field's variance that is independent between rows. Near 0, x settles
            a row's cluster; near 1, the weights ignore x.
        covariance: "gaussian", "matern52", "matern32", "exponential", or your own positive definite
            function of scaled distance that is 1 at 0.
        concentration, discount: of the sticks, as for `PitmanYor`.
        leading: whether x may have further columns after the D that the fields read.
    """

    points: Any
    concentration: Any = 1.0
    length_scale: Any = 1.0
    nugget: Any = 0.1
    discount: Any = 0.0
    covariance: Profile = static(default="gaussian")
    leading: bool = static(default=False, kw_only=True)

    domains: ClassVar = {"length_scale": POSITIVE, "nugget": (0.0, 1.0)} | PitmanYor.domains
    may_be_zero: ClassVar = ("nugget", "discount")

    def __post_init__(self) -> None:
        require_profile(self.covariance, "covariance")
        self._assign(points=read_points(self.points))
        rank, dimension = self.points.shape
        if rank > MOST_RANK:
            raise ValueError(f"ProbitSticks takes at most {MOST_RANK} points; got {rank}")
        for name in self.domains:
            self._read_hyperparameter(name)
            each = name == "length_scale"
            if self._shape_of(name) not in ((), (dimension,) * each):
                raise ValueError(
                    f"{name} must be one number" + f", or {dimension} like a point" * each
                )
        super().__post_init__()
        if callable(self.covariance) and (typical := self._typical()) is not None:
            sound = jnp.isfinite(typical.prepared().whitener).all()
            sound &= jnp.abs(self.covariance(jnp.zeros(1)) - 1) < 1e-6
            require([(sound, "covariance must be positive definite, and 1 at a distance of 0")])

    def requirements(self) -> Iterable[Requirement]:
        yield from super().requirements()
        yield from self._urn.requirements()

    def covariate_requirements(self, x: Any) -> Iterable[Requirement]:
        return needs_points(self, self._own(x) if np.ndim(x) == 2 else x, self.points.shape[-1])

    def covariance_error(self, x: Any) -> Array:
        """The most covariance that the low rank loses between two rows at any of the points `x`.

        What it loses is positive definite, so that is the most for two rows at the same point.
        `x` is in the model's units. Learned hyperparameters take their priors' means, unless
        `given`.
        """
        x = as_real(x, "x")
        require(self.covariate_requirements(x))
        require([(abs(x) < math.inf, "x must be finite")])
        given = self.given(self.central_values())
        kept = jnp.sum(jax.vmap(given.prepared().features)(real(self._own(x))) ** 2, axis=1)
        return (1 - given.nugget) * jnp.maximum(1 - kept.min(), 0)

    def prepared(self) -> Basis:
        return Basis.of(self.points, self.length_scale, self.covariance)

    def sample_sticks(self, key: Array, count: int) -> Array:
        threshold_key, field_key = jax.random.split(key)
        thresholds = sample_thresholds(threshold_key, *self._urn.stick_parameters(count))
        return jnp.column_stack(
            [thresholds, jax.random.normal(field_key, (count, len(self.points)))]
        )

    def log_stick_prior(self, stick: Array) -> Array:
        taken, passed = self._urn.stick_parameters(1)
        return log_threshold_tilt(stick[0], taken[0], passed[0]) - jnp.sum(stick**2) / 2

    def log_delay(self, stick: Array) -> Array:
        return self.discount * log_normal_tails(stick[0])[1]

    def share(self, shared: Basis, stick: Array, x: Array) -> Array:
        features = shared.features(self._own(x))
        return normal_cdf(mean_margins(stick, probit_design(features, self.nugget)))

    def shares_at(self, shared: Basis, x: Array) -> Callable[[Array], Array]:
        design = self._design(shared, x)
        return lambda sticks: normal_cdf(mean_margins(sticks, design))

    def idle(self, stick: Array) -> Array:
        # This takes 1e-23. A lower threshold would swamp the update of the discount.
        return jnp.zeros_like(stick).at[0].set(-10)

    def slots_needed(self, num_rows: int, leftover_rows: float) -> int:
        """The mean leftover is the Pitman-Yor process's, at every x."""
        if (typical := self._typical()) is None:
            return super().slots_needed(num_rows, leftover_rows)
        concentration, discount = float(typical.concentration), float(typical.discount)
        passed = concentration + discount * np.arange(1, _MAX_FIRST_CAPACITY - 1)
        leftover = np.cumprod(passed / (passed + 1 - discount))
        needed = 2 + int(np.sum(leftover > min(leftover_rows / num_rows, 0.001)))
        # A smooth field often takes no rows at all, so sharp clusters spread over many more
        # components.
        return max(needed, min(32, 32 * CHEAP_ROWS // num_rows))

    @property
    def _urn(self) -> PitmanYor:
        return PitmanYor().replace(concentration=self.concentration, discount=self.discount)

    def _design(self, basis: Basis, x: Array) -> Array:
        return probit_design(jax.vmap(basis.features, out_axes=1)(self._own(x)), self.nugget)

    def _own(self, x: Any) -> Any:
        return x[..., : self.points.shape[-1]] if self.leading else x
