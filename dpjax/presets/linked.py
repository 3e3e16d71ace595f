"""The covariate-dependent base measure, scaled to the data."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from dpjax.components import Components
from dpjax.components.linked import LinkedNormal
from dpjax.components.linked_vectors import MOST_COLUMNS, LinkedMultivariateNormal
from dpjax.core.fields import spread_points
from dpjax.core.groups import MOST_GROUPS, Groups
from dpjax.core.pytree import require_size
from dpjax.distributions import Gamma, LogNormal, Normal
from dpjax.mixture import Mixture
from dpjax.presets.base_measures import scale_prior
from dpjax.presets.conditional import Scaled
from dpjax.presets.labelling import labelled
from dpjax.presets.scaling import has_gaps, require_known
from dpjax.presets.selections import by_column, distinct, either, lower_quantile, namespace, size_of
from dpjax.weights.grouped import GroupedDirichlet

_FINEST_RESOLUTION = 0.03
"""In units of y's spread. It bounds the density at a repeated value among continuous ones."""


@labelled
def linked_base(
    y: Any,
    x: Any,
    *,
    mean: str = "gp",
    concentration: Any = 1.0,
    max_groups: int = 32,
    mask: Any = None,
) -> Mixture:
    """Independent Dirichlet processes, linked by their base measures' mean mu(x).

    This is Cifarelli and Regazzini's (1978) model, with normal kernels.

    Args:
        y: shape [rows], or [rows, D] for up to 8 columns with full covariances; in any units.
        x: shape [rows] or [rows, P], in any units.
        mean: "linear", or "gp" to add a Gaussian process to the line.
        concentration: a number or a prior, for all x; "log-linear" to learn a level and slopes; or
            a function of one row of x, in its own units and written with `jax.numpy`.
        max_groups: if x has at most so many distinct rows, each is a group. Otherwise neighbours
            form 2 N ** (1 / 3) groups (Rice's rule for histograms), or this many if that is fewer.
        mask: as for `infer`.

    Returns:
        A `Mixture` for `infer`, which takes the data in their own units.
    """
    if mean not in ("linear", "gp"):
        raise ValueError(f'mean must be "linear" or "gp"; got {mean!r}')
    require_known("the groups", x=x, mask=mask)
    most, scaled = require_size("max_groups", max_groups, high=MOST_GROUPS), Scaled.of(y, x, mask)
    y = scaled.responses
    if y[0].size > MOST_COLUMNS:
        raise ValueError(f"y may have at most {MOST_COLUMNS} columns; got {y[0].size}")
    if has_gaps(mask):
        raise ValueError("this model needs whole rows of y; mask or drop those with gaps")
    points, dimension = np.unique(scaled.points, axis=0), scaled.dimension
    if len(points) <= most:
        design = Groups(points)
    else:
        count = min(round(2 * len(scaled.points) ** (1 / 3)), most)
        design = Groups.covering(scaled.points, count)
        points = spread_points(points, 32 if dimension == 1 else 48)

    process: dict[str, Any] = {
        "points": points,
        "amplitude": scale_prior(1e-4, 4.0, 0.5),
        # Distances between standardized points grow as the root of their dimension.
        "length_scale": LogNormal(np.full(dimension, math.log(dimension) / 2).squeeze(), 1.0),
    }
    nearest = np.argmin([np.linalg.norm(scaled.points - each, axis=1) for each in design.points], 0)
    steps = by_column(lambda column: _ties(column, nearest), y.reshape(len(y), -1))
    resolution, ties = steps.T.reshape(2, *y.shape[1:])
    coordinate = LinkedNormal(
        design,
        spread=scale_prior(1e-5, 2.0, 0.4),
        shape=LogNormal(math.log(2), 1.0),
        variance=scale_prior(1e-8, 2.0),
        slope_scale=LogNormal(math.log(0.5 * dimension**-0.5), 1.5),
        **({} if y.ndim > 1 else {"resolution": resolution, "ties": ties}),
        **(process if mean == "gp" else {}),
    )
    atoms: Components = coordinate
    if y.ndim > 1:
        atoms = LinkedMultivariateNormal(coordinate, _mixing(y, nearest), resolution, ties)
    prior = _weights(design, concentration, scaled)
    return Mixture(prior, atoms, scaled.units, scaled.covariate_units)


def _weights(design: Groups, concentration: Any, scaled: Scaled) -> GroupedDirichlet:
    if isinstance(concentration, str):
        if concentration != "log-linear":
            raise ValueError(f'the only named concentration is "log-linear"; got {concentration!r}')
        # From the middle of the design to its edge, the concentration changes by about e.
        edge = np.maximum(np.abs(design.points).max(0), 1) * math.sqrt(design.dimension)
        return GroupedDirichlet(design, Gamma(2.0, 2.0), Normal(0.0, 1 / edge.squeeze()))
    if callable(concentration) and not hasattr(concentration, "log_prob"):
        units = scaled.covariate_units
        return GroupedDirichlet(
            design, modulation=lambda point: concentration(jnp.asarray(units.outward(point)))
        )
    return GroupedDirichlet(design, concentration)


def _ties(y: Any, nearest: np.ndarray) -> tuple[Any, Any]:
    """The step in which y is recorded, and the most equal values that any group has."""
    xp = namespace(y)
    steps = xp.diff(distinct(y)[0])
    step = either(size_of(steps) > 0, lambda: lower_quantile(steps, 0.5), lambda: 0.0)
    order = xp.lexsort((y, nearest))
    is_first = (xp.diff(y[order]) != 0) | (xp.diff(xp.asarray(nearest)[order]) != 0)
    ties = xp.nanmax(distinct(xp.append(0.0, xp.cumsum(is_first)))[1])
    return xp.maximum(step, xp.where(ties > 2, _FINEST_RESOLUTION, 0)), ties


def _mixing(y: Any, nearest: np.ndarray) -> Any:
    """Directions [D, D] in which y [N, D] is uncorrelated within groups; the axes, if it is so.

    They are the columns of a pivoted Cholesky factor, each with 1 at its pivot. Taking the widest
    column first keeps every entry within 1, so the priors suit all the coordinates alike.
    """
    xp, size = namespace(y), y.shape[1]
    # Differences between a group's rows leave its mean out, and an outlier touches only two.
    order = np.argsort(nearest, kind="stable")
    steps = xp.diff(y[order], axis=0)[np.diff(nearest[order]) == 0]
    if len(steps) <= 2 * size:
        return np.eye(size)
    lengths = xp.sqrt((steps**2).sum(1))
    steps = steps / xp.maximum(lengths, lower_quantile(lengths, 0.9) + 1e-6)[:, None]
    left, mixing = (steps[:, None] * steps[..., None]).mean(0), xp.zeros((size, size))
    # Without this, columns that are sums of others would leave a pivot of 0.
    left = left + 1e-5 * np.eye(size)
    for _ in range(size):
        pivot = xp.argmax(xp.diag(left))
        direction = left[pivot] / left[pivot, pivot]
        mixing = mixing + xp.outer(direction, xp.arange(size) == pivot)
        left = left - xp.outer(direction, left[pivot])
    return mixing
