import jax
import mpmath
import numpy as np
from scipy import stats

from dpjax.core.beta import beta_cdf, beta_quantile, stirling_error

# On both sides of each precision's change from the continued fraction to the saddlepoint.
COUNTS = [1e-7, 1e-3, 0.3, 1, 2.5, 19, 99, 101, 900, 4999, 5001, 4e5, 1e7]


def test_cdf_matches_scipy_for_small_lopsided_and_large_counts(precision):
    a, b, p = np.meshgrid(COUNTS, COUNTS, [1e-4, 0.025, 0.2, 0.5, 0.8, 0.975, 0.9999])
    x = np.maximum(stats.beta.ppf(p, a, b), 1e-30).astype(precision).astype(float)
    # Rounding x once moves the CDF by about eps * sqrt(count).
    limit = 2e-5 + 1e-7 * np.sqrt(np.minimum(a, b)) if precision == "float32" else 1e-8
    assert (np.abs(np.asarray(jax.jit(beta_cdf)(a, b, x)) - stats.beta.cdf(x, a, b)) < limit).all()


def test_zero_counts_are_point_masses_and_nan_is_kept():
    a, b, x, expected = np.transpose(
        [
            (0, 2, 0, 1),
            (0, 2, -1, 0),
            (2, 0, 0.99, 0),
            (2, 0, 1, 1),
            (2, 3, 0, 0),
            (2, 3, 7, 1),
            (np.nan, 3, 0.5, np.nan),
            (2, 3, np.nan, np.nan),
        ]
    )
    np.testing.assert_array_equal(jax.jit(beta_cdf)(a, b, x), expected)


def test_quantile_matches_scipy(precision):
    a, b, p = np.meshgrid(COUNTS[2:], COUNTS[2:], [0.025, 0.5, 0.975])
    found = jax.jit(beta_quantile)(a, b, p)
    tolerance = 3e-4 if precision == "float32" else 1e-8
    np.testing.assert_allclose(found, stats.beta.ppf(p, a, b), rtol=tolerance)


def test_stirling_error_matches_mpmath(precision):
    def exact(z):
        z = mpmath.mpf(z)
        return mpmath.loggamma(z) - (z - 0.5) * mpmath.log(z) + z - mpmath.log(2 * mpmath.pi) / 2

    points = np.array([*COUNTS, 3.01, 15.01])
    with mpmath.workdps(40):
        expected = [float(exact(z)) for z in points]
    found = jax.jit(stirling_error)(points)
    np.testing.assert_allclose(found, expected, atol=50 * np.finfo(precision).eps, rtol=0)
