"""Mixtures take data as a statistician holds them: in pandas, with names, dates and gaps."""

import datetime
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import dpjax as dp
from dpjax import presets
from dpjax.data.reading import read_covariates, read_rows

_random = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "weight": _random.integers(100, 400, 12),
        "dose": np.arange(12) % 4,
        "feed": ["soy", "casein", "$linseed$"] * 4,
        "day": pd.date_range("2020-02-27", periods=12),
    },
    index=np.arange(12)[::-1] * 7,
)
Y = TABLE.weight


def rows_of(preset, y, *x, mask=None, **options):
    """What a sampler would see."""
    model = preset(y, *x, mask=mask, **options)
    return jax.device_get(read_rows(model, y, *x or [None], mask)[0])


def assert_same_rows(found, expected):
    for first, second in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(first, second, atol=1e-6, strict=True)


def test_nullable_tables_have_gaps_like_any_others():
    plain = TABLE[["weight", "dose"]].astype(float).mask(lambda table: table == 2)
    nullable = plain.convert_dtypes()
    assert_same_rows(
        rows_of(presets.dirichlet_mixture, nullable, mask=nullable.notna()),
        rows_of(presets.dirichlet_mixture, plain.to_numpy(), mask=plain.notna().to_numpy()),
    )
    with pytest.raises(ValueError, match="row 2 of y is NaN"):
        presets.dirichlet_mixture(nullable)


@pytest.mark.parametrize("preset", [presets.local, presets.linked_base, presets.single_p])
def test_a_table_of_one_column_is_that_column(preset):
    expected = rows_of(preset, Y.tolist(), TABLE.dose.tolist())
    assert_same_rows(rows_of(preset, TABLE[["weight"]], TABLE.dose), expected)


@pytest.mark.parametrize("kind", [list, np.array, pd.Categorical, pd.Series])
def test_groups_may_have_names(kind):
    names, codes = kind(TABLE.feed.tolist()), np.unique(TABLE.feed, return_inverse=True)[1]
    for preset, options in (presets.hierarchical, {}), (presets.single_p, {"atoms": "anova"}):
        assert_same_rows(rows_of(preset, Y, names, **options), rows_of(preset, Y, codes, **options))
    model = presets.hierarchical(Y, names, extra_groups=["wheat"])
    assert read_covariates(model, ["wheat", "soy", "oats"]).tolist() == [3, 2, -1]


def test_numerals_as_names_are_not_taken_for_places():
    model = presets.hierarchical(Y, ["10", "20"] * 6, extra_groups={"30", "40"})
    assert read_covariates(model, ["40", "10"]).tolist() == [3, 0]
    with pytest.raises(TypeError, match=r"astype\(str\)"):
        read_covariates(model, [10, 1])


def test_a_frames_columns_are_found_by_name():
    table = TABLE.assign(age=np.arange(12.0) ** 2)
    y, x = table[["weight", "age"]], table[["dose", "age"]]
    mask = y.ne(4)
    plain, local = presets.dirichlet_mixture(y, mask=mask), presets.local(Y, x)
    assert_same_rows(
        read_rows(plain, table, None, mask.iloc[:, ::-1])[0],
        read_rows(plain, y.to_numpy(), None, mask.to_numpy())[0],
    )
    assert_same_rows(read_covariates(local, x.iloc[:, ::-1]), read_covariates(local, x.to_numpy()))
    with pytest.raises(ValueError, match="no column 'age'"):
        read_covariates(local, TABLE)


def test_a_missing_name_is_no_group():
    names = TABLE.feed.where(TABLE.dose != 3)
    assert presets.hierarchical(Y, names, mask=names.notna()).weights.num_groups == 3
    with pytest.raises(ValueError, match="row 3 of x is NaN"):
        presets.hierarchical(Y, names)


@pytest.mark.parametrize("preset", [presets.polya_urn, presets.spatial_gamma, presets.order_based])
def test_times_may_be_dates(preset):
    expected, zone = (
        rows_of(preset, Y, np.arange(12)),
        datetime.timezone(datetime.timedelta(hours=9)),
    )
    for dates in TABLE.day, TABLE.day.dt.date.tolist(), TABLE.day.dt.tz_localize(zone):
        assert_same_rows(rows_of(preset, Y, dates), expected)
    with pytest.raises(ValueError, match="row 1 of x is NaN"):
        preset(Y, TABLE.day.where(TABLE.dose != 1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: presets.dirichlet_mixture(Y.astype(str)), "got text"),
        (lambda: presets.local(Y, TABLE.feed), "code categories as columns"),
        (lambda: presets.polya_urn(Y, TABLE.day.astype(str)), "parse any dates"),
        (lambda: dp.infer(presets.local(Y, TABLE.dose), Y, TABLE.dose), "order of the arguments"),
        (lambda: dp.infer(-1, presets.dirichlet_mixture(Y), Y), "a seed must lie"),
    ],
)
def test_slips_get_a_remedy(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.fixture(scope="module")
def saved():
    return dp.load(Path(__file__).parent / "io" / "format_1_dependent.npz")["fits"]


def test_one_x_serves_for_every_y(saved):
    fit, ys, xs = saved["hierarchical"], [0.5, 2.0], [1, 1]
    np.testing.assert_allclose(fit.density(ys, 1), fit.density(ys, xs), strict=True)
    np.testing.assert_allclose(fit.density(2, xs), fit.density([2, 2], xs), strict=True)
    np.testing.assert_allclose(fit.cdf(ys, 1), fit.cdf(ys, xs), strict=True)
    masked = fit.log_prob(2, xs, mask=np.array([True, False]))
    np.testing.assert_allclose(masked, [fit.log_prob(2, 1), 0], rtol=1e-5)
    assert np.shape(fit.mean(1)) == np.shape(fit.mean_interval(1)[0]) == ()
    assert np.shape(fit.quantile([0.1, 0.9], 1)) == (2,)


def test_named_groups_predict_and_plot(saved):
    numbered, names = saved["hierarchical"], ["$a$", "b", "c", "d"]
    model = presets.hierarchical(np.arange(4), names)
    named = numbered.replace(model=numbered.model.replace(covariate_units=model.covariate_units))
    np.testing.assert_array_equal(named.density([0.5, 2.0], "b"), numbered.density([0.5, 2.0], 1))
    ax = dp.plot.clusters_by_group(named, ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == [f"{n} (3)" for n in names]
