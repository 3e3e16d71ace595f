"""Answers against the truth of simulated tables, and against slower ways to the same numbers."""

import pickle
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from scipy import integrate, special, stats

import dpjax as dp
from dpjax.data.sheets import Sheet
from dpjax.families.tables.plot import kaplan_meier
from tests.families.tables.data import (
    TRIAL,
    animals,
    joint_fit,
    log_days,
    quiet_fit,
    trial,
    trial_fit,
    with_gaps,
)

pytestmark = pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
long, ROW = pytest.mark.long, {"dose": 0.0, "arm": "old", "noise": 0.0, "site": 4}
FIXTURE = Path(__file__).parents[2] / "io" / "format_2_tables.npz"


def test_the_summary_names_every_column_and_type():
    fit = joint_fit()
    kinds = "binary real positive count category ordinal proportion date"
    assert list(fit.types.values()) == kinds.split()
    lines = [line.split()[:2] for line in fit.summary().splitlines()]
    assert all([name, kind] in lines for name, kind in fit.types.items())
    assert isinstance(fit.model.components, dp.components.Product)


def test_clusters_hold_the_kinds_and_their_means():
    fit, table, new = joint_fit(), animals(), animals(50, 5)
    found, labels = fit.clusters(0.99), fit.partition()
    is_large = (found["kind=large"] > 0.5).to_numpy()
    assert np.mean(is_large[labels] == (table.kind == "large")) > 0.98
    assert found["size"].tolist() == np.bincount(labels).tolist()
    main = found.iloc[0]
    assert main.length_low < table.length[labels == 0].mean() < main.length_high
    assert main.share_low < np.mean(labels == 0) < main.share_high
    chances = fit.membership(new.drop(columns="kind"))
    np.testing.assert_allclose(chances.sum(1), 1)
    np.testing.assert_array_equal(is_large[chances[:, :-1].argmax(1)], new.kind == "large")


def test_imputation_uses_the_correlation_and_covers():
    whole = animals(1000, 2)
    gappy = whole.assign(length=np.nan)
    errors = joint_fit().impute(gappy).length - whole.length
    # Within a kind the spread is 1, and given the weight 0.44.
    assert errors.std() < 0.5
    low, high = (end.length for end in joint_fit().impute_interval(gappy, 0.9))
    assert np.mean((low < whole.length) & (whole.length < high)) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize("count", [None, 2])
def test_impute_keeps_the_frame(convert, count):
    gappy = with_gaps(animals(40, 3)).astype({"eggs": "Int64"}).assign(extra="kept")
    gappy["seen"] = gappy.seen.dt.tz_localize("Europe/Oslo")
    table = convert(gappy.set_axis(range(80, 0, -2)) if convert is pd.DataFrame else gappy)
    filled = joint_fit().impute(table, count)
    filled = filled[0] if count else filled
    assert type(filled) is type(table)
    before, after = (
        each if convert is pd.DataFrame else each.to_pandas() for each in (table, filled)
    )
    assert after.notna().all(axis=None)
    assert (after.astype(object) == before.astype(object).fillna(-1))[before.notna()].all(axis=None)
    if convert is pd.DataFrame:
        assert after.dtypes.equals(before.dtypes)


def test_completed_tables_keep_the_correlation_of_two_gaps():
    gappy = animals(1, 4).iloc[[0] * 400].assign(length=np.nan, weight=np.nan)
    first, second = joint_fit().impute(gappy, 2, key=1)
    assert first.length.corr(first.weight, "spearman") == pytest.approx(0.89, abs=0.06)
    assert not np.allclose(first.length, second.length)


def test_samples_lie_in_range_and_match_the_summaries():
    fit = joint_fit()
    drawn = fit.sample(0, 4000)
    assert drawn.weight.min() > 0 == drawn.eggs.min()
    assert drawn.fat.between(0, 1).all()
    for name, value in ("eggs", 0), ("weight", 1.5), ("length", 0.0):
        chance = fit.cdf(value, column=name)
        assert np.mean(drawn[name] <= value) == pytest.approx(chance, abs=4 * 0.5 / 4000**0.5)
    assert fit.cdf(0, column="eggs") == pytest.approx(0.6 + 0.4 * 0.16, abs=0.08)
    assert fit.quantile(0.1, {"kind": "small"}, column="rank") == "low"
    assert fit.probabilities({"kind": "large"}, column="home")["=reef"].item() > 0.9


