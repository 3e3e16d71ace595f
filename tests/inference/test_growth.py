import jax
import numpy as np
import pytest

import dpjax as dp
from dpjax import components, inference, weights
from dpjax.data.rows import Rows
from dpjax.inference.driver import next_capacity
from dpjax.inference.mixtures import chains, growth
from dpjax.posterior.draws import Draws
from dpjax.weights.base import UrnState

PLAIN = dp.Mixture(weights.Dirichlet(1.0), components.Normal())
SHARP = dp.Mixture(weights.Dirichlet(1.0), components.Normal(30.0, 1e-8, 1e3, 1e-2))
SPREAD = np.arange(60.0)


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


@pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
def test_the_default_turns_to_collapsed_sweeps_once_blocked_ones_need_too_much_room(monkeypatch):
    y = np.random.default_rng(0).normal(20.0 * (np.arange(240) % 30), 0.5)
    model = dp.Mixture(weights.Dirichlet(0.3), components.Normal(300.0, 1e-5, 4.0, 1.0))
    monkeypatch.setattr(chains, "MOST_BLOCKED_CAPACITY", 16)
    fit = dp.infer(jax.random.key(0), model, y, None, 1, 1000, 100)
    assert isinstance(fit.method, inference.Collapsed)
    assert not fit.draws.overflow.any()
    assert np.bincount(fit.partition()).tolist() == [8] * 30


def test_steps_follow_the_shortfall_and_keep_to_the_bound():
    assert [next_capacity(32, 1000, excess) for excess in (2, 50, 5000)] == [48, 64, 96]
    assert [next_capacity(32, most, 50) for most in (40, 32, 8)] == [40, 32, 32]


def bound(num_rows, capacity, clusters, log_leftover, num_draws=1000):
    rows = Rows(np.zeros(num_rows), None, np.ones(num_rows, bool), np.arange(num_rows))
    zeros = np.zeros((4, 1, capacity))
    state = UrnState({}, np.zeros((4, 1)), zeros + log_leftover)
    draws = Draws(zeros + (np.arange(capacity) < clusters), zeros, state, {}, np.ones((4, 1)))
    return growth.capacity_bound(inference.Blocked(), PLAIN, rows, draws, num_draws)


def test_the_truncation_level_grows_only_while_that_can_help():
    assert bound(100, 128, 60, -5.0)[0] == 1024
    assert bound(3000, 2048, 2048, -8.0)[0] > 3000
    most, reason = bound(100, 128, 60, -60.0)
    assert most == 128
    assert "some rows fit no cluster" in reason
    most, reason = bound(3000, 128, 128, -8.0, num_draws=10**5)
    assert most == pytest.approx(2**32 / (4 * 10**5 * 24), rel=0.01)
    assert "lower num_draws" in reason


@pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
def test_a_truncation_level_that_may_not_grow_ends_the_fit_with_the_reason(monkeypatch):
    monkeypatch.setattr(growth, "_MOST_BYTES", 2**10)
    with pytest.raises(dp.StatusError, match=r"too low at 24: 60 rows form.*GiB.*too sharp"):
        dp.infer(0, SHARP, SPREAD, None, 1, 10, 10**5, method=inference.Collapsed(24))


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
def test_a_cluster_for_each_row_is_fitted_with_a_warning():
    with pytest.warns(UserWarning, match=r"60 rows have formed.*too sharp") as caught:
        fit = dp.infer(0, SHARP, SPREAD, None, 1, 100, 100, method=inference.Collapsed(24))
    assert [each.filename for each in caught if each.category is UserWarning] == [__file__]
    assert fit.partition().max() == 59
