import jax
import numpy as np
import pytest

import dpjax as dp
from dpjax import components, inference, weights
from dpjax.inference.mixtures import chains


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
@pytest.mark.parametrize("method", [inference.Blocked, inference.Slice])
def test_samplers_that_truncate_grow_until_the_clusters_fit(method):
    truth = np.arange(120) % 8
    y = np.random.default_rng(0).normal(20.0 * truth, 0.5)
    model = dp.Mixture(weights.Dirichlet(0.5), components.Normal(70.0, 1e-4, 4.0, 1.0))
    fit = dp.infer(jax.random.key(0), model, y, None, 2, 600, 200, method=method(6, 1))
    assert fit.method.capacity > 8
    assert fit.draws.overflow.mean() <= 2 * fit.method._tolerance(model, len(y))
    labels = fit.partition()
    np.testing.assert_array_equal(labels[:, None] == labels, truth[:, None] == truth)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
def test_the_default_turns_to_collapsed_sweeps_once_blocked_ones_need_too_many_slots(monkeypatch):
    y = np.random.default_rng(0).normal(20.0 * (np.arange(240) % 30), 0.5)
    model = dp.Mixture(weights.Dirichlet(0.3), components.Normal(300.0, 1e-5, 4.0, 1.0))
    monkeypatch.setattr(chains, "MOST_BLOCKED_SLOTS", 16)
    fit = dp.infer(jax.random.key(0), model, y, None, 1, 1000, 100)
    assert isinstance(fit.method, inference.Collapsed)
    assert not fit.draws.overflow.any()
    assert np.bincount(fit.partition()).tolist() == [8] * 30
