import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpy.testing import assert_allclose
from numpyro.infer.util import log_density
from scipy import special, stats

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
