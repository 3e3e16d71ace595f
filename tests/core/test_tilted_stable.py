"""Exponentially tilted stable variates."""

import jax
import numpy as np
import pytest
from scipy import stats

from dpjax.core.threefry import unrolled
from dpjax.core.tilted_stable import log_tilted_stable

DRAWS = 20_000
MEANS = np.array([0.002, 0.09, 0.45, 0.55, 1.0, 6.0, 300.0, 1e5])


@jax.jit
def draw(log_means, index):
    return log_tilted_stable(unrolled(jax.random.key(0)), log_means, index)


def sample(index):
    return np.asarray(draw(np.log(np.tile(MEANS, (DRAWS, 1))), index), float)


@pytest.mark.parametrize("index", [0.001, 0.08, 0.5, 0.9, 0.995])
@pytest.mark.long
def test_the_laplace_transform_is_right(precision, index):
    def transform(rates):
        """Of the draws less their mean."""
        return np.exp(MEANS * (rates - np.expm1(index * np.log1p(rates)) / index))

    centred = np.exp(sample(index)) - MEANS
    for scale in 0.2, 1.0:
        rates = scale / np.sqrt(MEANS)
        error = np.sqrt((transform(2 * rates) - transform(rates) ** 2) / DRAWS)
        assert np.all(np.abs(np.exp(-rates * centred).mean(0) - transform(rates)) < 4.5 * error)


def test_the_closed_forms_are_gamma_and_inverse_gaussian(precision):
    for mean, at_zero, at_half in zip(MEANS, sample(0.0).T, sample(0.5).T, strict=True):
        assert stats.kstest(at_zero, stats.loggamma(mean).cdf).pvalue > 1e-5
        law = stats.invgauss(1 / (2 * mean), scale=2 * mean**2)
        assert stats.kstest(np.exp(at_half), law.cdf).pvalue > 1e-5


def test_no_mean_gives_no_mass_and_bad_input_ends():
    log_means = np.resize([-np.inf, np.nan], (DRAWS, len(MEANS)))
    draws = np.asarray(draw(log_means, 0.3))
    assert np.all(draws[:, 0] == -np.inf)
    assert np.isnan(draws[:, 1]).all()
    assert np.isnan(draw(np.zeros_like(log_means), 1.5)).all()


@pytest.mark.parametrize("index", [0.0, 0.7])
def test_huge_means_keep_their_spread_and_end(index):
    log_means = np.resize(np.log([1e8, 1e13, 1e20, 1e35]), (DRAWS, len(MEANS)))
    offsets = np.asarray(draw(log_means, index)) - log_means
    assert offsets[:, 0].std() == pytest.approx(np.sqrt((1 - index) / 1e8), rel=4 / np.sqrt(DRAWS))
    assert np.abs(offsets[:, 1:4]).max() < 1e-4
