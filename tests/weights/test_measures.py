"""Generalized gamma measures against closed forms and quadrature."""

import jax
import numpy as np
import pytest
from scipy import integrate, special, stats

from dpjax.weights import GeneralizedGamma

KEYS = jax.random.split(jax.random.key(0), 2000)


@jax.jit
def sample(measure):
    return jax.vmap(lambda key: measure.sample(key, 12))(KEYS)


def totals(measure):
    jumps = jax.device_get(sample(measure))
    return np.exp(jumps.log_jumps.astype(float)).sum(1) + np.exp(jumps.log_omitted)


def assert_mean(draws, expected):
    assert abs(draws.mean() - expected) < 4.5 * stats.sem(draws)


def test_reference_values():
    measure = GeneralizedGamma.inverse_gaussian()
    assert (measure.mean, measure.variance) == (1, 0.5)
    assert np.exp(-measure.laplace_exponent(1.0)) == pytest.approx(0.43674, abs=1e-5)
    assert measure.tail(0.1) == pytest.approx(1.91924, abs=1e-5)


def test_laplace_exponent_at_the_family_s_edges():
    values = np.array([0.0, 1e-6, 3.0])
    gamma, stable = GeneralizedGamma.gamma(2.0, 4.0), GeneralizedGamma.stable(0.25, 2.0)
    np.testing.assert_allclose(gamma.laplace_exponent(values), 2 * np.log1p(values / 4), rtol=1e-5)
    np.testing.assert_allclose(stable.laplace_exponent(values), 8 * values**0.25, rtol=1e-5)
    assert stable.mean == stable.variance == np.inf


@pytest.mark.parametrize(
    ("discount", "tilt"), [(0.0, 1.0), (1e-5, 2.0), (0.5, 0.3), (0.99, 1.0), (0.3, 0.0)]
)
def test_tail_matches_quadrature(precision, discount, tilt):
    sizes = np.array([1e-12, 1e-3, 0.4, 1.0, 3.0, 15.0])

    def density(log):
        return np.exp(-discount * log - tilt * np.exp(log)) / special.gamma(1 - discount)

    end = np.log(200 / tilt) if tilt else 200
    expected = [2 * integrate.quad(density, np.log(size), end, epsabs=0)[0] for size in sizes]
    found = jax.jit(GeneralizedGamma.tail)(GeneralizedGamma(2.0, discount, tilt), sizes)
    np.testing.assert_allclose(found, expected, rtol=3e-5 if precision == "float32" else 1e-8)


@pytest.mark.long
def test_largest_jumps_and_omitted_mass_give_the_total_s_moments():
    total = totals(GeneralizedGamma.inverse_gaussian())
    assert_mean(total, 1)
    assert_mean((total - 1) ** 2, 0.5)
    assert_mean(np.exp(-total), 0.43674)


@pytest.mark.long
def test_gamma_and_stable_totals():
    total = totals(GeneralizedGamma.gamma(1.5, 2.0))
    assert stats.kstest(total, stats.gamma(1.5, scale=0.5).cdf).pvalue > 1e-4
    assert_mean(np.exp(-totals(GeneralizedGamma.stable(0.5, 0.5))), np.exp(-1))


@pytest.mark.parametrize("tilt", [0.0, 2.0])
@pytest.mark.long
def test_omitted_mass_is_the_mean_below_the_last_jump(tilt):
    jumps = jax.tree.map(lambda leaf: leaf[0], sample(GeneralizedGamma(3.0, 0.4, tilt)))
    sizes = np.exp(jumps.log_jumps)
    assert np.all(np.diff(sizes) < 0)
    mass = integrate.quad(lambda s: s**-0.4 * np.exp(-tilt * s), 0, sizes[-1])[0]
    mass *= 3 / special.gamma(0.6)
    assert jumps.omitted_fraction == pytest.approx(mass / (mass + sizes.sum()), rel=1e-4)


@pytest.mark.parametrize("mass", [1e-3, 1e3])
@pytest.mark.long
def test_extreme_masses_in_float32(mass):
    jumps = jax.device_get(sample(GeneralizedGamma.gamma(mass)))
    assert np.isfinite(jumps.log_jumps).all()
    assert np.isfinite(jumps.log_omitted).all()
    logs = jumps.log_jumps[:, -1].astype(float)
    tails = np.where(logs < -30, -logs - np.euler_gamma, special.exp1(np.exp(logs)))
    assert stats.kstest(mass * tails, stats.gamma(12).cdf).pvalue > 1e-4