def test_conditioning_is_a_ratio_of_joint_densities():
    fit, row = joint_fit(), animals(1, 7)
    for name in "length", "weight", "eggs", "kind":
        whole, rest = (
            fit.log_prob(each, per_draw=True) for each in (row, row.assign(**{name: None}))
        )
        found = fit.density(row[name].item(), row, column=name, per_draw=True)
        np.testing.assert_allclose(np.log(found), whole - rest, atol=2e-3)


def test_a_regression_scores_as_its_mixture_does():
    fit, new = trial_fit(), trial(20, 1)
    rows = fit._roles.read(Sheet(new), [])
    cells, x, _ = fit._layout.data(rows)
    slopes = np.where(new.alive, 0, fit._layout.scale.log_slope(new.days.to_numpy()))
    np.testing.assert_allclose(
        fit.log_prob(new), fit.posterior.log_prob(cells, x) + slopes, atol=0.02
    )


def test_censored_lifetimes_are_recovered():
    fit, new = trial_fit(), trial(200, 1)
    truth = np.exp(log_days(new) + (new.site - 4.5) / 15)
    # Ten sites and three effects from 300 rows with a spread of 0.3 leave an error of about 0.07.
    assert np.sqrt(np.mean(np.log(fit.quantile(0.5, new) / truth) ** 2)) < 0.12
    assert fit.exceedance(truth, new).mean() == pytest.approx(0.5, abs=0.08)
    assert fit.importance().covariate.tolist()[::3] == ["dose", "noise"]
    assert "censored" in fit.summary()


def test_contrasts_cover_the_truth():
    fit, base = trial_fit(), np.exp(3 - 0.5 / 15)
    new, old = ROW | {"arm": "new"}, ROW
    tails = stats.lognorm(0.3, scale=base * np.exp([0.4, 0])).sf(25)
    for options, truth in [
        ({}, base * np.expm1(0.4) * np.exp(0.045)),
        ({"quantile": 0.5}, base * np.expm1(0.4)),
        ({"exceedance": 25.0}, tails[0] - tails[1]),
    ]:
        found = fit.contrast(new, old, level=0.99, **options).iloc[0]
        assert 0 < found.low < truth < found.high
    rows = trial(30, 2)
    assert len(fit.contrast(rows.assign(arm="new"), rows.assign(arm="old"), average=True)) == 1


def test_shapes_and_the_agreement_of_summaries():
    fit, new = trial_fit(), trial(3, 1)
    assert fit.quantile([0.1, 0.9], new).shape == fit.exceedance([[10, 20]], new).shape == (3, 2)
    assert fit.mean(new, per_draw=True).shape == (3, 200)
    assert np.shape(fit.mean(ROW)) == np.shape(fit.cdf(20.0, ROW)) == ()
    np.testing.assert_allclose(fit.cdf(fit.quantile([0.1, 0.9], ROW), ROW), [0.1, 0.9], atol=1e-4)
    grid = np.linspace(0, 150, 301)
    assert integrate.trapezoid(fit.exceedance(grid, ROW), grid) == pytest.approx(
        fit.mean(ROW), 0.01
    )
    low, high = fit.mean_interval(new)
    assert np.all((low < fit.mean(new)) & (fit.mean(new) < high))
    assert fit.sample(0, new).shape == (3, 1)


def test_what_is_unknown_widens_a_prediction():
    def width(row):
        return np.diff(np.log(trial_fit().quantile([0.1, 0.9], row))).item()

    with pytest.warns(UserWarning, match="new group"):
        assert width(ROW | {"site": 77}) > 1.1 * width(ROW)
    assert width(ROW | {"dose": None}) > 1.1 * width(ROW)
    with pytest.raises(ValueError, match="lacks the column 'dose'"):
        trial_fit().mean({"does": 1.0, "arm": "old", "noise": 0.0})


@pytest.mark.parametrize("make", [joint_fit, trial_fit])
def test_a_fit_saves_pickles_and_extends(make, tmp_path):
    fit, new = make(), animals(9, 1) if make is joint_fit else trial(9, 1)
    dp.save(tmp_path / "fit.npz", fit)
    for copy in dp.load(tmp_path / "fit.npz"), pickle.loads(pickle.dumps(fit)):
        np.testing.assert_array_equal(copy.log_prob(new), fit.log_prob(new))
        assert copy.summary() == fit.summary()
    assert dp.extend(fit, 4).num_clusters.shape == (2, 104)


