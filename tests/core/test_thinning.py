import jax
import numpy as np
import pytest
from scipy import stats

from dpjax.core.thinning import thin

COUNTS = np.array([0, 1, 7, 30, 500, 4000, 4000, 9, 9], np.int32)
CHANCES = np.array([0.5, 0.3, 0.7, 0.5, 0.45, 0.999, 0.02, 0.0, 1.0])


@pytest.mark.usefixtures("precision")
def test_thinning_is_binomial():
    with np.errstate(divide="ignore"):
        draws = jax.jit(thin)(jax.random.key(0), np.tile(COUNTS, (4000, 1)), np.log(CHANCES))
    for column, count, chance in zip(np.asarray(draws).T, COUNTS, CHANCES, strict=True):
        levels = np.arange(-1, count + 1)
        seen = np.searchsorted(np.sort(column), levels, "right") / len(column)
        # Dvoretzky, Kiefer and Wolfowitz bound the chance of a larger gap by 1e-4.
        assert np.abs(seen - stats.binom.cdf(levels, count, chance)).max() < 2.23 / np.sqrt(4000)
        assert stats.binom.pmf(column, count, chance).min() > 1e-8
