"""Choosing the best of several systems."""

import jax
import numpy as np
import pytest

import dpjax as dp
from dpjax.stopping import Best

FLAT = dp.DirichletProcess(dp.distributions.Normal(), 0.0)
RNG = np.random.default_rng(0)
RUNS, SHAPE = 400, (400, 2048, 3)
LEAD = np.array([0, 1.001, 0])


@jax.jit
def choose(rule, rows):
    runs = jax.vmap(dp.Learner(FLAT, rule).learn_from)(rows)
    return runs.best, runs.num_samples, runs.stopped


def assert_right(rule, rows):
    best, counts, stopped = choose(rule, rows)
    assert stopped.all()
    assert np.mean(best == 1) > 0.95 - 2 * np.sqrt(0.95 * 0.05 / RUNS)
    return np.median(counts)


def test_common_random_numbers_shorten_the_run():
    noise, shared = RNG.normal(size=SHAPE), RNG.normal(size=(*SHAPE[:2], 1))
    apart = assert_right(Best(0.2), noise + 0.2 * LEAD)
    assert assert_right(Best(0.2), 0.5 * noise + 0.75**0.5 * shared + 0.2 * LEAD) < apart / 2


def test_systems_that_seldom_differ_are_not_taken_for_equal():
    assert_right(Best(0.01), (RNG.random((*SHAPE[:2], 1)) < 0.5 + 0.01 * LEAD).astype(float))


def test_correlated_systems_wait_for_ten_busy_spells():
    waits = np.zeros((2**14, 2))
    waits[100::400] = 1.0, 1.1
    run = dp.Learner(FLAT, Best(0.5, minimize=True, correlated=True)).learn_from(waits)
    assert (run.stopped, run.best) == (True, 0)
    assert np.count_nonzero(waits[: run.num_samples, 0]) >= 10


def test_equal_systems_end_and_a_clear_lead_needs_no_margin():
    noise = RNG.normal(size=SHAPE)
    assert choose(Best(0.2), noise)[2].all()
    assert assert_right(Best(1e-4), noise + 2 * LEAD) == 30


def test_the_smallest_by_name():
    costs = dict(zip("cab", RNG.normal([[0], [1], [2]], size=(3, 256)), strict=True))
    run = dp.Learner(FLAT, Best(0.1, minimize=True)).learn_from(costs)
    low, high = run.interval
    assert (run.posterior.names[run.best], low["c"], high["c"]) == ("c", 0, 0)
    assert run.statistic >= 0.95
    assert 0 < low["b"] < 2 < high["b"]


def test_one_system_is_refused():
    with pytest.raises(ValueError, match="at least two"):
        dp.Learner(FLAT, Best(0.1)).learn_from(np.zeros(64))
