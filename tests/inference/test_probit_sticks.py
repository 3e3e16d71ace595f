"""Probit sticks on latent Gaussian processes."""

import math
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import dpjax as dp
from dpjax import components
from dpjax.core.threefry import unrolled
from dpjax.data.rows import Rows
from dpjax.distributions import Gamma, LogNormal, Uniform
from dpjax.inference import Blocked
from dpjax.moves import StickMoves
from dpjax.moves.for_weights import probit
from dpjax.moves.for_weights.probit_regression import Regression, positive_normal
from dpjax.posterior.diagnostics import ConvergenceWarning
from dpjax.presets import probit_sticks
from dpjax.weights import probit_layers as layers
from dpjax.weights.probit import ProbitSticks
from tests.inference.checks import KEY, matches_enumeration, preserves_the_joint

long = pytest.mark.long

DRAWS = 20_000
POINTS = np.array([0.0, 1.0, 2.0])
HALF_WAY = math.sqrt(2 * math.log(2))
"""Where the Gaussian covariance is 1/2."""


@jax.jit
def prior_weights(weights, x):
    """Shape [DRAWS, rows, 32]."""

    def draw(key):
        state = weights.sample_state(unrolled(key), 32)
        return jnp.exp(jax.vmap(lambda x: weights.log_weights(state, x))(x))

    return jax.lax.map(draw, jax.random.split(KEY, DRAWS), batch_size=1000)


def assert_mean(draws, expected, bias=0.0):
    draws = np.asarray(draws, float)
    error = draws.std(0) / math.sqrt(len(draws))
    assert np.all(np.abs(draws.mean(0) - expected) <= 4 * error + bias)


@pytest.mark.parametrize(
    ("x", "nugget", "first", "tie"),
    [
        ([0.0, 50.0], 0.0, 1 / 3, 0.5),
        ([0.0, HALF_WAY], 0.0, 0.38497, 0.62595),
        ([0.0, 0.0], 0.5, 0.38497, 0.62595),
        ([0.0, 0.0], 0.0, 0.5, 1.0),
    ],
)
def test_two_rows_share_a_stick_as_their_fields_correlate(x, nugget, first, tie):
    weights = np.asarray(
        prior_weights(ProbitSticks(POINTS, length_scale=1.0, nugget=nugget), np.array(x))
    )
    both = weights[:, 0] * weights[:, 1]
    # At a correlation of 1, the jitter's variance of 1e-4 acts through its square root.
    bias = 0.01 * (tie == 1)
    assert_mean(both[:, 0], first, bias)
    assert_mean(both.sum(1), tie, bias)


def test_the_mean_weights_are_pitman_yor_at_any_x():
    weights = prior_weights(
        ProbitSticks(POINTS, length_scale=0.4, nugget=0.1, concentration=1.0, discount=0.5),
        np.array([0.6, 1e30]),
    )
    assert_mean(np.asarray(weights)[..., :2], [0.25, 0.15])
    np.testing.assert_allclose(np.sum(weights, -1), 1, atol=1e-5)


def test_thresholds_follow_their_prior_far_into_the_tail(precision):
    draw = jax.jit(lambda *shapes: layers.sample_thresholds(unrolled(KEY), *shapes))
    for taken, passed in (0.5, 3.0), (1.0, 0.002):
        thresholds = np.asarray(draw(np.full(DRAWS, taken), passed), float)
        log_left = special.log_ndtr(-thresholds)
        if taken == 1:
            uniforms = np.exp(passed * log_left)
        else:
            uniforms = stats.beta.cdf(np.exp(log_left), passed, taken)
        assert stats.kstest(uniforms, "uniform").pvalue > 1e-4


