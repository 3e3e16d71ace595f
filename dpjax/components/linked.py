"""Normal atoms whose base measure follows a regression (Cifarelli and Regazzini 1978)."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from dpjax.components.base import Atom, Components
from dpjax.components.normal import log_normal, sample_inverse_gamma
from dpjax.core.fields import Basis, Profile, closeness, needs_points, read_points, require_profile
from dpjax.core.groups import Groups, require_groups
from dpjax.core.lanes import when
from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, static
from dpjax.core.special import times
from dpjax.data.rows import Rows
from dpjax.distributions.learnable import POSITIVE, Values

OF_ATOMS = "spread", "shape", "variance"
OF_MEAN = "spread", "amplitude", "length_scale", "slope_scale"


class LinkedNormal(Components):
    """y ~ N(mu(x) + d, v), where each group has atoms (d, v) of its own and all share mu.

    d ~ N(0, spread ** 2) and 1 / v ~ Gamma(shape, rate = shape * variance). mu(x) is an intercept,
    plus slopes times x, plus a Gaussian process if there are `points`. A fit reports the first two
    as "coefficients". A component holds an "offset" and a "variance" [G + 1] for each group, and
    last for any x in no group. A distribution in place of one of the first five numbers, or of
    `slope_scale`, is its prior.

    Args:
        groups: a `weights.Groups`, the same as that of the `GroupedDirichlet` weights.
        amplitude: the process's standard deviation.
        length_scale: one number, or one for each coordinate of x.
        points: where the process is exact, shape [M] or [M, D]. An x in no group also gets the
            variance that they leave out.
        intercept_scale, slope_scale: the coefficients' prior standard deviations; either may be 0.
        resolution, ties: the step in which y is recorded, and the most equal values in a group.
            They add to the rate so that no variance falls far below `resolution` ** 2 / 6.
        covariance: of the process, as for `GaussianProcess`.
    """

    groups: Groups
    spread: Any = 1.0
    shape: Any = 2.0
    variance: Any = 0.5
    amplitude: Any = 1.0
    length_scale: Any = 1.0
    points: Any = None
    intercept_scale: Any = 1.0
    slope_scale: Any = 1.0
    resolution: Any = 0.0
    ties: Any = 1.0
    covariance: Profile = static(default="matern52")

    # A draw of mu, which `given` fills in. The process is its covariances with `points` times
    # `_loadings`, and `_novelty` is the standard normal behind what that leaves out.
    coefficients: Any = dataclasses.field(init=False)
    _loadings: Any = dataclasses.field(init=False)
    _whitener: Any = dataclasses.field(init=False)
    _novelty: Any = dataclasses.field(init=False)

    shares_parameters: ClassVar = True
    domains: ClassVar = dict.fromkeys(OF_ATOMS + OF_MEAN, POSITIVE)
    may_be_zero: ClassVar = ("slope_scale",)
    _fixed: ClassVar = "intercept_scale", "resolution", "ties"

    def __post_init__(self) -> None:
        require_groups(self.groups)
        require_profile(self.covariance, "covariance")
        self._assign(coefficients=None, _loadings=None, _whitener=None, _novelty=None)
        self._make_real(*self._fixed)
        super().__post_init__()
        dimension = self.groups.dimension
        for name in (*self.domains, *self._fixed):
            vector = name == "length_scale"
            if self._shape_of(name) not in ((), (dimension,) * vector):
                raise ValueError(f"{name} must be one number" + f", or {dimension}" * vector)
        if self.points is not None:
            self._assign(points=read_points(self.points))
            if self.points.shape[1] != dimension:
                raise ValueError(f"points must have the groups' {dimension} coordinates")
        elif self.priors.keys() & {"amplitude", "length_scale"}:
            raise ValueError("amplitude and length_scale describe a process, which needs points=")

    def requirements(self) -> Iterable[Requirement]:
        yield from super().requirements()
        for name in self._fixed:
            value, least = getattr(self, name), int(name == "ties")
            yield (value >= least) & (value < math.inf), f"{name} must be finite, at least {least}"

    @property
    def row_shape(self) -> tuple[int, ...]:
        return ()

    def covariate_requirements(self, x: Any) -> Iterable[Requirement]:
        return needs_points(self, x, self.groups.dimension)

    def draw_values(self, key: Array) -> Values:
        value_key, normal_key = jax.random.split(key)
        values = super().draw_values(value_key)
        given = self.given(values)
        normals = jax.random.normal(normal_key, (self._num_features + 1,))
        return values | given._mean_values(given._basis(), normals[1:], normals[0])

    def central_values(self) -> Values:
        values = super().central_values()
        given = self.given(values)
        return values | given._mean_values(given._basis(), jnp.zeros(self._num_features), real(0))

    def _base_mean(self, x: Array) -> Array:
        """mu at one point, for `given` values."""
        line = jnp.sum(self.coefficients * jnp.append(1.0, x))
        if self.points is None:
            return line
        near = closeness(self.covariance, real(self.points), jnp.atleast_1d(x), self.length_scale)

        def with_left_out(mean: Array) -> Array:
            left_out = jnp.maximum(1 - jnp.sum(times(self._whitener, near) ** 2), 0)
            return mean + self.amplitude * jnp.sqrt(left_out) * self._novelty

        is_new = self.groups.index(x) == self.groups.count
        return when(is_new, with_left_out, line + jnp.sum(near * self._loadings))

    def sample_atom(self, key: Array) -> Atom:
        offset_key, variance_key = jax.random.split(key)
        shapes = jnp.full(self.groups.count + 1, self.shape, float)
        return {
            "offset": self.spread * jax.random.normal(offset_key, shapes.shape),
            "variance": sample_inverse_gamma(variance_key, shapes, self._rate),
        }

    def expectation(self, atom: Atom, x: Array) -> Array:
        return self._base_mean(x) + atom["offset"][self.groups.index(x)]

    def log_prob(self, atom: Atom, y: Array, x: Array) -> Array:
        return log_normal(y - self.expectation(atom, x), atom["variance"][self.groups.index(x)])

    def sample(self, key: Array, atom: Atom, x: Array) -> Array:
        deviation = jnp.sqrt(atom["variance"][self.groups.index(x)])
        return self.expectation(atom, x) + deviation * jax.random.normal(key)

    def cdf(self, atom: Atom, y: Array, x: Array) -> Array:
        variance = atom["variance"][self.groups.index(x)]
        return special.ndtr((y - self.expectation(atom, x)) * jax.lax.rsqrt(variance))

    def update(self, key: Array, atoms: Atom, rows: Rows, labels: Array, sizes: Array) -> Atom:
        """Given mu, the offsets and then the variances."""
        offset_key, variance_key = jax.random.split(key)
        cells, counts = self._cells(rows, labels, len(sizes))
        residuals, variances = rows.y - jax.vmap(self._base_mean)(rows.x), atoms["variance"].ravel()
        offsets = self._draw_offsets(offset_key, residuals, cells, counts, variances)
        squares = jax.ops.segment_sum((residuals - offsets[cells]) ** 2, cells, len(counts))
        variances = sample_inverse_gamma(
            variance_key, self.shape + counts / 2, self._rate + squares / 2
        )
        # A row in no group has no atoms to inform. `infer` refuses it, unless x is traced.
        stray = counts.reshape(len(sizes), -1)[:, -1].any()
        return {
            "offset": jnp.where(stray, jnp.nan, offsets).reshape(len(sizes), -1),
            "variance": variances.reshape(len(sizes), -1),
        }

    def _draw_offsets(
        self, key: Array, residuals: Array, cells: Array, counts: Array, variances: Array
    ) -> Array:
        """For the flattened atoms, given the rows' `residuals` [N] about mu."""
        precisions = counts / variances + 1 / self.spread**2
        offsets = jax.ops.segment_sum(residuals, cells, len(counts)) / variances / precisions
        return offsets + jax.random.normal(key, counts.shape) * jax.lax.rsqrt(precisions)

    @property
    def _rate(self) -> Array:
        return real(self.shape * self.variance + rate_floor(self.shape, self.resolution, self.ties))

    @property
    def _line_scales(self) -> Array:
        return jnp.append(self.intercept_scale, jnp.full(self.groups.dimension, self.slope_scale))

    @property
    def _num_features(self) -> int:
        return 1 + self.groups.dimension + (0 if self.points is None else len(self.points))

    def _basis(self) -> Basis | None:
        if self.points is None:
            return None
        return Basis.of(self.points, self.length_scale, self.covariance)

    def _features(self, basis: Basis | None, x: Array) -> Array:
        """In a group, mu(x) is these times standard normals."""
        line = self._line_scales * jnp.append(1.0, x)
        return line if basis is None else jnp.append(line, self.amplitude * basis.features(x))

    def _mean_values(self, basis: Basis | None, normals: Array, novelty: Array) -> Values:
        line, process = jnp.split(normals, [1 + self.groups.dimension])
        values = {"coefficients": self._line_scales * line}
        if basis is None:
            return values
        loadings = self.amplitude * times(basis.whitener.T, process)
        return values | {"_loadings": loadings, "_whitener": basis.whitener, "_novelty": novelty}

    def _cells(self, rows: Rows, labels: Array, capacity: int) -> tuple[Array, Array]:
        """Each row's place [N] among the flattened atoms, or -1; and the rows of each atom."""
        banks = self.groups.count + 1
        cells = jnp.where(labels < 0, -1, labels * banks + jax.vmap(self.groups.index)(rows.x))
        return cells, jax.ops.segment_sum(jnp.ones(len(cells), float), cells, capacity * banks)


def rate_floor(shape: Any, resolution: Any, ties: Any) -> Any:
    """What recording y in steps adds to the rate of the prior on an atom's precision."""
    # An atom on m equal values has a variance near rate / (shape + m / 2).
    return resolution**2 * (2 * shape + ties - 1) / 12
