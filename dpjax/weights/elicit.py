"""From a guess at the number of clusters to a prior."""

import math

import numpy as np

from dpjax.core.promotion import promoting
from dpjax.core.pytree import require_size
from dpjax.distributions import Gamma
from dpjax.weights.pitman_yor import Dirichlet, PitmanYor, expected_clusters

_SHAPE = 2.0


@promoting
def with_expected_clusters(
    num_clusters: float, num_rows: int, discount: float = 0.0, *, learn: bool = True
) -> PitmanYor:
    """Weights under which `num_rows` rows form `num_clusters` clusters on average.

    Args:
        discount: a fixed number, from 0 and below 1.
        learn: whether the concentration has a gamma prior of shape 2, over which the average is
            taken. Otherwise it is a number.

    Returns:
        `PitmanYor` weights.
    """
    num_rows = require_size("num_rows", num_rows, low=2, high=2**53)
    PitmanYor(1.0, discount)
    fewest = expected_clusters(0.0, discount, num_rows)
    if not fewest < num_clusters < num_rows:
        raise ValueError(
            f"at discount {discount:g}, num_clusters must lie between {fewest:.3g} and {num_rows}"
        )
    logs = np.linspace(-9, 3.5, 50) if learn else np.zeros(1)
    shares = np.exp(_SHAPE * logs - np.exp(logs))

    low, high = -30.0, 30.0
    while high - low > 1e-9:
        middle = (low + high) / 2
        means = [expected_clusters(math.exp(middle + log), discount, num_rows) for log in logs]
        low, high = (
            (middle, high) if np.average(means, weights=shares) < num_clusters else (low, middle)
        )
    concentration = Gamma(_SHAPE, math.exp(-low)) if learn else math.exp(low)
    return PitmanYor(concentration, discount) if discount else Dirichlet(concentration)