def test_the_threshold_prior_has_the_beta_density(precision):
    thresholds = np.array([-300.0, -37.0, -11.5, -10.5, -2.0, 0.0, 0.7, 6.0, 12.0, 50.0])
    expected = -0.25 * special.log_ndtr(thresholds) + 2 * special.log_ndtr(-thresholds)
    found = jax.jit(layers.log_threshold_tilt)(thresholds, 0.75, 3.0)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_truncated_normals_are_right_in_the_tails(precision):
    means = np.array([-1e4, -40.0, -11.1, -10.9, -3.0, 0.0, 8.0])[:, None]
    uniforms = np.array([1e-7, 0.01, 0.5, 0.9])
    draws = np.asarray(jax.jit(positive_normal)(uniforms, means), float)
    log_beyond = special.log_ndtr(means - draws) - special.log_ndtr(means)
    np.testing.assert_allclose(log_beyond, np.log(uniforms) + 0 * means, rtol=1e-3)


def test_a_layer_is_a_linear_regression(float64):
    rng = np.random.default_rng(0)
    design, margins = rng.normal(size=(3, 6)), rng.normal(size=(2, 6))
    reached = np.asarray(layers.layer_signs(np.array([0, 2, 1, -1, 0, 1]), 2)) != 0
    assert reached.sum(1).tolist() == [5, 3]
    fit = jax.jit(Regression.of)(design, margins, reached)
    scores = rng.normal(size=(2, 3))
    np.testing.assert_allclose(fit.scores(fit.mean + fit.deviations(scores)), scores)
    for layer, kept in enumerate(reached):
        own, seen = design[:, kept], margins[layer, kept]
        covariance = np.linalg.inv(np.eye(3) + own @ own.T)
        evidence = stats.multivariate_normal.logpdf(seen, cov=np.eye(len(seen)) + own.T @ own)
        evidence += len(seen) * math.log(2 * math.pi) / 2
        np.testing.assert_allclose(fit.mean[layer], covariance @ own @ seen)
        np.testing.assert_allclose(fit.spread[layer] ** 2, covariance[0, 0])
        np.testing.assert_allclose(fit.log_evidence[layer], evidence)


