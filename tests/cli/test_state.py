import datetime
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import dpjax as dp

VALUES = np.random.default_rng(0).normal(size=400)
HOURS = [datetime.datetime(2024, 1, 1) + datetime.timedelta(hours=7 * n) for n in range(400)]
DAYS = [datetime.date(2024, 1, 1) + datetime.timedelta(n) for n in range(400)]
FIXTURE = Path(__file__).with_name("state_1.npz")
FIXTURE_OPTIONS = ["--batch", 50, "--threshold", 0.03, "--forgetting", 0.5]
FIXTURE_VALUES = np.arange(200) * 37 % 101 / 10


def rows(labels, values=VALUES):
    return [f"{label},{value!r}" for label, value in zip(labels, values.tolist(), strict=False)]


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state.npz"


@pytest.fixture
def day(write, state):
    """The arguments that continue the tracker with some rows, or with bare numbers."""

    def day(content):
        if isinstance(content, list):
            return "track", write("\n".join(["t,x", *content])), "--state", state
        return "track", write(content), "--state", state

    return day


@pytest.mark.parametrize(
    ("lines", "cuts", "options"),
    [
        (rows(DAYS), [100, 103, 104, 140], "--batch 7"),
        (rows(DAYS), [1, 2, 12, 45], "--batch 5"),
        (rows(DAYS), [130], "--batch 50 --threshold 0.03 --forgetting 0.5"),
        (rows(DAYS), [130], "--batch 20 --change-probability 0.01"),
        (rows(HOURS), [100, 101], "--by t --period week"),
        (rows(DAYS[:50] + DAYS[200:]), [50], "--by t --period month"),
        (rows(n // 30 for n in range(400)), [100, 270], "--by t"),
        (rows(f"lot {n // 30}" for n in range(400)), [100, 270], "--by t"),
        ([*rows(DAYS[:50]), f"{DAYS[60]},", *rows(DAYS[50:70])], [51], "--by t --period day"),
    ],
    ids=["batch", "tiny", "rule", "adaptive", "week", "gap", "number", "text", "blank"],
)
@pytest.mark.long
def test_files_in_turn_equal_the_files_joined(cli, day, lines, cuts, options):
    options = ["--column", "x", *options.split()]
    joined = cli.json(*day(lines)[:2], *options)
    intervals = {}
    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        result = cli.json(*day(lines[start:end]), *([] if start else options))
        intervals |= {interval["label"]: interval for interval in result["intervals"]}
    assert result["prior"] == joined["prior"]
    assert result["state"]["num_samples"] == joined["num_available"]
    assert result["state"]["num_intervals"] == len(joined["intervals"])
    # Intervals reported before the prior was settled had another prior.
    settled = joined["intervals"][3 if cuts[0] < 30 else 0 :]
    assert [intervals[interval["label"]] for interval in settled] == settled


@pytest.mark.long
def test_buffers_grow_for_a_far_larger_file(cli, day):
    values = np.random.default_rng(1).normal(size=6100)
    options = ["--batch", 500, "--threshold", 1e-6, "--forgetting", 1]
    joined = cli.json(*day(values)[:2], *options)
    first = cli.json(*day(values[:510]), *options)
    second = cli.json(*day(values[510:]))
    assert second["capacity"] > first["capacity"]
    assert second["intervals"] == joined["intervals"][1:]
    assert second["state"]["num_carried"] == 10


@pytest.mark.parametrize(
    ("first", "second", "options", "message"),
    [
        (np.zeros(40), np.zeros(40), "--batch 7", "this file"),
        (VALUES[:100], VALUES[:200], "--batch 7", "first 100 samples"),
        (VALUES[:100], VALUES[90:200], "--batch 7", "first 10 samples"),
        (rows(DAYS)[:100], rows(DAYS)[99:], "--batch 7", "first 1 sample"),
        (rows(DAYS)[:100], rows(DAYS)[20:30], "--batch 7", "up to 2024-04-09"),
        (rows(HOURS)[:90], rows(HOURS)[88:], "--by t --period month", "line 2"),
        (rows("ab" * 20), rows("ac", VALUES[50:]), "--by t", "interval 'a'"),
    ],
)
def test_repeated_rows_are_refused(cli, day, state, first, second, options, message):
    before = cli.json(*day(first), *options.split())["state"]["num_samples"]
    content = state.read_bytes()
    assert message in cli.error(*day(second))
    assert state.read_bytes() == content
    after = cli.json(*day(second), "--allow-overlap")["state"]
    assert after["num_samples"] == before + len(second)


def test_a_match_that_may_be_chance_is_counted_aloud(cli, day):
    cli.json(*day(np.tile([0, -1, -1], 20)), "--batch", 7)
    assert cli.json(*day(np.tile([-1, 0, 0], 20)))["state"]["num_samples"] == 120
    assert "starts as the last one ended" in cli.err


def test_options_may_be_repeated_but_not_contradicted(cli, day, write, state):
    prior = cli.json(*day(rows(DAYS[:100])), "--batch", 7, "--forgetting", 0.8)["prior"]
    for conflict in [
        "--batch 8",
        "--by t",
        "--prior normal:5,5",
        "--concentration 3",
        "--threshold 0.1",
        "--change-probability 0.1",
    ]:
        assert f"{conflict} " in cli.error(*day(VALUES[100:]), *conflict.split()).replace(".0", "")
    assert "--column 'x'" in cli.error("track", write("y\n1\n"), "--state", state)
    same = ["--batch", 7, "--prior", prior["base"], "--concentration", prior["concentration"]]
    result = cli.json(*day(VALUES[100:200]), *same, "--forgetting", "auto")
    assert (result["forgetting"], result["prior"]) == (0.8, prior)
    assert "has seen 300 samples" in cli.text(*day(VALUES[200:300]), "--forgetting", 0.5)
    assert "replaces the saved 0.8" in cli.err
    assert cli.json(*day(VALUES[300:]))["forgetting"] == 0.5


def test_a_failed_run_saves_nothing(cli, day, state):
    assert "--batch --by" in cli.error(*day(VALUES))
    assert "oops" in cli.error(*day("x\n1\n2\noops\n"), "--batch", 7)
    assert not state.exists()
    missing = state.parent / "missing"
    assert "no folder" in cli.error("track", missing, "--batch", 7, "--state", missing / "state")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "damaged"),
        (b"x\n1\n", "damaged"),
        ([1, 2], "not from `dpjax track`"),
        ({"format": "dpjax track", "version": 1}, "damaged"),
        ({"format": "dpjax track", "version": 2}, "upgrade"),
    ],
)
def test_other_files_are_left_alone(cli, day, state, content, message):
    state.write_bytes(content) if isinstance(content, bytes) else dp.save(state, content)
    before = state.read_bytes()
    assert message in cli.error(*day(VALUES), "--batch", 7)
    assert state.read_bytes() == before


def test_a_file_of_the_first_format_continues(cli, day, state):
    """The fixture is the state after the first 130 of its values, with its options."""
    joined = cli.json(*day(FIXTURE_VALUES)[:2], *FIXTURE_OPTIONS)
    shutil.copy(FIXTURE, state)
    result = cli.json(*day(FIXTURE_VALUES[130:]))
    for interval, expected in zip(result["intervals"], joined["intervals"][2:], strict=True):
        assert interval.pop("quantiles") == pytest.approx(expected.pop("quantiles"))
        # The file holds no window of past intervals, so the evidence of a change starts afresh.
        del interval["change_probability"], expected["change_probability"]
        assert interval == pytest.approx(expected)
    with jax.enable_x64(True):
        assert dp.load(state).keys() == {*dp.load(FIXTURE), "closed", "model"}