def test_the_means_interval_widens_away_from_the_data():
    widths = [np.ptp(np.log(trial_fit().mean_interval(ROW | {"dose": d}))) for d in (0.0, 2.0, 6.0)]
    assert widths == sorted(widths)


def test_one_sample_comes_from_a_draw_that_follows_its_key(monkeypatch):
    predictor, seen = trial_fit()._predictor(), set()
    sample = predictor.sample
    monkeypatch.setattr(predictor, "sample", lambda *a: seen.add(a[2].item()) or sample(*a))
    for key in range(6):
        trial_fit().sample(key, ROW)
    assert len(seen) > 3


def test_a_value_out_of_range_has_no_mass_and_a_warning():
    with pytest.warns(UserWarning, match="row 0 of column 'weight' has 0"):
        assert joint_fit().log_prob(animals(1).assign(weight=0.0)).item() == -np.inf


@long
def test_a_few_zeros_among_correlated_columns_keep_their_mass():
    random = np.random.default_rng(0)
    amounts = random.gamma(6, size=600) * (random.random(600) > 0.07)
    fit = quiet_fit({"v": amounts, "k": random.integers(1, 31, 600), "x": random.normal(size=600)})
    assert fit.cdf(0, column="v") == pytest.approx(np.mean(amounts == 0), abs=0.02)
    assert np.isfinite(
        [fit.log_prob({"v": 0, "k": 0, "x": 0}), fit.mean({"k": 0}, column="x")]
    ).all()


@long
def test_intervals_and_durations_are_filled_in_their_own_form():
    days = pd.to_timedelta(np.random.default_rng(0).integers(1, 90, 60), "D")
    table = pd.DataFrame({"low": days, "high": days + pd.Timedelta(days=7)})
    table.loc[:1, "low"], table.loc[0, "high"] = pd.NaT, pd.NaT
    filled = quiet_fit(table, y="low", censored="high", censoring="interval").impute(table)
    assert filled.low[0] == filled.high[0]
    pd.testing.assert_frame_equal(filled[1:], table[1:])


def test_a_levels_probability_has_a_contrast():
    small, large = {"kind": "small"}, {"kind": "large"}
    found = joint_fit().contrast(small, large, equals="bay", column="home", level=0.99).iloc[0]
    assert found.low < 0.8 < found.high


def test_a_misspelt_column_draws_a_warning():
    with pytest.warns(UserWarning, match="'lenght' but not 'length'"):
        joint_fit().mean({"lenght": 1.0, "kind": "small"}, column="weight")


def test_a_pandas_row_is_one_row_and_dates_in_text_stay_text():
    table = animals(2).assign(seen=["2020-01-05", None])
    assert joint_fit().log_prob(table.iloc[0]) == joint_fit().log_prob(table)[0]
    assert joint_fit().impute(table).seen.str.fullmatch(r"202.-..-..").all()


def test_a_changed_model_refits():
    changed = trial_fit().model.replace(
        weights=dp.weights.Dirichlet(dp.distributions.Gamma(2.0, 400.0))
    )
    assert quiet_fit(trial(), **TRIAL, num_chains=2, model=changed).num_clusters.mean() < 1.5


def fixture_fits():
    """What `format_2_tables.npz` holds, with each fit's scores."""
    table, sizes = with_gaps(animals(64)), {"num_chains": 1, "num_warmup": 40, "num_draws": 2}
    fits = [
        quiet_fit(table, **sizes),
        quiet_fit(table, y="eggs", x=["length", "home"], group="kind", **sizes),
        quiet_fit(animals(64), y=["length", "weight"], weights="fat", **sizes),
    ]
    return [(fit, fit.log_prob(animals(5, 1))) for fit in fits]


def test_format_2_tables_give_their_saved_scores():
    for fit, scores in dp.load(FIXTURE):
        np.testing.assert_allclose(fit.log_prob(animals(5, 1)), scores, 1e-3)


def test_kaplan_meier_matches_scipy():
    table = trial(60).round()
    times, alive = kaplan_meier(table.days, ~table.alive, np.ones(60))
    exact = stats.ecdf(stats.CensoredData.right_censored(table.days, table.alive)).sf
    np.testing.assert_allclose(alive, exact.evaluate(times))


