"""Random draws, against their exact laws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from dpjax import DirichletProcess
from dpjax.distributions import Normal, Uniform

DATA = np.array([0.5, -1.25, 3, 0.5])
COUNT = 8000


def keys():
    return jax.random.split(jax.random.key(0), COUNT)


def posterior(concentration):
    return DirichletProcess(Normal(), concentration, capacity=6).update(DATA)


def assert_mean(values, expected):
    values = np.asarray(values, float)
    assert (np.abs(values.mean(0) - expected) <= 4 * values.std(0) / len(values) ** 0.5).all()


@jax.jit
def draws(process, keys):
    return jax.vmap(lambda key: process.draw(key, 60))(keys)


def cdf_of(measures, x):
    return (np.asarray(measures.weights, float) * (np.asarray(measures.atoms) <= x)).sum(-1)


def test_samples_follow_the_predictive(precision):
    process = posterior(2.0).forget(0.5, DirichletProcess(Uniform(4.0, 5.0), 3.0))
    samples = np.asarray(process.sample(jax.random.key(0), (COUNT // 2, 2))).ravel()
    grid = np.array([-1.25, 0, 0.5, 3, 4.5])
    mass = stats.norm.cdf(grid) + 1.5 * stats.uniform.cdf(grid, 4)
    mass += 0.5 * (grid[:, None] >= DATA).sum(1)
    assert_mean(samples[:, None] <= grid, mass / 4.5)
    assert_mean(samples == 0.5, 1 / 4.5)
    assert not (samples == 0).any()


@pytest.mark.parametrize("concentration", [0.0, 0.05, 3.0])
def test_draws_have_beta_marginals_and_the_stated_intervals(concentration, precision):
    process, total = posterior(concentration), concentration + 4
    measures = draws(process, keys())
    for x, below in ((0.0, 1), (0.5, 3)):
        mean = (concentration * stats.norm.cdf(x) + below) / total
        values = cdf_of(measures, x)
        assert_mean(values, mean)
        assert_mean((values - mean) ** 2, mean * (1 - mean) / (total + 1))
        assert stats.kstest(values, stats.beta(total * mean, total * (1 - mean)).cdf).pvalue > 1e-4
    means = (np.asarray(measures.weights) * np.asarray(measures.atoms)).sum(-1)
    assert_mean((means - float(process.mean())) ** 2, float(process.variance()) / (total + 1))


@pytest.mark.long
def test_intervals_hold_their_share_of_draws():
    process = posterior(3.0)
    measures, error = draws(process, keys()), 4 * np.sqrt(0.1 * 0.9 / COUNT)
    low, high = map(float, process.cdf_interval(0.2, 0.8))
    values = cdf_of(measures, 0.2)
    assert_mean(np.stack([values < low, values > high], 1), 0.1)
    # The median of F has atoms, so each bound is a step across its tail probability.
    for bound, tail in zip(process.quantile_interval(0.5, 0.8), (0.1, 0.9), strict=True):
        assert (cdf_of(measures, float(bound)) >= 0.5).mean() > tail - error
        assert (cdf_of(measures, float(bound) - 1e-4) >= 0.5).mean() < tail + error


@pytest.mark.parametrize("concentration", [0.0, 1e-37, 0.5, 3.0])
def test_two_samples_of_a_draw_tie_with_the_known_probability(concentration):
    measures = draws(DirichletProcess(Normal(), concentration, capacity=6), keys())
    assert_mean((np.asarray(measures.weights) ** 2).sum(-1), 1 / (1 + concentration))


@pytest.mark.long
def test_redrawing_after_an_update_keeps_the_joint_law():
    """F, then samples, then F again: the second F must relate to the samples as the first does."""
    prior = DirichletProcess(Uniform(), 2.0, capacity=6)

    @jax.jit
    @jax.vmap
    def differences(key, length):
        first_key, sample_key, second_key = jax.random.split(key, 3)
        first = prior.draw(first_key)
        samples = first.sample(sample_key, (4,))

        def features(measure):
            below = measure.weights @ (measure.atoms <= 0.3)
            on_last = measure.weights @ (measure.atoms == samples[-1])
            return jnp.stack([below, below**2, below * (samples <= 0.3).mean(), on_last])

        return features(prior.update(samples, length).draw(second_key, 43)) - features(first)

    assert_mean(differences(keys(), np.full(COUNT, 4)), 0)
    with pytest.raises(AssertionError):
        # The planted bug: an update that drops its last sample.
        assert_mean(differences(keys(), np.full(COUNT, 3)), 0)


def test_vectors_are_drawn_whole():
    rows = [[1.0, 2.0], [3.0, 4.0]]
    process = DirichletProcess(Normal([0, 0]), 0.0).update(rows)
    samples = process.sample(jax.random.key(0), 100)
    assert np.unique(np.asarray(samples), axis=0).tolist() == rows


def test_a_traced_concentration_needs_a_number_of_sticks():
    with pytest.raises(ValueError, match="pass num_sticks"):
        jax.jit(DirichletProcess.draw)(posterior(1.0), jax.random.key(0))
