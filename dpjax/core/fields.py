"""Stationary Gaussian processes of unit variance, in low rank."""

from collections.abc import Callable, Iterable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree, Requirement, as_real, is_concrete, static
from dpjax.core.triangles import cholesky, invert_lower

Profile = str | Callable[[Array], Array]
"""A function of distance that is 1 at 0, or the name of one in `PROFILES`."""

PROFILES: dict[str, Callable[[Array], Array]] = {
    "gaussian": lambda d: jnp.exp(-(d**2) / 2),
    "matern52": lambda d: (1 + 5**0.5 * d + 5 / 3 * d**2) * jnp.exp(-(5**0.5) * d),
    "matern32": lambda d: (1 + 3**0.5 * d) * jnp.exp(-(3**0.5) * d),
    "exponential": lambda d: jnp.exp(-d),
}

MOST_POINTS = 1024

JITTER = 1e-4
"""Enough for a Cholesky factor in float32, and the same in float64 so that the model is."""


def require_profile(profile: Profile, name: str) -> None:
    if not callable(profile) and profile not in PROFILES:
        raise ValueError(f"{name} must be a function or one of {list(PROFILES)}; got {profile!r}")


def distance(first: Array, second: Array, scale: Any) -> Array:
    """Between points [..., D], in units of `scale`: a number, or one for each coordinate."""
    offsets = (first - second) / scale
    if offsets.shape[-1] == 1:
        return jnp.abs(offsets[..., 0])
    return jnp.sqrt(sum(offsets[..., axis] ** 2 for axis in range(offsets.shape[-1])))


def closeness(profile: Profile, first: Array, second: Array, scale: Any) -> Array:
    """The profile at the distance between points [..., D]."""
    return profile_at(profile, distance(first, second, scale))


def profile_at(profile: Profile, apart: Array) -> Array:
    # Polynomial factors must not overflow where their exponential has long been 0.
    apart = jnp.minimum(apart, 1e9)
    return profile(apart) if callable(profile) else PROFILES[profile](apart)


class Basis(Pytree):
    """A process as `features(x) @ normals`, given its values at some points [M, D].

    That is exact at the points. Elsewhere it leaves out a variance of 1 - |features| ** 2.
    """

    points: Array
    length_scale: Array
    whitener: Array
    covariance: Profile = static()

    @classmethod
    def of(cls, points: Array, length_scale: Any, covariance: Profile) -> Self:
        points, identity = real(points), jnp.eye(len(points), dtype=float)
        among = closeness(covariance, points[:, None], points, length_scale)
        root = cholesky(among + JITTER * identity)
        whitener = invert_lower(root)
        return cls(points, real(length_scale), whitener, covariance)

    def features(self, x: Array) -> Array:
        """Shape [M], for one point."""
        near = closeness(self.covariance, self.points, jnp.atleast_1d(x), self.length_scale)
        return jnp.matmul(self.whitener, near, precision="highest")


def read_points(points: Any, name: str = "points") -> Any:
    """Points [M] or [M, D] as an array [M, D]."""
    table = as_real(points, name)
    if np.ndim(table) not in (1, 2) or not 1 <= len(table) <= MOST_POINTS or not table.size:
        raise ValueError(
            f"{name} must have the shape [M] or [M, D], with M from 1 to {MOST_POINTS:,}; "
            f"got {list(np.shape(table))}"
        )
    if is_concrete(table) and not np.isfinite(table).all():
        raise ValueError(f"{name} must be finite")
    return table.reshape(len(table), -1)


def spread_points(x: Any, most: int) -> Any:
    """Up to `most` distinct rows of x [N, D], each as far as possible from those before it.

    A traced x gives min(N, `most`) rows, which start over if the distinct ones run out.
    """
    if not is_concrete(x):
        return _spread_traced(x, min(most, len(x)))
    nearest = np.full(len(x), np.inf)
    chosen = [int(np.argmin(((x - np.median(x, axis=0)) ** 2).sum(1)))]
    while True:
        nearest = np.minimum(nearest, ((x - x[chosen[-1]]) ** 2).sum(1))
        if len(chosen) == most or nearest.max() == 0:
            return x[chosen]
        chosen.append(int(np.argmax(nearest)))


def _spread_traced(x: Array, count: int) -> Array:
    """Rows of NaN are passed over."""

    def add(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        nearest, row = carry
        nearest = jnp.fmin(nearest, ((x - x[row]) ** 2).sum(1))
        return (nearest, jnp.argmax(nearest)), (row, nearest.max() > 0)

    first = jnp.nanargmin(((x - jnp.nanmedian(x, axis=0)) ** 2).sum(1))
    start = jnp.where(jnp.isnan(x).any(1), -1, jnp.full(len(x), jnp.inf, x.dtype))
    _, (chosen, has_next) = lax.scan(add, (start, first), length=count)
    return x[chosen[jnp.arange(count) % (1 + has_next.sum())]]


def needs_points(part: Any, x: Any, dimension: int) -> Iterable[Requirement]:
    """The requirement that x has the shape [rows, dimension], or [rows] for one dimension."""
    shape = getattr(x, "shape", None)
    fits = shape is not None and (shape[1:] == (dimension,) or (len(shape), dimension) == (1, 1))
    yield fits, f"this {type(part).__name__} needs x of shape [rows, {dimension}]; got {shape}"
