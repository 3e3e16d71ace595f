"""The spatial normalized gamma process over time or a plane, scaled to the data."""

import math
from typing import Any

import numpy as np

from dpjax.components import Components
from dpjax.core.pytree import as_real
from dpjax.data.units import Units
from dpjax.distributions import Gamma, LogNormal
from dpjax.mixture import Mixture
from dpjax.presets.base_measures import for_short_lives
from dpjax.presets.exchangeable import dirichlet_mixture
from dpjax.presets.labelling import labelled
from dpjax.presets.scaling import distinct_times, present_values
from dpjax.weights.spatial.layouts import Layout, Lifetimes, Windows
from dpjax.weights.spatial.plane import Hexagons
from dpjax.weights.spatial.process import SpatialGamma

_LAYOUTS = {"exponential": Lifetimes, "fixed": Windows}


@labelled
def spatial_gamma(
    y: Any,
    x: Any,
    *,
    lifetime: str = "exponential",
    window: Any = None,
    discount: Any = 0.0,
    components: Components | None = None,
    mask: Any = None,
) -> Mixture:
    """Normal clusters that each live for a while, or on a patch of a plane (Rao and Teh 2009).

    The mass and the window are learned, and so is how far the clusters' means spread. The model
    measures x as a share of its longer span, so `fit.values["window"]` is such a share.

    Args:
        y: shape [rows] or [rows, D], in any units.
        x: each row's time, in any units or as dates, with at most 1,024 distinct values. Or
            its place, shape [rows, 2], with both coordinates in any one unit.
        lifetime: of a cluster: "exponential" with the window as its mean, or "fixed" at the window.
            In a plane, the window is a cluster's mean width along a line, and is never "fixed".
        window: in the units of x (days for dates), to fix it; or up to 8, each of learned mass.
        discount: a number or a prior. Above 0, there are more small clusters.
        components: in place of the normals. They describe y as it stands.
        mask: as for `infer`.

    Returns:
        A `Mixture` for `infer`, which takes the data in their own units.
    """
    if lifetime not in _LAYOUTS:
        raise ValueError(f'lifetime must be "exponential" or "fixed"; got {lifetime!r}')
    layout, units, log_gap = (_plane if np.shape(x)[1:2] > (1,) else _line)(y, x, mask, lifetime)
    mass = Gamma(2.0, 2.0)
    if window is None:
        # Its median lies halfway, in logs, between the mean gap and the span.
        window = LogNormal(log_gap / 2, 1.0)
    else:
        window = as_real(window, "window") / units.scale
        mass = Gamma(np.full(np.shape(window), 2.0), 2.0 * np.size(window))
    prior = SpatialGamma(layout, mass, window, discount)
    if components is not None:
        return Mixture(prior, components, None, units)
    plain = dirichlet_mixture(y, mask=mask)
    return Mixture(prior, for_short_lives(plain.components), plain.units, units)


def _line(y: Any, x: Any, mask: Any, lifetime: str) -> tuple[Layout, Units, float]:
    """The layout, the units of x, and in those the log of the mean gap between indices."""
    times, kind = distinct_times(y, x, mask)
    units = kind(times[0], times[-1] - times[0] or 1.0)
    return _LAYOUTS[lifetime](units.inward(times)), units, -math.log(len(times))


def _plane(y: Any, x: Any, mask: Any, lifetime: str) -> tuple[Layout, Units, float]:
    """As `_line`. Both coordinates have one scale, so that distances keep their meaning."""
    if lifetime == "fixed":
        raise ValueError('lifetime="fixed" is for times; leave it out for places in a plane')
    places = present_values(y, x, mask, "place", 2)
    units = Units(places.min(0), np.ptp(places, axis=0).max() or 1.0)
    layout = Hexagons(units.inward(places))
    return layout, units, -math.log(layout.count) / 2
