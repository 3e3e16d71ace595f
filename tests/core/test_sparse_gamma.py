import jax
import numpy as np
from scipy import special, stats

from dpjax.core.sparse_gamma import sparse_log_gamma

SHAPES = np.array([1e-4, 0.02, 0.3, 0.99, 1.0, 1.02, 7.5, 4000.0])


def test_draws_are_gamma_and_independent_of_their_neighbours(precision):
    shapes = np.concatenate([np.tile(SHAPES, 20_000), [0.0, np.nan, -1.0]])
    logs = np.asarray(jax.jit(sparse_log_gamma)(jax.random.key(0), shapes))
    assert logs.dtype == precision
    np.testing.assert_array_equal(logs[-3:], [-np.inf, np.nan, np.nan])
    logs = logs[:-3].reshape(-1, len(SHAPES)).astype(float)
    # Where the draw underflows, the distribution function is its series' first term.
    tiny = np.exp(SHAPES * np.minimum(logs, 0) - special.gammaln(SHAPES + 1))
    levels = np.where(logs < -50, tiny, special.gammainc(SHAPES, np.exp(logs)))
    assert stats.kstest(levels, "uniform").pvalue.min() > 1e-4
    correlations = np.corrcoef(np.hstack([levels[:-512], levels[512:]]).T)
    assert np.abs(correlations - np.eye(16)).max() < 4.5 / np.sqrt(len(levels) - 512)
