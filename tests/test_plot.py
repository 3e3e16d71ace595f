import sys

import jax
import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import dpjax as dp
from dpjax import plot

SAMPLES = np.random.default_rng(0).normal(size=256)
LEVELS = np.array([0.1, 0.5, 0.9])


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def prior():
    return dp.DirichletProcess(dp.distributions.Uniform(-5.0, 5.0), 1.0)


@pytest.fixture(scope="module")
def run(prior):
    return dp.Learner(prior, dp.stopping.PredictiveKL(0.05)).learn_from(SAMPLES, trace=True)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_cdf(run, ax):
    assert plot.cdf(run.posterior, 0.9, ax=ax) is ax
    grid, heights = ax.lines[0].get_data()
    used = SAMPLES[: int(run.num_samples)]
    expected = ((used <= grid[:, None]).sum(1) + (grid + 5) / 10) / (len(used) + 1)
    # A grid point on a sample may round to either side of its step.
    assert_allclose(heights, expected, atol=1 / len(used))
    assert "90% credible band" in legend(ax)


def test_trace_ends_where_the_rule_was_met(run, ax):
    _, statistic, target, _ = plot.trace(run, 0.05, ax=ax).lines
    assert statistic.get_xdata()[-1] == run.num_samples
    assert statistic.get_ydata()[-1] < target.get_ydata()[0] < statistic.get_ydata()[-2]


def test_fan_of_a_path_on_a_new_figure(prior):
    matplotlib.use("agg")
    path = dp.Tracker(dp.Learner(prior), 0.5, capacity=256).track_from(
        SAMPLES.reshape(8, 32), record=lambda posterior: posterior.quantile(LEVELS)
    )
    ax = plot.fan(path, LEVELS)
    pyplot.close(ax.figure)
    assert_allclose(ax.lines[0].get_ydata(), path.recorded[:, 1])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert set(band) == set(np.asarray(path.recorded, float)[:, [0, 2]].ravel())
    assert legend(ax) == ["10% to 90%", "median"]


def test_fan_counts_the_samples_that_it_leaves_out(ax):
    days = np.array(["2024-01-01", "2024-01-02"], "datetime64[D]")
    plot.fan([[0, 1, 2], [1, 2, 3]], LEVELS, days, samples=[[], [1.0, 1e9]], ax=ax)
    assert "samples (1 off the scale)" in legend(ax)
    assert ax.get_ylim()[1] < 10


def test_a_fan_takes_grouped_samples_and_periods(ax):
    days = pd.Series([1.0, 2.0, 3.0], pd.to_datetime(["2020-01-05", "2020-01-09", "2020-02-01"]))
    months = days.groupby(days.index.to_period("M"))
    plot.fan([[0, 1, 2], [1, 2, 3]], LEVELS, months.mean().index, samples=months, ax=ax)
    across, values = ax.lines[-1].get_data()
    assert ((across - across[0]).tolist(), values.tolist()) == ([0, 0, 31], [1, 2, 3])


def test_wrong_results_are_refused(run, ax):
    with pytest.raises(TypeError, match=r"use plot\.chains"):
        plot.trace(run.posterior, ax=ax)
    stacked = jax.tree.map(lambda leaf: np.asarray(leaf)[None], run)
    for draw, message in [
        (lambda: plot.trace(run.replace(trace=None), ax=ax), "trace=True"),
        (lambda: plot.cdf(stacked.posterior, ax=ax), "several replications"),
        (lambda: plot.fan(np.zeros((4, 2)), LEVELS, ax=ax), r"\[intervals, 3\]"),
        (lambda: plot.fan(np.zeros((4, 3)), LEVELS[::-1], ax=ax), "must rise"),
        (lambda: plot.fan(np.zeros((4, 3)), LEVELS, [1, 2], ax=ax), "2 entries for 4"),
    ]:
        with pytest.raises(ValueError, match=message):
            draw()


def test_missing_matplotlib(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        plot.trace(run)