@pytest.mark.parametrize(
    ("picture", "make", "options", "text"),
    [
        ("profiles", joint_fit, {}, "home = =reef"),
        ("effect", trial_fit, {"covariate": "dose"}, "mean days"),
        ("effect", trial_fit, {"covariate": "arm", "quantile": 0.9}, "90% quantile of days"),
        ("effect", trial_fit, {"covariate": "dose", "by": "arm", "exceedance": 9}, "arm = dummy"),
        ("effect", trial_fit, {"covariate": "arm"}, "dummy"),
        ("effect", joint_fit, {"covariate": "seen", "column": "kind"}, "P(kind = small)"),
        ("survival", trial_fit, {"by": "arm"}, "Kaplan-Meier"),
        ("density", trial_fit, {}, "site (rows)"),
        ("densities", joint_fit, {"by": "kind", "column": "eggs"}, "large ("),
    ],
)
def test_pictures_use_the_tables_names(picture, make, options, text):
    figure = Figure()
    getattr(dp.plot, picture)(make(), **options, ax=figure.subplots())
    figure.draw_without_rendering()
    assert any(text in each.get_text() for each in figure.findobj(lambda a: hasattr(a, "get_text")))


@long
@pytest.mark.parametrize("method", [None, "collapsed", "slice"])
def test_counts_repeat_rows(method):
    table = {
        "a": ["u", "u", "v", "v", "v"],
        "b": ["p", "q", "p", "q", "r"],
        "n": [90, 10, 10, 90, 0],
    }
    fit = quiet_fit(table, counts="n", method=method)
    assert fit.probabilities({"a": "u"}, column="b")["p"].item() == pytest.approx(0.9, abs=0.05)
    assert fit.partition()[-1] == -1
    assert {name[-2] for name in list(fit.traces())[1:]} <= set("0123")
    assert fit.clusters()["size"].sum() == 200


@long
def test_survey_weights_give_the_populations_answers():
    random = np.random.default_rng(0)
    values = random.normal(np.where(random.random(8000) < 0.5, -3, 3))
    chances = special.expit(values / 3 - 2.2)
    kept = random.random(8000) < chances
    table = {"y": values[kept], "w": 1 / chances[kept]}
    error = np.sqrt(np.sum((table["w"] * table["y"]) ** 2)) / table["w"].sum()
    assert table["y"].mean() > 10 * error
    fit = quiet_fit(table, weights="w")
    assert abs(fit.mean()) < 3 * error
    assert np.std(fit.mean(per_draw=True)) == pytest.approx(error, rel=0.5)


@long
@pytest.mark.parametrize("double", [False, True])
def test_a_binary_outcome_finds_its_curve(double):
    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, 900)
    chances = special.expit(x**2 - 1.5)
    table = {"x": x, "y": np.where(random.random(900) < chances, "yes", "no")}
    with jax.enable_x64(double):
        found = quiet_fit(table, y="y", x="x").probabilities(table)["yes"]
    assert np.sqrt(np.mean((found - chances) ** 2)) < 0.05


@long
def test_a_changing_spread_is_learned():
    random = np.random.default_rng(0)
    x = random.uniform(0, 1, 500)
    fit = quiet_fit({"x": x, "y": random.normal(3 * x, np.where(x < 0.5, 0.2, 2))}, y="y", x="x")
    spreads = np.diff(fit.quantile([0.16, 0.84], {"x": [0.2, 0.8]}))[:, 0] / 2
    np.testing.assert_allclose(spreads, [0.2, 2], rtol=0.25)


def test_no_chain_starts_with_the_groups_effects_making_up_for_its_clusters():
    random = np.random.default_rng(0)
    table = {"x": random.normal(size=500), "pair": ["a", "b"] * 250}
    table["y"] = table["x"] + random.normal(size=500) + np.arange(500) % 2
    sizes = {"num_chains": 16, "num_warmup": 1, "num_draws": 1}
    values = quiet_fit(table, y="y", x="x", group="pair", **sizes).posterior.draws.component_values
    # In units of the errors' spread, where an atom from the prior lies over 1 out half the time.
    assert abs(values["_effects"].mean(-1) * values["group_spread"]).max() < 1
