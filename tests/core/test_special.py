"""Special functions, and the variates built on them, against SciPy."""

import jax
import numpy as np
import pytest
from scipy import special, stats

from dpjax.core.special import (
    expm1_over,
    log1p_over,
    log_gamma_function,
    log_rising,
    squared_length,
    times,
)
from dpjax.core.variates import choose, log_gamma, open_uniform

KEY = jax.random.key(0)


def test_log_rising_and_its_slope(precision):
    starts, steps = np.meshgrid([2**-10, 0.5, 9.0, 11.0, 301.0, 1e4, 1e7], [0.0, 1.0, 3.0, 500.0])
    starts, steps = starts.ravel(), steps.ravel()
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(log_rising, 1)))(starts, steps)
    expected = [np.log(a + np.arange(b)).sum() for a, b in zip(starts, steps, strict=True)]
    tolerance = 1e-5 if precision == "float32" else 1e-11
    np.testing.assert_allclose(values, expected, rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(slopes, special.digamma(starts + steps), rtol=10 * tolerance)


def test_log_gamma_function(precision):
    values, tolerance = np.geomspace(1e-30, 1e30, 2001), 2e-6 if precision == "float32" else 1e-14
    np.testing.assert_allclose(
        log_gamma_function(values), special.gammaln(values), tolerance, tolerance
    )


@pytest.mark.parametrize("size", [1, 4, 5])
def test_squared_length(size):
    lower, vector = (
        np.tril(np.random.default_rng(0).normal(size=(size, size))),
        np.arange(1.0, size + 1),
    )
    assert squared_length(lower, vector) == pytest.approx(np.sum((lower @ vector) ** 2), rel=1e-5)


def test_log_rising_by_a_huge_step():
    assert log_rising(1.0, 1e18) == pytest.approx(special.gammaln(1e18), rel=1e-5)


def test_log_rising_by_part_of_a_step():
    starts = np.array([1.0, 12.0, 1e6])
    expected = np.log(special.poch(starts, -0.25))
    np.testing.assert_allclose(jax.jit(log_rising)(starts, -0.25), expected, rtol=1e-5)


@pytest.mark.parametrize("scale", [0.0, 1e-20, 1e-4, 0.7])
def test_scaled_logs_are_smooth_through_zero(scale):
    values = np.array([0.0, 1e-6, 2.0, 30.0])
    np.testing.assert_allclose(
        log1p_over(scale, values), np.log(special.inv_boxcox(values, scale)), rtol=1e-5
    )
    np.testing.assert_allclose(
        expm1_over(scale, values), special.boxcox(np.exp(values), scale), rtol=1e-5
    )


@pytest.mark.parametrize("size", [3, 12])
def test_times(size):
    matrix = np.random.default_rng(0).normal(size=(size + 1, size))
    np.testing.assert_allclose(times(matrix[1:], matrix[0]), matrix[1:] @ matrix[0], atol=1e-5)


def test_log_gamma_follows_its_law(precision):
    shapes = np.array([1e-3, 0.3, 1.0, 2.5, 130.0, 1e5, 0.0, -1.0])
    draws = np.asarray(jax.jit(log_gamma)(KEY, np.tile(shapes, (50_000, 1))), float).T
    for shape, logs in zip(shapes[:-2], draws, strict=False):
        assert stats.kstest(logs, stats.loggamma(shape).cdf).pvalue > 1e-4
    assert np.isneginf(draws[-2]).all()
    assert np.isnan(draws[-1]).all()


@pytest.mark.parametrize("by_column", [True, False])
def test_choose_follows_the_weights(by_column):
    shares, uniforms = np.array([0, 0.2, 0, 0.01, 0.79, 0]), open_uniform(KEY, (50_000,))
    with np.errstate(divide="ignore"):
        logs = np.tile(np.log(shares)[:, None] - 500, (1, len(uniforms)))
    logs[:, 0] = -np.inf
    picks = np.asarray(jax.jit(choose if by_column else jax.vmap(choose, (0, 1)))(uniforms, logs))
    assert picks[0] == -1
    counts = np.bincount(picks[1:], minlength=len(shares))
    assert not counts[shares == 0].any()
    assert stats.chisquare(counts[shares > 0], counts.sum() * shares[shares > 0]).pvalue > 1e-4
