"""Types, scales and refusals. Nothing here runs a sampler."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import integrate, stats

import dpjax as dp
from dpjax.data.schema import Variable, inferred_type, is_identifier
from dpjax.data.sheets import Sheet
from dpjax.families.tables.choosing import best_scale
from dpjax.families.tables.intervals import truncated
from dpjax.families.tables.normals import Normals
from dpjax.families.tables.roles import Roles
from dpjax.families.tables.scales import HalfLine, Levels, Scale, UnitInterval
from tests.families.tables.data import animals, with_gaps

RANDOM, INF, NAN = np.random.default_rng(0), np.inf, np.nan
TABLE = {"a": RANDOM.normal(size=40), "b": RANDOM.normal(size=40), "c": ["u", "v"] * 20}


def cells(values, name="a"):
    return Sheet({name: values}).cells(name)


def roles_of(table, y=None, censored=None, censoring="right"):
    return Roles.of(Sheet(table), y, None, None, None, censored, censoring, [])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (RANDOM.normal(size=50), "real"),
        (RANDOM.lognormal(size=50), "positive"),
        (RANDOM.integers(3000, 5000, 50), "positive"),
        (RANDOM.random(50), "proportion"),
        (RANDOM.poisson(1.0, 50), "count"),
        ([0, 1, None] * 9, "binary"),
        ([True, False, None], "binary"),
        (["yes", "no", "NA", " no "], "binary"),
        (["a", "b", "none"], "category"),
        (["1", "2", "3+"] * 9, "category"),
        (["007", "008", "9"], "category"),
        ([1, 2, 3, 4, 5] * 9, "ordinal"),
        (["-1.5", "NA", "2"], "real"),
        ([decimal.Decimal("-1.5"), 2, 3], "real"),
        (["2024-01-31", "2024-02-01T10:00", None], "date"),
        ([datetime.date(2024, 1, 1), pd.NaT], "date"),
        (pd.Series(pd.Categorical([3, 1, 2])), "category"),
        (pd.Series(pd.Categorical(list("abc"), list("cab"), ordered=True)), "ordinal"),
        (pd.Series([-1, None, 5], dtype="Int64"), "real"),
    ],
)
def test_types_are_inferred(values, expected):
    assert inferred_type(cells(values), is_modelled=True) == expected


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("n", range(1, 31), True),
        ("who", [f"p{i}" for i in range(30)], True),
        ("patient_id", [7, 7, 9, 12] * 5, True),
        ("year", range(1990, 2020), False),
        ("lipid", RANDOM.permutation(30) + 100, False),
        ("when", [f"2024-01-{day:02}" for day in range(1, 31)], False),
    ],
)
def test_identifiers(name, values, expected):
    assert is_identifier(cells(list(values), name)) == expected


def test_counted_rows_are_judged_as_the_long_table():
    sheet = Sheet({"k": np.arange(7), "score": [1, 2, 3, 4, 5, 5, 5]})
    roles = Roles.of(sheet, None, None, None, None, None, "right", [], np.full(7, 9))
    assert [each.type for each in roles.variables] == ["count", "ordinal"]


def test_a_censored_columns_range_is_not_that_of_its_records():
    table = {"t": [0.2, 0.8, 0.8], "visit": [0, 3, 6], "f": [0, 1, 1], "next": [3, 6, None]}
    assert roles_of(table, "t", "f")["t"].type == "positive"
    assert roles_of(table, "visit", "next", "interval")["visit"].type == "positive"


def test_spellings_of_a_level():
    assert len(roles_of({"a": ["caf\u00e9", "cafe\u0301", "tea"]})["a"].levels) == 2
    with pytest.warns(UserWarning, match="'TEA.' and 'tea' count as different levels of 'a'"):
        roles_of({"a": ["TEA.", "tea", "milk"]})


def test_an_identifier_is_left_out_with_a_warning():
    with pytest.warns(UserWarning, match="'id' looks like an identifier"):
        assert roles_of(TABLE | {"id": np.arange(40)}).names == ("a", "b", "c")


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, dict])
def test_every_kind_of_frame_reads_alike(convert):
    table = with_gaps(animals(60))
    roles = roles_of(table)
    expected, found = (roles.read(Sheet(each), roles.names) for each in (table, convert(table)))
    np.testing.assert_equal(found.values, expected.values)


def test_an_unseen_level_names_the_nearest():
    roles = roles_of({"town": ["Oslo", "Bergen", "Bodo"]})
    with pytest.warns(UserWarning, match="row 1 of column 'town' has 'bergn'.*nearest is 'Bergen'"):
        assert roles.read(Sheet({"town": ["Oslo", "bergn"]}), []).values["town"].tolist() == [2, -1]


@pytest.mark.parametrize(
    ("censoring", "flags", "expected"),
    [
        ("right", [1, 0, None], [[1.5, 2.5, -INF], [INF, 2.5, INF]]),
        ("event", ["no", "YES", "no"], [[1.5, 2.5, -INF], [INF, 2.5, INF]]),
        ("left", [True, False, False], [[-INF, 2.5, -INF], [1.5, 2.5, INF]]),
        ("interval", [INF, 3.0, 4.0], [[1.5, 2.5, -INF], [INF, 3, 4]]),
    ],
)
def test_censoring_gives_bounds(censoring, flags, expected):
    table = {"t": [1.5, 2.5, NAN], "f": flags}
    found = roles_of(table, "t", "f", censoring).read(Sheet(table), ["t"])
    np.testing.assert_array_equal(found.bounds["t"], expected)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"a": [*TABLE["a"][:-1], INF]}, {}, "row 39 of column 'a' has inf"),
        ({"a": [*TABLE["a"][:-1], 1e30]}, {}, "row 39 of column 'a' has 1e.30"),
        ({"a": ["?", *TABLE["a"][1:]]}, {}, "row 0 of column 'a' has '.', which is not a number"),
        ({"a": [[1]] * 40}, {}, "row 0 of column 'a'.*not a number, a date or text"),
        ({"a": [f"${i}.50" for i in range(40)]}, {"y": "a"}, "row 0 of column 'a'.*with a unit"),
        ({"a": [f"1/2/20{i:02}" for i in range(40)]}, {"y": "a"}, "row 0 of column 'a'.*ISO"),
        ({"a": [1.0]}, {}, "equally long"),
        ({}, {"types": {"a": "count"}}, "row 0 of column 'a'.*0, 1, 2"),
        ({}, {"types": {"a": "float"}}, "must be one of real"),
        ({}, {"types": {"c": "ordinal"}}, "list them in order"),
        ({}, {"types": {"c": ["u", "w"]}}, "row 1 of column 'c' has 'v'"),
        ({}, {"y": "aa"}, "nearest that it has is 'a'"),
        ({}, {"x": "a"}, "no outcome"),
        ({}, {"y": "a", "x": ["a"]}, "'a' is named twice"),
        ({}, {"censored": "c"}, "needs one outcome"),
        ({}, {"y": "a", "censored": "c"}, "row 0 of column 'c' has 'u'.*true or false"),
        ({"f": [None, 1] * 20}, {"y": "a", "censored": "f"}, "row 0 of column 'f' is empty"),
        ({}, {"y": "a", "censored": "b", "censoring": "interval"}, "column 'b'.*below its lower"),
        ({}, {"weights": "a"}, "row 1 of column 'a'.*above 0"),
        ({}, {"counts": "a"}, "row 0 of column 'a'.*whole number"),
        ({"b": [None] * 40}, {"y": "b"}, "'b' is empty"),
        ({f"x{i}": TABLE["a"] for i in range(126)}, {}, "129 columns.*limit of 128"),
        ({}, {"model": dp.Mixture(dp.weights.Dirichlet(), dp.components.Normal())}, "fit.model"),
    ],
)
def test_bad_input_is_named(changes, options, message):
    with pytest.raises(ValueError, match=message):
        dp.fit(0, TABLE | changes, **options)


def test_too_many_levels_are_refused():
    with pytest.raises(ValueError, match="'a' has 1,001 levels"):
        dp.fit(0, {"a": [f"level {i % 1001}" for i in range(3003)]})


CONTINUOUS = {
    "real": (Scale(1.0, 2.0), -INF, INF),
    "positive": (HalfLine(-1.0, 1.0, 3.0), 0, INF),
    "with zeros": (HalfLine(-1.0, 1.0, 3.0, 0.5), 0, INF),
    "closed": (UnitInterval(0.0, 2.0, 0.1), 0, 1),
}
PART = Normals(np.log([[[0.3, 0.7]]]), np.array([-1.0, 0.5]), np.array([0.5, 1.0]), False)


@pytest.mark.parametrize(("scale", "low", "high"), CONTINUOUS.values(), ids=CONTINUOUS)
def test_a_scale_keeps_its_mass_in_range_and_has_its_mean(scale, low, high):
    def density(y):
        return PART.density(scale, np.array([y], float)).item()

    edges = [end for end in (low, high) if np.isfinite(end)]
    total, mean = (
        integrate.quad(lambda y, p=power: y**p * density(y), low, high, epsabs=1e-4)[0]
        + sum(end**power * density(end) for end in edges)
        for power in (0, 1)
    )
    assert total == pytest.approx(1, abs=1e-3)
    assert PART.mean(scale).item() == pytest.approx(mean, rel=3e-3)
    assert not edges or density(-0.1) == 0


@pytest.mark.parametrize(
    ("scale", "values"),
    [
        (HalfLine(0.0, 2.0, 9.0, 1.0, True), np.arange(200.0)),
        (Levels.of(Variable("a", "ordinal", tuple("abc")), np.array([-1.0, 1.0])), np.arange(3.0)),
    ],
)
def test_discrete_summaries_agree_with_the_masses(scale, values):
    many = PART.at(np.zeros(len(values), int))
    masses = many.density(scale, values)[:, 0]
    np.testing.assert_allclose(many.tail(scale.through(values), 1.0)[:, 0], masses.cumsum(), 1e-4)
    assert masses.sum() == pytest.approx(1, abs=1e-4)
    assert PART.mean(scale).item() == pytest.approx(masses @ values, rel=1e-3)
    for share in 0.1, 0.5, 0.99:
        found = scale.outward(PART.quantile(share, per_draw=False)).item()
        assert found == values[np.searchsorted(masses.cumsum(), share)]


def test_the_scale_suits_the_data():
    def skew(values):
        return stats.skew(best_scale(Variable("a", "positive"), values, None).latent(values))

    assert abs(skew(RANDOM.lognormal(size=2000))) < 0.25
    assert abs(skew(RANDOM.normal(50, 12, 2000))) < 0.25


def test_a_mean_keeps_a_small_spread_at_a_large_offset():
    scale = best_scale(Variable("a", "positive"), 1.7e9 + RANDOM.normal(0, 30, 200), None)
    assert PART.mean(scale).item() == pytest.approx(scale.outward(0.05), abs=30 * 3e-3)


def test_truncated_moments_on_the_host():
    ends = np.array([[-INF, 0.5, 9.0], [0.0, 2.0, INF]])
    found, exact = truncated(ends, np.ones(3), 4.0), stats.truncnorm(*(ends - 1) / 2, 1, 2)
    np.testing.assert_allclose([found.mean, found.variance], exact.stats(), 1e-6)
