"""The front doors work for a caller who has turned on JAX's strict promotion of ranks and types."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dpjax as dp
from dpjax import distributions, presets, stopping

KEY, RANDOM = jax.random.key(0), np.random.default_rng(0)
Y, X = RANDOM.normal(size=(40, 2)), RANDOM.normal(size=40)


@pytest.fixture(autouse=True)
def _strict():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


def learner():
    prior = dp.DirichletProcess(distributions.Normal(), 1.0)
    return dp.Learner(prior, stopping.PredictiveKL(0.05), 256)


def test_learning_gives_the_same_run_and_leaves_the_caller_strict():
    strict = learner().learn(KEY, distributions.StudentT(3.0))
    with pytest.raises(ValueError, match="rank"):
        jnp.ones((2, 2)) + jnp.ones(2)
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        usual = learner().learn(KEY, distributions.StudentT(3.0))
    assert strict.num_samples == usual.num_samples
    assert strict.posterior.quantile(0.3) == usual.posterior.quantile(0.3)


def test_transforms_of_compiled_programs_and_studies():
    def track(key):
        return dp.Tracker(learner(), 0.7, capacity=64).track(key, distributions.Normal(X)).mean

    assert jax.eval_shape(jax.vmap(jax.jit(track)), jax.random.split(KEY, 3)).shape == (3, 40)
    scaled = dp.replicate(lambda key, a: a * jax.random.normal(key), 0, 5, grid={"a": [1.0, 2.0]})
    np.testing.assert_allclose(scaled[:, 1], 2 * scaled[:, 0])


def test_a_fit_and_its_answers():
    def answers(key, y, x):
        fit = dp.infer(key, presets.local(y, x), y, x)
        slope = jax.grad(lambda value: fit.log_prob(value, x[0]))(y[0])
        return slope, fit.quantile(0.5, x), fit.partition(), fit.waic().total

    shapes = jax.eval_shape(answers, KEY, Y[:, 0], X)
    assert [each.shape for each in shapes] == [(), (40,), (40,), ()]
