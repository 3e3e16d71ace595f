"""The hierarchical preset as a user meets it: group codes, predictions, saving and the plot."""

import warnings

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure

import dpjax as dp
from dpjax import components
from dpjax.data.codes import GroupCodes
from dpjax.distributions import Gamma
from dpjax.inference import Blocked
from dpjax.plot.groups import clusters_by_group
from dpjax.posterior.diagnostics import ConvergenceWarning
from dpjax.presets.grouped import hierarchical
from dpjax.weights.hierarchical.base import HierarchyState, packed
from dpjax.weights.hierarchical.dirichlet import HierarchicalDirichlet
from dpjax.weights.hierarchical.pitman_yor import HierarchicalPitmanYor

long = pytest.mark.long

KEY = jax.random.key(0)
CODES = np.array([-0.1, 20240101, 20240102, 20240103])
"""The last three are one or two numbers in float32."""
X = CODES[:3].repeat([60, 39, 1])
HIGH = np.r_[np.arange(60) < 6, np.arange(39) < 30, True]
Y = 1e6 + 1e3 * np.random.default_rng(0).normal(20.0 * HIGH)
MIDDLE = 1.01e6


def short_fit(model, y, x, draws=200, **options):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return dp.infer(KEY, model, y, x, 2, 60, draws, **options)


@pytest.fixture(scope="module")
def fit():
    return short_fit(hierarchical(Y, X, extra_groups=CODES[3:]), Y, X)


@long
def test_old_groups_shrink_toward_the_top_and_new_ones_take_it(fit):
    first, second, lone, empty, new = fit.exceedance(MIDDLE, np.append(CODES, -1))
    assert 0.09 < first < 0.16
    assert 0.68 < second < 0.79
    assert first < new < lone
    assert empty == pytest.approx(new, abs=4 * 0.5 / np.sqrt(400))
    low, high = fit.exceedance_interval(MIDDLE, np.append(CODES, -1))
    assert np.argsort(high - low)[[0, -1]].tolist() in ([0, 3], [0, 2])


@long
def test_a_fit_is_saved_with_its_codes(fit, tmp_path):
    dp.save(tmp_path / "fit", fit)
    loaded = dp.load(tmp_path / "fit")
    np.testing.assert_array_equal(loaded.log_prob(Y, X), fit.log_prob(Y, X))


@long
def test_the_plot_shows_each_groups_shares(fit):
    figure, names = Figure(), ["$5 to $\\x", "b" * 50, "c", "d"]
    ax = clusters_by_group(fit, names, partition=HIGH.astype(int), ax=figure.subplots())
    figure.draw_without_rendering()
    np.testing.assert_allclose([bar.get_width() for bar in ax.containers[1]], [0.1, 30 / 39, 1, 0])
    assert ax.get_yticklabels()[0].get_text() == "$5 to $\\x (60)"
    ticks = clusters_by_group(fit, ax=Figure().subplots()).get_yticklabels()
    assert [tick.get_text() for tick in ticks[:2]] == ["-0.1 (60)", "20240101 (39)"]
    with pytest.raises(ValueError, match="one name for each of the 4 groups"):
        clusters_by_group(fit, names[:3])
    with pytest.raises(ValueError, match="draws a hierarchical fit"):
        clusters_by_group(fit.replace(model=dp.presets.dirichlet_mixture(Y)))


@long
def test_the_plot_sorts_many_groups(fit):
    model, x = hierarchical(Y, np.arange(100)), np.arange(100.0)
    many = fit.replace(model=model, rows=fit.rows.replace(x=x))
    ax = clusters_by_group(many, partition=HIGH.astype(int), ax=Figure().subplots())
    np.testing.assert_array_equal(ax.patches[0].get_data().values, np.sort(~HIGH)[::-1])


def test_codes_are_found_exactly():
    codes = GroupCodes(CODES)
    asked = [20240102, np.float32(-0.1), 20240104, 0, -1e300, np.nan]
    np.testing.assert_array_equal(codes.inward(asked), [2, 0, -1, -1, -1, np.nan])
    np.testing.assert_array_equal(codes.outward([3, -1]), [20240103, np.nan])
    with pytest.raises(ValueError, match="float32 cannot hold these group codes"):
        jax.jit(codes.inward)(CODES)
    traced = jax.jit(GroupCodes.inward)(GroupCodes([0.1, 3, 7]), np.array([7, 0.1, 4]))
    np.testing.assert_array_equal(traced, [2, 0, -1])


