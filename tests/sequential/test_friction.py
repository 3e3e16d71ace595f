"""Input as a statistician has it to hand gets a sound answer, or an error with a remedy."""

import jax
import numpy as np
import pandas as pd
import pytest

import dpjax as dp
from dpjax.distributions import Normal

KEY = jax.random.key(3)
SOURCE = Normal(5.0, 2.0)
TABLE = pd.DataFrame(
    {
        "month": [6, 5, 5, 6, 7, 5],
        "heat": pd.array([4, 1, 2, 6, 9, 3], "Int64"),
        "ozone": pd.array([1.5, None, 2.5, 3.0, 1.0, 2.0], "Float64"),
    },
    index=[9, 9, 4, 0, -1, 2],
)
BATCHES = [[1, 2, 3], [4, 6], [9]]
GROUPS = TABLE.groupby("month")
RAGGED = {
    "lists": BATCHES,
    "integer arrays": tuple(np.array(batch, np.uint8) for batch in BATCHES),
    "dict": dict(zip("cba", BATCHES, strict=True)),
    "grouped column": GROUPS["heat"],
    "grouped table": GROUPS[["heat"]],
    "column of lists": GROUPS["heat"].apply(list),
}


def prior():
    return dp.DirichletProcess(SOURCE, 0)


def learner():
    return dp.Learner(prior(), max_samples=8)


def tracker():
    return dp.Tracker(learner(), 1, capacity=16)


@pytest.mark.parametrize("samples", [TABLE["heat"], TABLE[["heat"]]], ids=["column", "table"])
def test_a_column_is_read_in_row_order(samples):
    runs = learner().learn_from(samples), learner().learn_online(samples)
    for posterior in prior().update(samples), *(run.posterior for run in runs):
        assert posterior.atoms[:6].tolist() == [4, 1, 2, 6, 9, 3]


def test_a_table_gives_its_rows_and_not_its_column_numbers():
    table = pd.DataFrame([[1, 2, 3], [4, 5, 9]])
    assert learner().learn_online(table[[2]]).posterior.atoms[:2].tolist() == [3, 9]
    for path in tracker().track_from(table), tracker().track_online(table):
        np.testing.assert_allclose(path.mean, [2, 4], rtol=1e-6)


@pytest.mark.parametrize("batches", RAGGED.values(), ids=RAGGED)
def test_ragged_batches_need_no_padding(batches):
    for path in tracker().track_from(batches), tracker().track_online(batches):
        assert path.num_samples.tolist() == [3, 2, 1]
        np.testing.assert_allclose(path.mean, [2, 16 / 5, 25 / 6], rtol=1e-6)


def test_empty_batches_and_padding_with_missing_entries():
    assert tracker().track_from([[1, 2, 3], [], [9]]).num_samples.tolist() == [3, 0, 1]
    wide = pd.DataFrame([[1, 2, 3], [4, 6, None], [9, None, None]], dtype="Int64")
    assert tracker().track_from(wide, wide.count(axis=1)).num_samples.tolist() == [3, 2, 1]


def test_groups_are_scored_and_tuned_as_padded_batches_are():
    expected = tracker().score([[1, 2, 3], [4, 6, 0], [9, 0, 0]], [3, 2, 1])
    np.testing.assert_array_equal(tracker().score(GROUPS["heat"]).crps, expected.crps)
    with pytest.raises(ValueError, match="no samples after the first 3 intervals"):
        dp.tune(tracker(), GROUPS["heat"], skip=3)


@pytest.mark.parametrize(
    "call",
    [
        lambda key: learner().learn(key, SOURCE).posterior.atoms,
        lambda key: tracker().track(key, SOURCE, 2).mean,
        lambda key: prior().sample(key, 3),
        lambda key: prior().draw(key).atoms,
        lambda key: dp.replicate(jax.random.normal, key, 2),
    ],
    ids=["learn", "track", "sample", "draw", "replicate"],
)
def test_a_seed_stands_for_its_key(call):
    np.testing.assert_array_equal(call(3), call(KEY))


def test_summaries_of_tuples_columns_and_groups():
    assert dp.summarize((1, 3)).mean == 2
    assert dp.summarize(TABLE["heat"]).mean == pytest.approx(25 / 6)
    by_month = dp.summarize(TABLE[TABLE["month"] < 7].groupby("month")["heat"])
    assert {month: each.mean for month, each in by_month.items()} == {5: 2, 6: 5}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dp.DirichletProcess(TABLE["heat"]), r"give samples to \.update"),
        (lambda: prior().update(TABLE[["ozone"]]), r"sample \[1\] is nan.*dropna"),
        (lambda: prior().update(pd.DataFrame({"day": pd.date_range("2020", periods=2)})), "'day'"),
        (lambda: prior().update(iter([1, 2])), r"list\(samples\)"),
        (lambda: learner().learn(KEY, TABLE["heat"]), "_from method"),
        (lambda: learner().learn(KEY, (1, 2)), "_from method"),
        (lambda: learner().learn_from(GROUPS["heat"]), "Tracker.track_from"),
        (lambda: tracker().track(KEY, GROUPS["heat"]), "_from method"),
        (lambda: tracker().track_from(TABLE["heat"]), "reshape or groupby"),
        (lambda: tracker().track_online(TABLE["heat"]), "reshape or groupby"),
        (lambda: tracker().track_from(GROUPS), "select the columns"),
        (lambda: tracker().track_from(GROUPS["ozone"]), r"sample \[0, 0\] is nan.*dropna"),
        (lambda: tracker().track_from(BATCHES, [3, 2, 1]), "need no lengths"),
        (lambda: dp.tune(learner(), BATCHES), r"dpjax\.Tracker\(learner"),
        (lambda: dp.tune(tracker(), BATCHES, skip=1.0), "skip must be a plain integer"),
        (lambda: dp.summarize([1, None, 3]), "not finite in replication 1"),
        (lambda: dp.summarize(["1", "2"]), "must be a number"),
        (lambda: dp.replicate(KEY, jax.random.normal, 2), "the function comes first"),
        (lambda: dp.replicate(jax.random.normal, KEY, 2, grid=TABLE), "grid must be a dict"),
        (lambda: dp.replicate(lambda key: float(jax.random.normal(key)), KEY, 2), "use jax.numpy"),
    ],
)
def test_a_refusal_names_its_remedy(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
