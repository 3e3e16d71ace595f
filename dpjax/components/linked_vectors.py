"""Multivariate normal atoms whose base measure follows a regression."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special

from dpjax.components.base import Atom, Components
from dpjax.components.linked import LinkedNormal, rate_floor
from dpjax.components.multivariate import wishart_whitener
from dpjax.components.normal import LOG_TWO_PI
from dpjax.core.groups import Groups
from dpjax.core.numerics import real
from dpjax.core.pytree import Requirement, is_concrete
from dpjax.core.special import matmul, squared_length, times
from dpjax.core.triangles import (
    cholesky,
    invert_lower,
    log_determinant,
    rounding_floor,
    solve_lower,
)
from dpjax.data.rows import Rows
from dpjax.distributions import Distribution
from dpjax.distributions.learnable import Values, constrain, unconstrain

MOST_COLUMNS = 8
"""Every draw holds a matrix for each component of each group."""


class LinkedMultivariateNormal(Components):
    """y ~ N(A (mu(x) + d), S), where each group has atoms (d, S) of its own and all share mu.

    Each of the D coordinates of mu and d is as in `coordinate`, and independent of the others. It
    learns hyperparameters of its own, so a fit's values have an axis of D, except for `shape`.
    S is inverse Wishart with 2 shape + D - 1 degrees of freedom and the scale matrix
    2 shape A diag(variance) A'; with one coordinate and A = 1 that is `LinkedNormal`. A component
    holds an "offset" d [G + 1, D] and a "whitener" [G + 1, D, D], the lower triangle U with U'U
    the inverse of S.

    Args:
        coordinate: a `LinkedNormal`, which gives the groups and the priors.
        mixing: the invertible matrix A [D, D], for D up to 8. Its columns are the directions in
            which the means and the noise vary independently a priori.
        resolution, ties: as for `LinkedNormal`; numbers, or one for each column of y.
    """

    coordinate: LinkedNormal
    mixing: Any
    resolution: Any = 0.0
    ties: Any = 1.0

    # What `given` fills in for the coordinates, each value with a leading axis of D.
    _own: Any = dataclasses.field(init=False, repr=False)

    shares_parameters: ClassVar = True

    def __post_init__(self) -> None:
        if not isinstance(self.coordinate, LinkedNormal):
            raise TypeError("coordinate must be a LinkedNormal, such as LinkedNormal(groups)")
        self._assign(_own={})
        self._make_real("mixing", "resolution", "ties")
        shape = np.shape(self.mixing)
        if len(shape) != 2 or not 1 <= shape[0] == shape[1] <= MOST_COLUMNS:
            raise ValueError(
                f"mixing must have shape [D, D], for D up to {MOST_COLUMNS}; got {list(shape)}"
            )
        if {np.shape(self.resolution), np.shape(self.ties)} - {(), shape[:1]}:
            raise ValueError(f"resolution and ties must be numbers, or {shape[0]} of them")
        super().__post_init__()
        if is_concrete(self.mixing) and np.linalg.matrix_rank(self.mixing) < shape[0]:
            raise ValueError("mixing must be invertible")

    def requirements(self) -> Iterable[Requirement]:
        yield abs(self.mixing) < math.inf, "mixing must be finite"
        for name, least in ("resolution", 0), ("ties", 1):
            value = getattr(self, name)
            yield (value >= least) & (value < math.inf), f"{name} must be finite, at least {least}"
        yield (
            self.coordinate.resolution == 0,
            "resolution describes the columns of y, so give it to LinkedMultivariateNormal",
        )

    @property
    def groups(self) -> Groups:
        """Those of `coordinate`."""
        return self.coordinate.groups

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.mixing.shape[-1:]

    def covariate_requirements(self, x: Any) -> Iterable[Requirement]:
        return self.coordinate.covariate_requirements(x)

    @property
    def priors(self) -> dict[str, Distribution]:
        """The prior of each hyperparameter to learn, which is that of one coordinate's."""
        return {name: p for name, p in self.coordinate.priors.items() if name not in self._own}

    def given(self, values: Values) -> Self:
        common, own = split_values(values)
        return self.replace(coordinate=self.coordinate.given(common), _own=self._own | own)

    def draw_values(self, key: Array) -> Values:
        return _joined(jax.vmap(self.coordinate.draw_values)(jax.random.split(key, self._size)))

    def central_values(self) -> Values:
        """With a wide `spread`, so that the offsets start at their rows while mu is still 0.

        Covariances that stretched to reach them would hold mu back in every coordinate.
        """
        values = self.coordinate.central_values()
        if (prior := self.priors.get("spread")) is not None:
            values["spread"] = constrain(prior, unconstrain(prior, values["spread"]) + 3)[0]
        return _joined({name: jnp.stack([value] * self._size) for name, value in values.items()})

    def sample_atom(self, key: Array) -> Atom:
        offset_key, whitener_key = jax.random.split(key)
        shape = self.groups.count + 1, self._size
        counts, scatters = jnp.zeros(shape[0], float), jnp.zeros((*shape, self._size), float)
        return {
            "offset": self._spreads * jax.random.normal(offset_key, shape),
            "whitener": self._draw_whiteners(whitener_key, counts, scatters),
        }

    def expectation(self, atom: Atom, x: Array) -> Array:
        return times(real(self.mixing), self._base_mean(x) + atom["offset"][self.groups.index(x)])

    def log_prob(self, atom: Atom, y: Array, x: Array) -> Array:
        group = self.groups.index(x)
        distance = squared_length(atom["whitener"][group], y - self.expectation(atom, x))
        log_determinants = jax.vmap(log_determinant)(atom["whitener"])
        return log_determinants[group] - (distance + self._size * LOG_TWO_PI) / 2

    def sample(self, key: Array, atom: Atom, x: Array) -> Array:
        whitener, noise = (
            atom["whitener"][self.groups.index(x)],
            jax.random.normal(key, self.row_shape),
        )
        return self.expectation(atom, x) + solve_lower(whitener, noise)

    def cdf(self, atom: Atom, y: Array, x: Array) -> Array:
        variances = jnp.sum(invert_lower(atom["whitener"][self.groups.index(x)]) ** 2, axis=1)
        return special.ndtr((y - self.expectation(atom, x)) * jax.lax.rsqrt(variances))

    def update(self, key: Array, atoms: Atom, rows: Rows, labels: Array, sizes: Array) -> Atom:
        """Given mu, the offsets and then the covariances."""
        (offset_key, whitener_key), mixing = jax.random.split(key), real(self.mixing)
        cells, counts = self.coordinate._cells(rows, labels, len(sizes))
        residuals = rows.y - matmul(jax.vmap(self._base_mean)(rows.x), mixing.T)
        totals = jax.ops.segment_sum(residuals, cells, len(counts))

        def draw_offset(whitener: Array, count: Array, total: Array, noise: Array) -> Array:
            # In units of the spreads, the prior's precision is the identity.
            design = times(whitener[:, None], mixing.T) * self._spreads
            gram = count * times(design.T[:, None], design.T)
            root = cholesky(jnp.eye(self._size) + gram + rounding_floor(gram))
            centre = solve_lower(root, times(design.T, times(whitener, total)))
            return self._spreads * solve_lower(root, centre + noise, transposed=True)

        whiteners = atoms["whitener"].reshape(-1, self._size, self._size)
        noise = jax.random.normal(offset_key, totals.shape)
        offsets = jax.vmap(draw_offset)(whiteners, counts, totals, noise)
        errors = residuals - matmul(offsets, mixing.T)[cells]
        scatters = jax.ops.segment_sum(errors[:, None] * errors[..., None], cells, len(counts))
        whiteners = self._draw_whiteners(whitener_key, counts, scatters)
        # A row in no group has no atoms to inform. `infer` refuses it, unless x is traced.
        stray = counts.reshape(len(sizes), -1)[:, -1].any()
        return {
            "offset": jnp.where(stray, jnp.nan, offsets).reshape(atoms["offset"].shape),
            "whitener": whiteners.reshape(atoms["whitener"].shape),
        }

    @property
    def _size(self) -> int:
        return self.row_shape[0]

    def _each(self, function: Callable[[LinkedNormal], Any]) -> Array:
        """`function` of each coordinate with its own `given` values, stacked."""
        return jax.vmap(
            lambda own: real(function(self.coordinate.given(own))), axis_size=self._size
        )(self._own)

    def _base_mean(self, x: Array) -> Array:
        return self._each(lambda part: part._base_mean(x))

    @property
    def _spreads(self) -> Array:
        return self._each(lambda part: part.spread)

    @property
    def _df(self) -> Array:
        return real(2 * self.coordinate.shape + self._size - 1)

    @property
    def _scales(self) -> tuple[Array, Array]:
        """The scale matrix is A diag(first) A' + diag(second), both [D]."""
        floor = rate_floor(self.coordinate.shape, real(self.resolution), real(self.ties))
        return self._each(lambda part: 2 * part._rate), jnp.broadcast_to(2 * floor, self.row_shape)

    def _scale_factor(self, scatter: Any = 0.0) -> Array:
        """The Cholesky factor of the scale matrix plus a `scatter` [D, D]."""
        (along, floor), mixing = self._scales, real(self.mixing)
        total = times((mixing * along)[:, None], mixing) + jnp.diag(floor) + scatter
        return cholesky(total + rounding_floor(total))

    def _draw_whiteners(self, key: Array, counts: Array, scatters: Array) -> Array:
        """For atoms with `counts` [M] rows, whose errors have the `scatters` [M, D, D]."""
        diagonal_key, normal_key = jax.random.split(key)
        roots = invert_lower(jax.vmap(self._scale_factor)(scatters))
        keys, normals = (
            jax.random.split(diagonal_key, len(counts)),
            jax.random.normal(normal_key, roots.shape),
        )
        return jax.vmap(wishart_whitener)(keys, normals, self._df + counts, roots)


def split_values(values: Values) -> tuple[Values, Values]:
    """Those that the coordinates have in common, and those with a leading axis of D."""
    common = {name: value for name, value in values.items() if name == "shape"}
    return common, {name: value for name, value in values.items() if name not in common}


def _joined(each: Values) -> Values:
    """From a whole set of values for every coordinate; the first one's give those in common."""
    common, own = split_values(each)
    return own | {name: value[0] for name, value in common.items()}
