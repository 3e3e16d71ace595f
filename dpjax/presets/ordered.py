"""The order-based dependent Dirichlet process, scaled to the data."""

from typing import Any

from dpjax.components import Components
from dpjax.distributions import Gamma
from dpjax.mixture import Mixture
from dpjax.presets.conditional import Scaled
from dpjax.presets.labelling import labelled
from dpjax.presets.selections import namespace
from dpjax.weights.ordered.priors import BetaOdds, UniformCorrelation
from dpjax.weights.ordered.process import OrderBased

_MEAN_POINTS = 20


@labelled
def order_based(
    y: Any,
    x: Any,
    *,
    ordering: str = "permutations",
    components: Components | None = None,
    mask: Any = None,
) -> Mixture:
    """Regression lines whose order changes with x (Griffin and Steel 2006).

    The concentration and the rate of points are learned. With one covariate, the correlation
    between measures a standard deviation apart is uniform a priori; if the range of x is over eight
    of those, an eighth of it is used. With several, the window holds about 20 points a priori.

    Args:
        y: shape [rows], in any units.
        x: shape [rows] or [rows, D], in any units.
        ordering: "permutations", or for one covariate such as time, "arrivals".
        components: in place of the lines. They describe y as it stands, and x standardized.
        mask: as for `infer`.

    Returns:
        A `Mixture` for `infer`, which takes the data in their own units.
    """
    data = Scaled.of(y, x, mask)
    xp = namespace(data.points)
    low, high = xp.nanmin(data.points, 0), xp.nanmax(data.points, 0)
    reach = xp.maximum(1.0, xp.max(high - low) / 8)
    # In many dimensions, a wide margin would hold nearly all the points.
    low, high = low - reach / data.dimension**2, high + reach / data.dimension**2
    rate = (
        UniformCorrelation(reach)
        if data.dimension == 1
        else Gamma(2.0, 2 * xp.prod(high - low) / _MEAN_POINTS)
    )
    return data.mixture(OrderBased(low, high, BetaOdds(1.0, 3.0), rate, ordering), components)
