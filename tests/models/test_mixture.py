"""A mixture as a value that simulates."""

import jax
import numpy as np
import pytest
from scipy import stats

import dpjax as dp
from dpjax import components, weights

MODEL = dp.Mixture(weights.PitmanYor(1.0, 0.25), components.Normal(), dp.Units(10.0, 2.0))


@pytest.mark.long
def test_simulations_follow_the_prior():
    keys = jax.random.split(jax.random.key(0), 2000)
    y, latent = jax.device_get(jax.jit(jax.vmap(lambda key: MODEL.simulate(key, 8)))(keys))
    dp.check(latent)
    counts = latent.labels.max(1) + 1
    assert abs(counts.mean() - MODEL.weights.expected_clusters(8)) < 4 * stats.sem(counts)
    assert stats.kstest(y[:, -1], stats.t(4, 10, 2).cdf).pvalue > 1e-4
    own = {name: np.take_along_axis(atom, latent.labels, 1) for name, atom in latent.atoms.items()}
    residuals = (MODEL.units.inward(y) - own["mean"]) / np.sqrt(own["variance"])
    assert stats.kstest(residuals.ravel(), "norm").pvalue > 1e-4


@pytest.mark.long
def test_more_clusters_than_components_is_an_error():
    crowded = MODEL.replace(weights=weights.PitmanYor(1e3, 0.25))
    with pytest.raises(dp.StatusError, match="capacity"):
        crowded.simulate(jax.random.key(0), 8, capacity=2)


def test_refusals():
    with pytest.raises(TypeError, match="Mixture takes weights"):
        dp.Mixture(components.Normal(), weights.Dirichlet())
    with pytest.raises(ValueError, match="row shape"):
        dp.Mixture(weights.Dirichlet(), components.Normal(), dp.Units([0.0, 1.0]))
    with pytest.raises(ValueError, match="scale must be"):
        dp.Units(0.0, 0.0)
    with pytest.raises(ValueError, match="capacity must be"):
        MODEL.simulate(jax.random.key(0), 8, capacity=0)
    regression = dp.Mixture(weights.Dirichlet(), components.LinearRegression([0.0, 0.0]))
    with pytest.raises(ValueError, match="x must have 8 rows"):
        regression.simulate(jax.random.key(0), 8, np.zeros(7))
