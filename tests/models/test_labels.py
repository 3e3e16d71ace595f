"""Labelled data go by label, or are refused."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import dpjax as dp
from dpjax import components, presets, weights
from dpjax.data.reading import as_new_covariates, read_covariates, read_rows

pytestmark = pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")

TABLE = pd.DataFrame(
    np.random.default_rng(0).normal([0, 3, 6], size=(12, 3)), np.arange(12) * 7, list("abc")
)
PAIR = TABLE[["a", "b"]]
PLAIN = dp.Mixture(weights.Dirichlet(), components.Normal(np.zeros(2)))
LINES = dp.Mixture(weights.Dirichlet(), components.LinearRegression(np.zeros(3)))


def fitted(model, *data):
    return dp.infer(0, model, *data, num_chains=1, num_warmup=5, num_draws=8)


@pytest.fixture(scope="module")
def plain():
    return fitted(PLAIN, PAIR)


@pytest.fixture(scope="module")
def lines():
    return fitted(LINES, TABLE.c, PAIR)


def assert_same(found, expected):
    for first, second in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_array_equal(first, second, strict=True)


FORMS = {
    "frame": (lambda table: table, PAIR.to_numpy()),
    "dict": (lambda table: dict(table), PAIR.to_numpy()),
    "records": (lambda table: table.to_dict("records"), PAIR.to_numpy()),
    "row": (lambda table: table.iloc[0], PAIR.to_numpy()[0]),
    "dict of numbers": (lambda table: dict(table.iloc[0]), PAIR.to_numpy()[0]),
    "named tuple": (lambda table: next(table.itertuples()), PAIR.to_numpy()[0]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_method_goes_by_label(plain, lines, form):
    given, array = FORMS[form][0](TABLE.iloc[:, ::-1].assign(note="text")), FORMS[form][1]
    for method in plain.log_prob, plain.density, plain.cdf, plain.membership:
        assert_same(method(given), method(array))
    assert_same(lines.mean(given), lines.mean(array))
    assert_same(lines.log_prob(6.0, given), lines.log_prob(6.0, array))
    assert_same(lines.cdf(6.0, given), lines.cdf(6.0, array))


def test_one_table_serves_as_y_and_x(lines):
    assert_same(lines.log_prob(TABLE, TABLE), lines.log_prob(TABLE.c.values, PAIR.values))
    assert_same(lines.cdf(TABLE, TABLE), lines.cdf(TABLE.c.values, PAIR.values))
    row = TABLE.iloc[0]
    assert_same(lines.log_prob(row, row), lines.log_prob([row.c], PAIR.values[0]))
    with pytest.warns(UserWarning, match="column 'a' of y is taken for 'c'"):
        lines.log_prob(TABLE[["a"]], TABLE)


@pytest.mark.parametrize(
    "labels", [[0, 1], [2020, 1990], [("a", 1), ("a", 2)], pd.date_range("2020", periods=2)]
)
def test_labels_of_any_type_are_kept_by_saving_and_extending(plain, labels, tmp_path):
    table = PAIR.set_axis(pd.Index(labels), axis=1)
    dp.save(tmp_path / "fit.npz", fitted(PLAIN, table))
    fit, turned = dp.extend(dp.load(tmp_path / "fit.npz"), 8), table.iloc[:, ::-1]
    assert_same(fit.log_prob(turned), fit.log_prob(PAIR.values))
    assert_same(fit.log_prob(turned.iloc[0]), fit.log_prob(PAIR.values[0]))


def test_masks_go_by_label(plain):
    mask = PAIR.assign(b=PAIR.b - 3) > 0
    turned, expected = mask[["b", "a"]], plain.log_prob(PAIR.values, mask=mask.values)
    assert_same(plain.log_prob(PAIR, mask=turned), expected)
    assert_same(plain.log_prob(PAIR, mask=mask.a), plain.log_prob(PAIR, mask=mask.a.values))
    assert_same(
        plain.log_prob(PAIR.iloc[1], mask=turned.iloc[1]),
        plain.log_prob(PAIR.values[1], mask=mask.values[1]),
    )
    assert_same(read_rows(PLAIN, PAIR, None, turned), read_rows(PLAIN, PAIR, None, mask.values))
    assert_same(*(presets.dirichlet_mixture(PAIR, mask=each) for each in (turned, mask.values)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.mean(TABLE[["a", "c"]]), "x has no column 'b'"),
        (lambda fit: fit.mean(TABLE[["a", "c"]].iloc[0]), "x has no column 'b'"),
        (lambda fit: fit.mean(TABLE[["a", "b", "b"]]), "'b' names several columns"),
        (lambda fit: fit.mean({"a": [1, 2], "b": [1, 2, 3]}), "vectors of one length"),
        (lambda fit: fit.mean({"a": TABLE.a, "b": TABLE.b[::-1]}), "different orders"),
        (lambda fit: fit.cdf(TABLE.c[::-1], PAIR), "different orders"),
        (lambda fit: fit.log_prob(TABLE.c, PAIR, mask=TABLE.c[::-1] > 6), "different orders"),
        (lambda fit: fitted(LINES, TABLE.c[::-1], PAIR), "different orders"),
        (lambda fit: fit.density(np.nan, PAIR), "row 0 of y is NaN or infinite; drop it$"),
        (lambda fit: fit.density_interval(np.nan, PAIR), "drop it$"),
    ],
)
def test_refusals(lines, call, message):
    with pytest.raises(ValueError, match=message):
        call(lines)


def test_membership_takes_the_mask_that_it_advises(plain):
    gappy = PAIR.assign(a=np.nan).mask(np.tile(np.arange(12)[:, None] == 3, 2))
    with pytest.raises(ValueError, match="pass mask="):
        plain.membership(gappy)
    totals = plain.membership(gappy, mask=gappy.notna()).sum(1)
    np.testing.assert_allclose(totals, np.arange(12) != 3, atol=1e-5)


def test_tables_inside_a_dict():
    part = components.Custom({"mean": dp.distributions.Normal()}, lambda atom, y: 0.0)
    model = dp.Mixture(weights.Dirichlet(), part)._labelled({"pair": PAIR, "c": TABLE.c}, None)
    rows, _ = read_rows(model, {"pair": TABLE.iloc[:, ::-1], "c": TABLE.c}, None, None)
    np.testing.assert_allclose(rows.y["pair"], PAIR, rtol=1e-6)


def test_presets_remember_factors_and_the_y_of_other_components():
    for factors in (PAIR > [0, 3]).astype(int) + np.array([0, 5]), (PAIR > [0, 3]).astype(str):
        model = presets.single_p(TABLE.c, factors, atoms="anova")
        assert_same(*(read_covariates(model, x) for x in (factors[["b", "a"]], factors.values)))
    model = presets.local(PAIR, TABLE.c, components=PLAIN.components)
    assert_same(*(read_rows(model, y, TABLE.c, None) for y in (TABLE[["b", "a"]], PAIR.values)))


SITES = pd.DataFrame(
    {"east": [0.0, 1, 3], "north": [2.0, 0, 1], "height": [5.0, 9, 6]}, list("abc")
)


def spatial(order):
    sites = SITES.loc[list(order)]
    return presets.single_p(TABLE, sites=sites[["east", "north"]], site_covariates=sites.height)


def test_sites_are_matched_to_the_columns():
    assert_same(spatial("cab"), spatial("abc"))
    assert_same(*(read_rows(spatial("abc"), y, None, None) for y in (TABLE.iloc[:, ::-1], TABLE)))
    with pytest.raises(ValueError, match="sites needs one row labelled 'c'"):
        presets.single_p(TABLE, sites=SITES.rename({"c": "d"}))


@pytest.mark.long
def test_kriging_and_plots_go_by_label(lines):
    kriged = dp.krige(fitted(spatial("abc"), TABLE))
    assert_same(
        kriged.log_prob(TABLE.a[:3].values, SITES.iloc[:, ::-1]),
        kriged.log_prob(TABLE.a[:3].values, SITES.values),
    )
    curves = [
        dp.plot.conditional(lines, at=at, ax=Figure().subplots()).lines[1].get_ydata()
        for at in ([0.0, 4.0], pd.Series({"b": 4.0, "a": 0.0}), {"b": 4.0, "a": 0.0})
    ]
    assert_same(curves[1:], curves[:1] * 2)


@pytest.mark.long
def test_a_topic_fit_finds_words_by_label():
    counts = (TABLE**2).round()
    fit = dp.extend(fitted(dp.TopicModel(3), counts), 2)
    for method in fit.log_prob, fit.proportions:
        assert_same(method(counts.iloc[:, ::-1]), method(counts.values))


@pytest.mark.parametrize(
    ("groups", "asked", "place", "message"),
    [
        (["north", "south"], "Suoth ", -1, "'Suoth ' was not fitted.*nearest is 'south'"),
        (["north", "south"], 1, 1, "1 is a number.*read as 'south'"),
        (["1", "3"], 3, 1, "3 is a number.*read as '3'"),
        (["1", "3"], 1.0, 0, "read as '1'"),
        (["10", "31"], 1, -1, "1 was not fitted.*nearest is '"),
        ([1, 3], "3", 1, "'3' is text.*read as 3"),
        ([1, 30], 28, -1, r"nearest is 30\)"),
        ([-1, 30], "g30", -1, r"nearest is 30\). Write groups as they were fitted$"),
    ],
)
def test_a_doubtful_group_gets_a_warning(groups, asked, place, message):
    model = presets.hierarchical(TABLE.a, groups * 6)
    with pytest.warns(UserWarning, match=message):
        assert model._read([groups[0], asked]).tolist() == [0, place]
    as_new_covariates(model, [groups[0], asked], np.array([True, False]))


@pytest.mark.parametrize("groups", [["north", "south"], [1, 3]])
def test_new_and_missing_groups(groups):
    saved = dp.load(Path(__file__).parents[1] / "io" / "format_1_dependent.npz")
    fit, units = saved["fits"]["hierarchical"], presets.hierarchical([0, 1], groups).covariate_units
    fit = fit.replace(model=fit.model.replace(covariate_units=units))
    for method in fit.mean, lambda x: fit.log_prob(0.0, x), lambda x: fit.cdf(0.0, x):
        with pytest.warns(UserWarning, match="or -1 for a new one") as caught:
            assert_same(method([groups[0], "east"]), method([groups[0], -1]))
        assert [each.filename for each in caught] == [__file__]
        for gap in None, np.nan, pd.NA:
            with pytest.raises(ValueError, match=r"row 1 .*its group is missing"):
                method([groups[0], gap])


def test_text_mixed_with_numbers_is_not_called_missing():
    with pytest.raises(TypeError, match="mixes text with other labels, such as 3"):
        presets.hierarchical(TABLE.a, pd.Series(["north", 3] * 6))


def test_presets_of_differently_named_series_stack():
    frame = pd.DataFrame({"a": [1.0, 2.0, 4.0], "b": [10.0, 30.0, 70.0]})
    models = [dp.presets.dirichlet_mixture(frame[name]) for name in frame]
    assert jax.tree.map(lambda *leaves: np.stack(leaves), *models).units.origin.tolist() == [2, 30]
