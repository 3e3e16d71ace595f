import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import dpjax as dp
from dpjax import plot
from dpjax.plot.regression import thinned

pytestmark = [
    pytest.mark.usefixtures("float64"),
    pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning"),
]

Y = 1e6 + 100 * np.random.default_rng(0).normal(np.repeat([0.0, 30.0], [25, 15]))

# The command line's tests fit the same rows, and so share the compiled programs.
X = np.column_stack([19_723 + np.arange(60), np.arange(60) % 2])
TREND = 1e6 + 100 * (0.2 * np.arange(60) + 5 * X[:, 1])
RESPONSE = TREND + 100 * np.random.default_rng(0).normal(size=60)


def fitted(y, model=None, x=None, **options):
    model = model or dp.presets.dirichlet_mixture(y, mask=options.get("mask"))
    return dp.infer(jax.random.key(0), model, y, x, 2, 100, 20, **options)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def regression():
    with jax.enable_x64(True):
        return fitted(RESPONSE, dp.presets.local(RESPONSE, X), X)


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


@pytest.mark.parametrize(
    ("options", "row"),
    [({}, [0, 0]), ({"at": [np.nan, 1]}, [0, 1]), ({"covariate": 1}, [19_752, 0])],
)
@pytest.mark.long
def test_conditional_draws_the_fits_predictions(regression, ax, options, row):
    column = options.get("covariate", 0)
    dots, mean, low, high = plot.conditional(regression, **options, ax=ax).lines
    assert_allclose(dots.get_xydata(), np.column_stack([X[:, column], RESPONSE]), rtol=1e-12)
    assert set(X[:, column]) <= set(mean.get_xdata().round(6))
    x = np.tile(np.array(row, float), (96, 1))
    x[:, column] = mean.get_xdata()
    assert_allclose(mean.get_ydata(), regression.mean(x), rtol=1e-10)

    (mesh,) = ax.collections
    edges = np.asarray(mesh.get_coordinates()[:, 0, 1])
    height = edges[1] - edges[0]
    masses = regression.cdf(edges[51], x) - regression.cdf(edges[50], x)
    assert_allclose(mesh.get_array()[50] * height, masses, atol=1e-10)
    for line, level in (low, 0.1), (high, 0.9):
        curve = line.get_ydata()
        assert np.all(regression.cdf(curve - height, x) < level)
        assert np.all(regression.cdf(curve + height, x) > level)


@pytest.mark.long
def test_conditional_with_far_outliers_and_with_a_constant_covariate(regression, ax):
    rows = regression.rows
    far = rows.replace(y=rows.y.at[10].set(1e9), x=rows.x.at[20, 0].set(-1e9))
    plot.conditional(regression.replace(rows=far), probabilities=[1e-12], ax=ax)
    assert legend(ax)[0] == "data (2 off the scale)"
    assert_allclose(ax.get_xlim(), X[[0, -1], 0], 0, 1)
    assert np.ptp(ax.get_ylim()) < 2 * np.ptp(RESPONSE)
    assert np.isnan(ax.lines[-1].get_ydata()).all()

    constant = regression.replace(rows=rows.replace(x=rows.x.at[:, 0].set(rows.x[30, 0])))
    ax = plot.conditional(constant, ax=Figure().subplots())
    assert_allclose(ax.get_xticks(), [X[30, 0]])
    assert_allclose(ax.lines[1].get_ydata(), regression.mean(X[[30, 30]]), rtol=1e-10)


@pytest.mark.long
def test_thinning_spans_every_chain(regression):
    draws = jax.tree.map(lambda leaf: np.repeat(leaf, 16, axis=1), regression.draws)
    draws = draws.replace(overflow=np.arange(640).reshape(2, 320))
    kept = thinned(regression.replace(draws=draws), 80 * draws.sizes.shape[-1]).draws
    assert_array_equal(kept.overflow, draws.overflow[:, ::8])


@pytest.mark.long
def test_conditional_refusals(regression, ax):
    for options, message in [
        ({"covariate": 2}, "0 to 1; got 2"),
        ({"at": 1.0}, r"of shape \[2\]"),
        ({"at": [0, np.nan]}, "must be finite"),
        ({"probabilities": [10, 90]}, "between 0 and 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            plot.conditional(regression, **options, ax=ax)
    with pytest.raises(ValueError, match="for covariates, conditional"):
        plot.density(regression, ax=ax)


def test_refusals(ax):
    fit = fitted(Y)
    for draw, message in [
        (lambda: plot.clusters(fit, ax=ax), "see density"),
        (lambda: plot.conditional(fit, ax=ax), "see density"),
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


@pytest.mark.long
def test_conditional_counts(ax):
    x = np.linspace(0, 1, 60)
    y = np.random.default_rng(0).poisson(np.where(x < 0.5, 1, 15))
    fit = fitted(y, dp.presets.local(y, x, components=dp.components.Poisson(1.0, 0.1)), x)
    _, mean, low, high = plot.conditional(fit, ax=ax).lines
    across = mean.get_xdata()[::19]
    curves = np.column_stack([low.get_ydata(), high.get_ydata()])[::19]
    assert_allclose(curves, fit.quantile([0.1, 0.9], across), atol=1e-9)
    masses = np.diff([fit.cdf(count, across) for count in (-1, 0, 1)], axis=0)
    assert_allclose(ax.collections[0].get_array()[:2, ::19], masses, atol=1e-10)
