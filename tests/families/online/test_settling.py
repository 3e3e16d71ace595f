"""Stopping when a mixture's density has settled, against its true error."""

import jax
import numpy as np
import pytest
from scipy import stats

import dpjax as dp
from dpjax import components, distributions, weights

MODEL = dp.Mixture(weights.Dirichlet(0.5), components.MultivariateNormal(np.zeros(2), 0.01))


def two_blobs(random, count):
    return random.normal(6.0 * random.integers(0, 2, (count, 1)), size=(count, 2))


def test_the_true_error_is_of_the_estimates_size_and_under_the_threshold():
    random, online, runs = np.random.default_rng(0), dp.OnlineMixture(MODEL, capacity=8), []
    new = two_blobs(random, 20_000)
    truth = np.logaddexp(*(stats.norm.logpdf(new, at).sum(1) for at in (0, 6))) - np.log(2)
    for seed in range(24):
        y = two_blobs(random, 8192)
        run = online.learn_from(seed, y[np.argsort(y[:, 0])], 0.005)
        assert run.stopped
        assert run.posterior.sizes.sum() == pytest.approx(int(run.num_samples), rel=1e-5)
        runs.append((np.mean(truth - run.posterior.log_prob(new)), run.statistic))
    errors, estimates = np.transpose(runs)
    assert np.mean(errors < 0.005) > 0.7
    assert 0.7 < errors.mean() / estimates.mean() < 2

    short = online.learn_from(0, two_blobs(random, 8192), 1e-4)
    assert (short.stopped, short.num_samples) == (False, 8192)


@pytest.mark.long
def test_a_source_is_drawn_from_under_vmap():
    online = dp.OnlineMixture(dp.Mixture(weights.Dirichlet(), components.Normal()), capacity=8)
    source, thresholds = distributions.Normal(1.0, 2.0), np.array([0.01, 0.001, -1.0])
    runs = jax.vmap(lambda bound: online.learn(0, source, bound, max_samples=2**14))(thresholds)
    assert runs.stopped.tolist() == [True, True, False]
    assert runs.num_samples[0] < runs.num_samples[1]
    assert runs.status.tolist() == [0, 0, dp.Status.INVALID_SETTING]


@pytest.mark.long
def test_a_source_that_gives_nan_is_named():
    online = dp.OnlineMixture(MODEL, capacity=8)
    with pytest.raises(dp.StatusError, match="NaN"):
        online.learn(0, lambda key, shape: jax.numpy.log(jax.random.normal(key, (*shape, 2))))
