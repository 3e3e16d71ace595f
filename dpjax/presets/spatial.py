"""The spatial normalized gamma process over time, scaled to the data."""

import math
from typing import Any

import numpy as np

from dpjax.components import Components
from dpjax.core.pytree import as_real
from dpjax.distributions import Gamma, LogNormal
from dpjax.mixture import Mixture
from dpjax.presets.base_measures import for_short_lives
from dpjax.presets.exchangeable import dirichlet_mixture
from dpjax.presets.labelling import labelled
from dpjax.presets.scaling import distinct_times
from dpjax.weights.spatial.layouts import Lifetimes, Windows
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
    """Normal clusters that are born and die over time (Rao and Teh 2009).

    The mass and the window are learned, and so is how far the clusters' means spread. The model
    measures time as a share of the span of x, so `fit.values["window"]` is such a share.

    Args:
        y: shape [rows] or [rows, D], in any units.
        x: each row's time, in any units or as dates, with at most 1,024 distinct values.
        lifetime: of a cluster: "exponential" with the window as its mean, or "fixed" at the window.
        window: in the units of x (days for dates), to fix it; or up to 8, each of learned mass.
        discount: a number or a prior. Above 0, there are more small clusters.
        components: in place of the normals. They describe y as it stands.
        mask: as for `infer`.

    Returns:
        A `Mixture` for `infer`, which takes the data in their own units.
    """
    if lifetime not in _LAYOUTS:
        raise ValueError(f'lifetime must be "exponential" or "fixed"; got {lifetime!r}')
    times, kind = distinct_times(y, x, mask)
    units = kind(times[0], times[-1] - times[0] or 1.0)
    mass = Gamma(2.0, 2.0)
    if window is None:
        # Its median lies halfway, in logs, between the mean gap and the span.
        window = LogNormal(-math.log(len(times)) / 2, 1.0)
    else:
        window = as_real(window, "window") / units.scale
        mass = Gamma(np.full(np.shape(window), 2.0), 2.0 * np.size(window))
    prior = SpatialGamma(_LAYOUTS[lifetime](units.inward(times)), mass, window, discount)
    if components is not None:
        return Mixture(prior, components, None, units)
    plain = dirichlet_mixture(y, mask=mask)
    return Mixture(prior, for_short_lives(plain.components), plain.units, units)