@pytest.mark.parametrize("seed", range(5))
def test_any_codes_come_back(seed):
    rng = np.random.default_rng(seed)
    x = np.round(rng.normal(size=50) * 10.0 ** rng.integers(-3, 15, 50), seed)
    codes = GroupCodes(np.unique(x))
    np.testing.assert_array_equal(codes.inward(x), np.unique(x, return_inverse=True)[1])
    np.testing.assert_array_equal(codes.outward(codes.inward(x)), x)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": None}, "needs each row's group"),
        ({"x": ["a"] * 99 + [None]}, "row 99 of x is NaN"),
        ({"x": X[:9]}, "as many rows"),
        ({"x": np.ones((100, 2))}, "one group a row"),
        ({"x": np.where(np.arange(100) == 7, np.nan, X)}, "row 7 of x is NaN"),
        ({"x": np.arange(100) + 2**60}, r"below 2 \*\* 53"),
        ({"y": np.arange(9000.0), "x": np.arange(9000)}, "at most 8,192 groups"),
        ({"mask": np.ones(100)}, "mask must be Boolean"),
        ({"components": components.LinearRegression(np.zeros(2))}, "column="),
        ({"components": components.Poisson(), "covariance": "full"}, "drop it or components"),
    ],
)
def test_bad_data_are_refused(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        hierarchical(**{"y": Y, "x": X} | changes)


def test_bad_models_are_refused():
    with pytest.raises(ValueError, match="row 99 of x is in none of the model's 2 groups"):
        dp.infer(KEY, hierarchical(Y[:99], X[:99]), Y, X)
    with pytest.raises(ValueError, match="needs each row's group as x"):
        dp.infer(KEY, hierarchical(Y, X), Y)
    with pytest.raises(ValueError, match="group in column 1"):
        dp.infer(KEY, dp.Mixture(HierarchicalDirichlet(2, column=1), components.Normal()), Y, X)
    with pytest.raises(ValueError, match="num_groups must be a plain integer"):
        HierarchicalDirichlet(1.0)
    with pytest.raises(ValueError, match="takes single numbers"):
        HierarchicalDirichlet(2, [1.0, 2.0])
    with pytest.raises(ValueError, match="top_concentration must be above -top_discount"):
        HierarchicalPitmanYor(2, 1.0, -0.3, 0.5, 0.2)


def test_many_groups_weights_are_packed_closely(precision):
    weights = HierarchicalDirichlet(300)
    logs = np.log(np.random.default_rng(0).dirichlet(np.full(5, 0.3), 300))

    @jax.jit
    def read_back(logs):
        state = weights.grown(HierarchyState({}, logs[0], packed(logs), None), 7)
        return state.groups, jax.vmap(weights.log_weights, (None, 0))(state, np.arange(300.0))

    stored, found = read_back(logs)
    assert stored.nbytes == 2 * 300 * 7
    expected = np.insert(logs, [4, 4], -np.inf, axis=1)
    np.testing.assert_allclose(found, expected, atol=1e-3)


@long
@pytest.mark.parametrize("discounts", [False, True])
def test_a_group_for_each_row_is_an_ordinary_mixture_while_the_capacity_grows(discounts):
    y, x = np.tile(Y, 3) + np.random.default_rng(1).normal(0, 300, 300), np.arange(300)
    fit = short_fit(hierarchical(y, x, pitman_yor=discounts), y, x, method=Blocked(3))
    assert fit.method.capacity > 3
    # The posterior of the share is Beta(111, 189) or very near it, with a spread of 0.028.
    assert fit.exceedance(MIDDLE, [-1])[0] == pytest.approx(0.37, abs=4 * 0.028 / np.sqrt(100))
    grid = np.linspace(0.95e6, 1.07e6, 600)
    for group in 0, -1:
        total = np.trapezoid(fit.density(grid, np.full(600, group)), grid)
        assert total == pytest.approx(np.diff(fit.cdf(grid[[0, -1]], [group] * 2))[0], abs=0.03)


@long
def test_one_group_of_masked_vectors_in_float64(float64):
    y, x = np.column_stack([Y, -Y[::-1]]), np.where(np.arange(100) < 80, 7, np.nan)
    mask = ~np.isnan(x)
    fit = short_fit(hierarchical(y, x, pitman_yor=True, mask=mask), y, x, mask=mask)
    assert fit.exceedance(np.array([MIDDLE, 0]), [7])[0, 0] == pytest.approx(26 / 80, abs=0.04)


@long
def test_lines_within_groups_under_jit_and_vmap():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.uniform(1, 2, 80), np.arange(80) % 2])
    y = x[:, 0] * (4 * x[:, 1] - 2) + rng.normal(0, 0.1, 80)
    lines = components.LinearRegression(np.zeros(2), 0.01, 2.0, 0.02)
    model = dp.Mixture(HierarchicalDirichlet(2, Gamma(1.0), column=1), lines)
    fits = jax.jit(jax.vmap(lambda key: dp.infer(key, model, y, x, 1, 100, 100)))(
        jax.random.split(KEY, 2)
    )
    dp.check(fits)
    np.testing.assert_allclose(fits.mean(np.array([[1.5, 0], [1.5, 1]])), [[-3, 3]] * 2, atol=0.3)
