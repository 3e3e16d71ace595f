"""The generalized Polya urn, scaled to the data."""

from typing import Any

import numpy as np

from dpjax.components import MultivariateNormal
from dpjax.data.units import Units
from dpjax.distributions import Gamma, Uniform
from dpjax.families.urn.model import PolyaUrn
from dpjax.families.urn.moving import MovingNormal
from dpjax.families.urn.weights import Evolving
from dpjax.presets.base_measures import for_short_lives, scale_prior
from dpjax.presets.exchangeable import dirichlet_mixture
from dpjax.presets.labelling import labelled
from dpjax.presets.scaling import distinct_times

_MOST_TIMES = 400


@labelled
def polya_urn(y: Any, x: Any, *, moving: bool = False, mask: Any = None) -> PolyaUrn:
    """Normal clusters that are born and die, with the concentration and survival learned.

    The unit of time is the median gap between distinct times, and the survival over it is uniform
    a priori. With over 400 distinct times, they are rounded to the shortest step that is a power of
    two times that gap and leaves at most 400. Clusters are born so often that the prior of their
    atoms matters, so its spreads are learned too.

    Args:
        y: shape [rows] or [rows, D], in any units.
        x: each row's time, in any units or as dates, in any order.
        moving: whether the clusters' means wander. Their covariance is then diagonal.
        mask: as for `infer`.

    Returns:
        A `PolyaUrn` for `infer`, which takes the data in their own units.
    """
    plain = dirichlet_mixture(y, covariance="diagonal" if moving else None, mask=mask)
    units, rounded = _time_units(*distinct_times(y, x, mask))
    normal: Any = plain.components
    if isinstance(normal, MultivariateNormal):
        # The urn's samplers walk on one hyperparameter at a time, so it gets no learned matrix.
        size, least = len(normal.matrix), normal.least_scale
        normal = MultivariateNormal(np.zeros(size), 1.0, size + 1.0, scale_prior(least, 2.0 * size))
    normal = for_short_lives(normal)
    if moving:
        normal = MovingNormal(**vars(normal), persistence=Uniform(0.0, 1.0))
    urn = Evolving(Gamma(2.0, 2.0), Uniform(0.0, 1.0), whole_steps=rounded)
    return PolyaUrn(urn, normal, plain.units, units)


def _time_units(times: np.ndarray, kind: type[Units]) -> tuple[Units, bool]:
    """The first time and the step, and whether times are to be rounded to whole steps."""
    step = np.quantile(np.diff(times), 0.5, method="lower") if len(times) > 1 else 1.0
    while len(np.unique(((times - times[0]) / step + 0.5) // 1)) > _MOST_TIMES:
        step *= 2
    return kind(times[0], step), len(times) > _MOST_TIMES
