import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpy.testing import assert_allclose
from numpyro.infer.util import log_density
from scipy import special, stats

import dpjax as dp
from dpjax import interop, weights
from dpjax.distributions import Gamma


def model(concentration, discount):
    prior = weights.PitmanYor(concentration, discount)
    numpyro.deterministic("log_weights", interop.numpyro_log_weights("sticks", prior, 4))


@jax.jit
def prior_draws(concentration, discount):
    predictive = numpyro.infer.Predictive(model, num_samples=4000)
    return predictive(jax.random.key(0), concentration, discount)


@jax.jit
@jax.value_and_grad
def log_joint(point):
    return log_density(model, point[:2], {}, {"sticks": point[2]})[0]


@pytest.mark.long
@pytest.mark.parametrize(("concentration", "discount"), [(1.5, 0.25), (1e-3, 0.0), (1e3, 0.0)])
def test_sticks_keep_their_law_in_float32(concentration, discount):
    draws = jax.device_get(prior_draws(concentration, discount))
    assert np.isfinite(draws["log_weights"]).all()
    assert_allclose(np.exp(draws["log_weights"]).sum(1), 1, rtol=1e-5)
    taken, left = 1 - discount, concentration + discount * np.arange(1, 4)
    expected = np.sum(special.digamma(left) - special.digamma(taken + left))
    assert stats.ttest_1samp(draws["log_weights"][:, -1].astype(float), expected).pvalue > 1e-4

    logits = draws["sticks"][0].astype(float)
    value, slopes = log_joint((concentration, discount, jnp.asarray(logits)))
    kernel = taken * special.log_expit(logits) + left * special.log_expit(-logits)
    assert_allclose(value, np.sum(kernel - special.betaln(taken, left)), rtol=1e-4)
    slope = special.log_expit(-logits) + special.digamma(taken + left) - special.digamma(left)
    assert_allclose(slopes[0], slope.sum(), rtol=1e-3, atol=1e-5)
    assert np.isfinite(np.hstack(slopes)).all()


def test_refusals(monkeypatch):
    with pytest.raises(ValueError, match=r"draw concentration with numpyro\.sample"):
        interop.numpyro_log_weights("sticks", weights.Dirichlet(Gamma(2.0, 2.0)), 4)
    with pytest.raises(TypeError, match="independent sticks"):
        interop.numpyro_log_weights("sticks", weights.Normalized(1.0, 0.2), 4)
    monkeypatch.setitem(sys.modules, "numpyro", None)
    with pytest.raises(ImportError, match="pip install numpyro"):
        interop.numpyro_log_weights("sticks", weights.Dirichlet(), 4)


def test_a_process_as_a_distribution():
    process = dp.DirichletProcess(dp.distributions.Normal(), 1.0).update([2.0, 2.0, 5.0])
    predictive = interop.to_numpyro(process)
    with numpyro.handlers.seed(rng_seed=0):
        z = np.asarray(numpyro.sample("z", predictive, sample_shape=(4000,)))
    counts = [np.sum(z == 2), np.sum(z == 5), np.sum((z != 2) & (z != 5))]
    assert stats.chisquare(counts, [2000, 1000, 1000]).pvalue > 1e-4
    expected = [0.5, 0.25, 0.25 * stats.norm.pdf(1.0)]
    assert_allclose(np.exp(predictive.log_prob(jnp.array([2.0, 5.0, 1.0]))), expected, 1e-5)
    assert_allclose(predictive.cdf(2.0), 0.5 + 0.25 * stats.norm.cdf(2.0), 1e-5)
    assert_allclose(predictive.mean, 9 / 4, 1e-5)


@pytest.mark.long
def test_drawn_measures_as_distributions():
    drawn = dp.DirichletProcess(dp.distributions.Normal(), 1.0).update([2.0]).draw(0)
    assert_allclose(interop.to_numpyro(drawn).mean, drawn.weights @ drawn.atoms, 1e-5)
    measure = dp.Mixture(weights.Dirichlet(), dp.components.Normal()).sample_measure(0)
    found = interop.to_numpyro(measure, name="variance")
    assert_allclose(found.mean, measure.weights @ measure.atoms["variance"], 1e-5)
    assert np.isin(interop.to_numpyro(measure).sample(jax.random.key(0), (9,)), measure.means).all()
    with pytest.raises(TypeError, match="a drawn measure or a process; got Dirichlet"):
        interop.to_numpyro(weights.Dirichlet())
