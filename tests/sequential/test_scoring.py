import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import dpjax as dp
from dpjax import distributions

RNG = np.random.default_rng(0)
BATCHES = RNG.normal(np.cumsum(RNG.normal(0, 0.3, 60))[:, None], 1.0, (60, 8))
LENGTHS = np.where(np.arange(60) % 7 == 3, np.arange(60) % 3, 8)


def tracker(factor=0.8, concentration=2.0, loc=0.5, scale=4.0, **options):
    prior = dp.DirichletProcess(distributions.Normal(loc, scale), concentration)
    return dp.Tracker(dp.Learner(prior), factor, **options)


def mean_distance(offset, scale):
    """E |N(offset, scale^2)|."""
    return stats.foldnorm.mean(np.abs(offset) / scale, scale=scale)


def exact_crps(batches, lengths, factor=0.8, concentration=2.0, loc=0.5, scale=4.0):
    """E |X - y| - E |X - X'| / 2, in closed form."""
    atoms, weights, scores = np.zeros(0), np.zeros(0), []
    for batch, length in zip(batches, lengths, strict=True):
        y, total = batch[:length], concentration + weights.sum()
        to_y = np.abs(y[:, None] - atoms) @ weights + concentration * mean_distance(y - loc, scale)
        among = weights @ np.abs(atoms[:, None] - atoms) @ weights
        among += 2 * concentration * weights @ mean_distance(atoms - loc, scale)
        among += concentration**2 * mean_distance(0, scale * 2**0.5)
        scores.append(np.mean(to_y / total - among / total**2 / 2) if length else 0)
        atoms, weights = np.append(atoms, y), factor * np.append(weights, np.ones(length))
    return np.array(scores)


@pytest.mark.parametrize("digits", [0, 6])
def test_the_score_is_the_crps(precision, digits):
    batches = BATCHES.round(digits)
    score, expected = tracker().score(batches, LENGTHS), exact_crps(batches, LENGTHS)
    np.testing.assert_allclose(score.crps, expected, rtol=0.02)
    np.testing.assert_allclose(score.mean(5), np.average(expected[5:], 0, LENGTHS[5:]), rtol=1e-3)


def test_gradients_match_finite_differences_of_ours_and_of_the_closed_form(float64):
    def ours(arguments):
        return tracker(*arguments).score(BATCHES, LENGTHS).mean()

    def exact(arguments):
        return np.average(exact_crps(BATCHES, LENGTHS, *arguments), 0, LENGTHS)

    point, steps = np.array([0.8, 2.0, 0.5, 4.0]), 1e-5 * np.eye(4)
    gradient = jax.jit(jax.grad(ours))(point)
    for function, tolerance in (ours, 1e-8), (exact, 1e-3):
        slopes = [(function(point + step) - function(point - step)) / 2e-5 for step in steps]
        np.testing.assert_allclose(gradient, slopes, atol=tolerance * np.abs(gradient).max())


def test_the_score_follows_the_tracker_through_an_alternative():
    other = dp.DirichletProcess(distributions.Uniform(-9.0, 3.0), np.linspace(0, 6, 60))
    ours = tracker(np.linspace(0.5, 1, 60), alternative=other)
    state = ours.track_from(BATCHES[:59]).state
    grid = np.linspace(-30, 30, 60_001)
    errors = (state.prior.cdf(grid) - (BATCHES[59, :, None] <= grid)) ** 2
    np.testing.assert_allclose(ours.score(BATCHES).crps[59], errors.mean(0).sum() / 1000, rtol=0.01)


def test_tuning_finds_the_best_factor_in_any_units():
    factors = np.linspace(0.01, 0.99, 99)
    scores = jax.vmap(lambda factor: tracker(factor, 0.0).score(BATCHES).mean(1))(factors)
    for unit, start in (1.0, 0.99), (1e-9, 0.0):
        tuned = dp.tune(tracker(start, 0.0), unit * BATCHES)
        assert abs(tuned.tracker.forgetting - factors[np.argmin(scores)]) < 0.015
        np.testing.assert_allclose(tuned.score, unit * scores.min(), rtol=1e-3)


@pytest.mark.long
def test_tuning_the_prior_recovers_a_stationary_source():
    batches = np.random.default_rng(1).normal(3.0, 0.7, (400, 5))
    tuned = dp.tune(tracker(0.0, 5.0), batches, over=["concentration", "base"], num_steps=150)
    base = tuned.tracker.learner.prior.base
    # Four standard errors of a mean of 2,000 samples.
    np.testing.assert_allclose([base.loc, base.scale], [3.0, 0.7], atol=4 * 0.7 / 2000**0.5)
    np.testing.assert_allclose(tuned.tracker.score(batches).mean(1), tuned.score, rtol=1e-5)


def test_bad_requests():
    for call, message in [
        (lambda: dp.tune(tracker(), BATCHES, over="threshold"), "over must name"),
        (lambda: dp.tune(tracker(), BATCHES[:1]), "no samples after"),
        (lambda: dp.tune(tracker(0.5, 0.0), BATCHES, over="concentration"), "above 0"),
        (lambda: tracker(change_probability=0.1).score(BATCHES), "no change_probability"),
        (lambda: tracker(change_probability=1.0), "below 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    statuses = jax.vmap(lambda factor: tracker(factor).score(BATCHES).status)(jnp.array([0.5, 2]))
    np.testing.assert_array_equal(statuses, [0, dp.Status.INVALID_SETTING])


def test_a_tuned_factor_that_remembers_too_little_warns():
    with pytest.warns(UserWarning, match="remembers only about 1"):
        dp.tune(tracker(0.5, 0.0), np.arange(20.0)[:, None])
