"""Density regression with probit sticks on latent Gaussian processes."""

from typing import Any

import numpy as np

from dpjax.components import Components
from dpjax.core.fields import spread_points
from dpjax.distributions import Gamma, LogNormal, Uniform
from dpjax.mixture import Mixture
from dpjax.presets.conditional import Scaled
from dpjax.presets.labelling import labelled
from dpjax.presets.selections import namespace
from dpjax.weights.probit import ProbitSticks


@labelled
def probit_sticks(
    y: Any, x: Any, *, components: Components | None = None, mask: Any = None
) -> Mixture:
    """A mixture of lines whose clusters hold smooth regions of x (Duan, Guindani and Gelfand 2007).

    It learns the concentration, the nugget, and a length scale for each covariate.

    Args:
        y: shape [rows], in any units.
        x: shape [rows] or [rows, D], in any units.
        components: in place of the lines; they describe y as it stands, and x standardized.
        mask: True for the rows that are present.

    Returns:
        A `Mixture` for `infer`, which takes the data in their own units.
    """
    scaled = Scaled.of(y, x, mask)
    xp, rank = namespace(scaled.points), min(8 + 4 * scaled.dimension, 32)
    # Spread evenly over a skewed covariate, most of the points would serve a few outlying rows.
    points = xp.sinh(spread_points(xp.arcsinh(scaled.points), rank))
    # Distances between standardized rows grow as the root of their dimension.
    typical = np.full(np.shape(x)[1:], np.log(scaled.dimension) / 2)
    prior = ProbitSticks(points, Gamma(4.0, 4.0), LogNormal(typical, 0.75), Uniform(0.0, 1.0))
    return scaled.mixture(prior, components)
