"""Groups of covariates, each around a design point."""

from collections.abc import Iterable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.fields import distance, read_points
from dpjax.core.numerics import real
from dpjax.core.pytree import Pytree, Requirement

MOST_GROUPS = 128

TIE = 1e-4
"""A reach that admits only the design point itself, however a change of units rounds it."""


class Groups(Pytree):
    """x belongs to the group of the nearest design point, if that is within reach.

    Args:
        points: shape [G] or [G, D], for up to 128 groups.
        reach: one distance, or one for each group.
    """

    points: Any
    reach: Any = TIE

    def __post_init__(self) -> None:
        self._assign(points=read_points(self.points))
        self._make_real("reach")
        if self.count > MOST_GROUPS:
            raise ValueError(f"there may be at most {MOST_GROUPS} groups; got {self.count}")
        if np.shape(self.reach) not in ((), (self.count,)):
            raise ValueError(f"reach must be one number, or one for each of {self.count} groups")
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        yield self.reach >= 0, "reach must be at least 0"

    @classmethod
    def covering(cls, x: np.ndarray, most: int) -> Self:
        """Up to `most` groups with similar shares of x [N, D], and twice their rows' reach."""
        centres = np.unique(_cell_centres(x, most), axis=0)
        apart = np.stack([np.linalg.norm(x - centre, axis=1) for centre in centres])
        reach = np.full(len(centres), TIE)
        np.maximum.at(reach, apart.argmin(0), 2 * apart.min(0))
        return cls(centres, reach)

    @property
    def count(self) -> int:
        """The number of groups, G."""
        return self.points.shape[-2]

    @property
    def dimension(self) -> int:
        """The coordinates of a point, D."""
        return self.points.shape[-1]

    def index(self, x: Array) -> Array:
        """The group of one point, or `count` if it is in none."""
        apart = distance(real(self.points), jnp.atleast_1d(x), 1.0)
        nearest = jnp.argmin(apart).astype(jnp.int32)
        reach = jnp.broadcast_to(real(self.reach), apart.shape)
        return jnp.where(apart[nearest] <= reach[nearest], nearest, self.count)


def require_groups(groups: Any) -> None:
    if not isinstance(groups, Groups):
        raise TypeError(f"groups must be Groups(design_points); got {type(groups).__name__}")


def _cell_centres(x: np.ndarray, count: int) -> np.ndarray:
    """The medians of `count` cells with equal shares of x, each cut made along the widest axis."""
    if count == 1 or len(x) == 1:
        return np.median(x, axis=0, keepdims=True)
    widest = np.abs(x - np.median(x, axis=0)).mean(0).argmax()
    ordered, half = x[np.argsort(x[:, widest], kind="stable")], count // 2
    cut = max(len(x) * half // count, 1)
    return np.vstack(
        [_cell_centres(ordered[:cut], half), _cell_centres(ordered[cut:], count - half)]
    )
