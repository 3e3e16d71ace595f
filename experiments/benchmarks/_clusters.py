"""Three normal clusters: the data of the mixture benchmarks."""

import numpy as np

WEIGHTS, MEANS, SPREADS = np.array([[0.5, 0.3, 0.2], [-3.0, 0.0, 4.0], [1.0, 0.5, 1.5]])


def three_clusters(num_rows, num_columns=None, seed=0):
    """Scalars, or vectors whose coordinates are independent given the cluster."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, num_rows, p=WEIGHTS)
    rows = rng.normal(MEANS[labels, None], SPREADS[labels, None], (num_rows, num_columns or 1))
    return rows if num_columns else rows[:, 0]