def test_the_covariance_error_is_the_largest_over_all_pairs():
    x = np.linspace(-0.5, 2.0, 11)

    def covariance(first, second):
        return np.exp(-(((first[:, None] - second) / 0.7) ** 2) / 2)

    cross = covariance(POINTS, x)
    lost = covariance(x, x) - cross.T @ np.linalg.solve(covariance(POINTS, POINTS), cross)
    error = ProbitSticks(POINTS, length_scale=0.7, nugget=0.2).covariance_error(x)
    assert error == pytest.approx(0.8 * np.abs(lost).max(), abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"points": np.arange(129.0)}, "at most 128 points"),
        ({"points": [0.0, np.nan]}, "points must be finite"),
        ({"length_scale": [1.0, 2.0]}, "length_scale must be one number, or 1 like"),
        ({"nugget": [0.1]}, "nugget must be one number"),
        ({"nugget": 1.0}, r"nugget must lie in \[0, 1\)"),
        ({"nugget": Gamma(1.0)}, "and so must its prior"),
        ({"concentration": -0.5, "discount": 0.2}, "above -discount"),
        ({"covariance": "cubic"}, "covariance must be a function or one of"),
        ({"covariance": lambda d: 1 + d}, "positive definite"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        ProbitSticks(**{"points": POINTS} | arguments)


def test_mismatched_data_are_refused():
    y = np.arange(6.0)
    with pytest.raises(ValueError, match="as many rows"):
        probit_sticks(y, y[:5])
    with pytest.raises(ValueError, match=r"needs x of shape \[rows, 1\]"):
        ProbitSticks(POINTS).covariance_error(np.ones((6, 2)))


def test_the_preset_suits_its_covariates():
    rng = np.random.default_rng(0)
    y = rng.normal(size=60)
    assert probit_sticks(y, np.ones(60)).weights.points.shape == (1, 1)
    assert probit_sticks(y, np.arange(60) % 3).weights.points.shape == (3, 1)
    several = probit_sticks(y, rng.normal(size=(60, 3))).weights
    assert several.points.shape == (20, 3)
    assert several.length_scale.mean.shape == (3,)


@long
def test_without_data_each_place_keeps_its_own_prior():
    weights, x = (
        ProbitSticks(POINTS, length_scale=1.0, nugget=0.3, concentration=0.2, discount=0.6),
        np.zeros(1),
    )
    rows = Rows(x, x, np.ones(1, bool), np.zeros(1, np.int32))

    def chain(key):
        def sweep(state, key):
            return StickMoves()._explored(key, weights, state, jnp.zeros((6, 1)), rows)[0], None

        keys = jax.random.split(unrolled(key), 11)
        return jax.lax.scan(sweep, weights.sample_state(keys[0], 6), keys[1:])[0].sticks[:, 0]

    thresholds = jax.jit(jax.vmap(chain))(jax.random.split(KEY, DRAWS))
    assert_mean(special.ndtr(np.asarray(thresholds)), 0.4 / (0.6 + 0.6 * np.arange(1, 6)))


@long
def test_the_sampler_matches_enumeration():
    weights = ProbitSticks(
        POINTS,
        length_scale=LogNormal(0.0, 0.5),
        nugget=Uniform(0.0, 0.5),
        concentration=Gamma(3.0, 3.0),
        discount=0.3,
    )
    assert len(matches_enumeration(weights, np.array([0.0, 1.7, 0.3]), 5)) == 5


class LostJacobian(ProbitSticks):
    """With a `slip` of 1, rescaling a layer counts one margin too many."""

    slip: Any = 0.0


def test_the_joint_test_passes_and_catches_a_planted_bug(planting, monkeypatch):
    def slipping(part, key, fit, scores, counts, sound=probit._redraw_sticks):
        return sound(part, key, fit, scores, counts + part.slip * (counts > 0))

    monkeypatch.setattr(probit, "_redraw_sticks", slipping)
    x = np.array([[0.0, 0.1], [1.5, -1.0], [0.4, 0.9], [0.4, 0.9], [0.2, 0.0]])
    priors = Gamma(3.0, 3.0), LogNormal(np.zeros(2), 0.5), Uniform(0.0, 1.0), Uniform(0.0, 0.6)
    assert "discount" in preserves_the_joint(LostJacobian(x[:3], *priors, slip=0.0), x, 5)
    if planting:
        with pytest.raises(AssertionError, match="wrong about the joint distribution"):
            preserves_the_joint(LostJacobian(x[:3], *priors, slip=1.0), x, 5)


def short_fit(model, y, x, **options):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return dp.infer(KEY, model, y, x, 2, 200, 200, **options)


@long
def test_a_fit_finds_a_second_mode_in_tied_whole_unit_data():
    rng = np.random.default_rng(0)
    x = np.repeat(np.linspace(0.0, 1.0, 20), 10)
    y = np.round(rng.normal(30.0 * ((x > 0.5) & (rng.random(200) < 0.5)), 3.0))
    fit = short_fit(probit_sticks(y, x), y, x)
    low, high = fit.exceedance(15.0, np.array([0.2, 0.8]))
    assert low < 0.1
    assert 0.3 < high < 0.7
    left, middle, right = fit.density(np.array([0.0, 15.0, 30.0]), np.full(3, 0.8))
    assert middle < min(left, right) / 5
    # No cluster has collapsed onto a whole number, and far x gets a density too.
    whole, between, far = fit.log_prob(np.array([0.0, 0.5, 0.0]), np.array([0.2, 0.2, 1e6]))
    assert abs(whole - between) < 0.5
    assert np.isfinite(far)


@long
def test_counts_at_a_constant_covariate_with_masked_rows():
    rng = np.random.default_rng(0)
    y, x, mask = rng.poisson(4.0, 200).astype(float), np.full(200, 7.0), np.arange(200) < 150
    y[~mask] = 1000
    model = probit_sticks(y, x, components=components.Poisson(2.0, 0.5), mask=mask)
    fit = short_fit(model, y, x, mask=mask, method=Blocked(16))
    assert fit.mean(x[:1])[0] == pytest.approx(y[mask].mean(), abs=2 / math.sqrt(150))
