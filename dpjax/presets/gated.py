"""Density regression by sticks that have locations."""

from typing import Any

import numpy as np

from dpjax import weights
from dpjax.components import Components
from dpjax.core.fields import Profile, spread_points
from dpjax.distributions import Gamma, LogNormal
from dpjax.distributions.blurred import Blurred
from dpjax.mixture import Mixture
from dpjax.presets.conditional import Scaled
from dpjax.presets.labelling import labelled
from dpjax.presets.selections import namespace, size_of

_EVERYWHERE = 0.25


@labelled
def kernel_sticks(
    y: Any,
    x: Any,
    *,
    gate: Profile = "gaussian",
    nested: bool = False,
    components: Components | None = None,
    mask: Any = None,
) -> Mixture:
    """Kernel stick-breaking over regression lines, with learned locations and bandwidths.

    Args:
        y: shape [rows], in any units.
        x: shape [rows] or [rows, D], in any units. Each coordinate has a bandwidth of its own.
        gate: as for `weights.KernelSticks`.
        nested: whether each stick holds a Dirichlet process in place of one atom.
        components: in place of the lines. They see y as it stands, and x standardized.
        mask: as for `infer`.

    Returns:
        A `Mixture` for `infer`, which takes the data in their own units.
    """
    scaled = Scaled.of(y, x, mask)
    sticks = weights.KernelSticks(
        _locations(scaled), Gamma(2.0, 4.0), _reach(scaled, 0.6), gate=gate, everywhere=_EVERYWHERE
    )
    return scaled.mixture(weights.Nested(sticks) if nested else sticks, components)


@labelled
def local(y: Any, x: Any, *, components: Components | None = None, mask: Any = None) -> Mixture:
    """The local Dirichlet process over regression lines, with learned locations and radii.

    Args:
        y: shape [rows], in any units.
        x: shape [rows] or [rows, D], in any units. Each coordinate has a radius of its own.
        components, mask: as for `kernel_sticks`.

    Returns:
        A `Mixture` for `infer`, which takes the data in their own units.
    """
    scaled = Scaled.of(y, x, mask)
    sticks = weights.LocalDirichlet(
        _locations(scaled), Gamma(2.0, 4.0), _reach(scaled, 1.0), everywhere=_EVERYWHERE
    )
    return scaled.mixture(sticks, components)


def _locations(scaled: Scaled) -> Blurred:
    """Half where the rows are dense, and half evenly over all the ground that they cover."""
    xp, points = namespace(scaled.points), scaled.points
    dense = points[xp.lexsort(points.T)[np.arange(1, 32, 2) * size_of(points) // 32]]
    even = xp.resize(spread_points(points, 16), dense.shape)
    return Blurred(xp.concatenate([dense, even]), 0.5)


def _reach(scaled: Scaled, typical: float) -> LogNormal:
    """Distances between standardized rows grow as the root of their dimension."""
    return LogNormal(np.full(scaled.dimension, np.log(typical * scaled.dimension**0.5)), 1.0)
