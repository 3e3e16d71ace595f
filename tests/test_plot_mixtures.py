import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import dpjax as dp
from dpjax import plot

pytestmark = [
    pytest.mark.usefixtures("float64"),
    pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning"),
]

Y = 1e6 + 100 * np.random.default_rng(0).normal(np.repeat([0.0, 30.0], [25, 15]))


def fitted(y, model=None, **options):
    model = model or dp.presets.dirichlet_mixture(y, mask=options.get("mask"))
    return dp.infer(jax.random.key(0), model, y, None, 2, 100, 20, **options)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.fixture
def ax():
    return Figure().subplots()


def test_density_leaves_out_a_far_outlier_and_padding(ax):
    y = np.append(Y[:-2], [1e12, np.nan])
    fit = fitted(y, mask=~np.isnan(y))
    grid, heights = plot.density(fit, ax=ax).lines[0].get_data()
    assert_allclose(heights, fit.density(grid))
    assert Y.min() - 1000 < ax.get_xlim()[0] < ax.get_xlim()[1] < Y.max() + 1000
    assert legend(ax)[:2] == ["data (1 off the scale)", "95% credible band"]
    bars, edges, _ = ax.patches[0].get_data()
    assert bars @ np.diff(edges) == pytest.approx(38 / 39)


def test_chains(ax):
    fit = fitted(Y)
    lines = plot.chains(fit, "concentration", ax=ax).lines
    assert_array_equal([line.get_ydata() for line in lines], fit.values["concentration"])


def test_co_clustering_orders_the_rows_by_cluster(ax):
    fit = fitted(Y)
    order = np.append(25 + np.argsort(Y[25:]), np.argsort(Y[:25]))
    image = plot.co_clustering(fit, partition=np.repeat([1, 0], [25, 15]), ax=ax).images[0]
    assert_allclose(image.get_array(), fit.co_clustering()[np.ix_(order, order)])


def test_refusals(ax):
    fit = fitted(Y)
    for draw, message in [
        (lambda: plot.clusters(fit, ax=ax), "see density"),
        (lambda: plot.chains(fit, "mean", ax=ax), "num_clusters"),
        (lambda: plot.co_clustering(fit, partition=[0, 1], ax=ax), "each of 40 rows"),
        (lambda: plot.density(fit, 95, ax=ax), "level"),
    ]:
        with pytest.raises(ValueError, match=message):
            draw()


@pytest.mark.long
def test_clusters(ax):
    y = np.column_stack([Y, np.cos(Y), Y + 100 * np.sin(Y)])
    y[-1, 2] = 1e9
    fit = fitted(y)
    plot.clusters(fit, (2, 0), partition=np.repeat([0, 1], [25, 15]), ax=ax)
    assert_allclose(ax.lines[1].get_xydata(), y[25:-1, [2, 0]])
    assert legend(ax) == ["cluster 0: 25", "cluster 1: 15 (1 off the scale)"]
    assert legend(plot.clusters(fit, partition=np.arange(40), ax=ax))[-1] == "other clusters: 32"
    with pytest.raises(ValueError, match="two of 0 to 2"):
        plot.clusters(fit, (0, 3), ax=ax)
    with pytest.raises(ValueError, match="see clusters"):
        plot.density(fit, ax=ax)


@pytest.mark.long
def test_counts_are_drawn_at_whole_numbers(ax):
    y = np.random.default_rng(0).poisson(np.repeat([2, 15], 20))
    fit = fitted(y, dp.Mixture(dp.weights.Dirichlet(), dp.components.Poisson(1.0, 0.1)))
    grid, _ = plot.density(fit, ax=ax).lines[0].get_data()
    assert_array_equal(grid, np.arange(y.min(), y.max() + 1))
    assert_allclose(ax.patches[0].get_data().values, np.bincount(y)[y.min() :] / 40)
