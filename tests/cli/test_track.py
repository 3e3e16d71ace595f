import datetime

import numpy as np
import pytest

VALUES = np.random.default_rng(0).normal(size=3000)
DAYS = [datetime.date(2024, 1, 1) + datetime.timedelta(days) for days in range(60)]


def table(labels, values=VALUES, header="day,x"):
    rows = [f"{label},{value!r}" for label, value in zip(labels, values.tolist(), strict=False)]
    return "\n".join([header, *rows])


def field(result, name):
    return [interval[name] for interval in result["intervals"]]


def assert_weighted(result, batches, factor):
    """Each interval against its samples' exact weights, at concentration 0."""
    values, weights = np.zeros(0), np.zeros(0)
    for batch, interval in zip(batches, result["intervals"], strict=True):
        values, weights = np.append(values, batch), np.append(factor * weights, np.ones(len(batch)))
        assert interval["num_samples"] == len(batch)
        assert interval["concentration"] == pytest.approx(weights.sum())
        assert interval["mean"] == pytest.approx(np.average(values, weights=weights))
        slack = interval["cdf_error"] + 1e-9
        for probability, quantile in interval["quantiles"].items():
            assert np.average(values < quantile, weights=weights) <= float(probability) + slack
            assert np.average(values <= quantile, weights=weights) >= float(probability) - slack


@pytest.mark.parametrize("factor", [0, 0.9])
def test_batches_use_every_row(cli, write, factor):
    options = ["--batch", 7, "--forgetting", factor, "--concentration", 0]
    result = cli.json("track", write(VALUES), *options)
    assert_weighted(result, np.split(VALUES, range(7, 3000, 7)), factor)
    assert (result["forgetting"], result["num_samples"]) == (factor, 3000)
    assert result["intervals"][-1]["label"] == "2997-3000"
    assert result["cdf_error"] < 0.01


def test_uneven_intervals(cli, write):
    labels = ["b"] * 3 + ["a"] * 2990 + ["c"] * 7
    options = ["--by", "day", "--concentration", 0, "--capacity", 1024]
    result = cli.json("track", write(table(labels)), *options)
    assert field(result, "label") == ["b", "a", "c"]
    assert_weighted(result, np.split(VALUES, [3, 2993]), 0.9)


def test_periods_keep_their_gaps_and_skip_empty_cells(cli, write):
    path = write("day,x\n03/04/24,3\n05/01/24,1\n06/01/24,\n07/01/24,-2\n")
    options = ["--by", "day", "--period", "month", "--date-format", "%d/%m/%y"]
    result = cli.json("track", path, *options, "--concentration", 0)
    assert field(result, "label") == ["2024-01", "2024-02", "2024-03", "2024-04"]
    assert_weighted(result, [[1, -2], [], [], [3]], 0.9)
    assert "skipped 1 empty cell" in cli.err
    assert "2 intervals had no samples" in cli.err


def test_the_default_prior_lets_go_of_the_start(cli, write):
    values = VALUES + np.linspace(0, 300, 3000)
    free = cli.json("track", write(values), "--batch", 5, "--concentration", 0)
    result = cli.json("track", write(values), "--batch", 5)
    assert result["prior"]["chosen_from"] == 30
    spread = free["quantiles"]["0.95"] - free["quantiles"]["0.05"]
    assert result["mean"] == pytest.approx(free["mean"], abs=spread / 100)
    assert result["quantiles"] == pytest.approx(free["quantiles"], abs=spread / 20)


def test_a_heavy_prior_is_pointed_out(cli, write):
    cli.json("track", write(VALUES[:500]), "--batch", 5, "--prior=normal:0,100")
    assert "the prior holds 2.0% of the weight" in cli.err


def test_a_threshold_leaves_rows_unused(cli, write):
    arguments = ["track", write(VALUES), "--batch", 500, "--threshold", 0.03, "--forgetting", 0.5]
    result = cli.json(*arguments)
    counts = field(result, "num_samples")
    assert all(field(result, "stopped"))
    assert 30 <= counts[0] < 500
    assert counts[0] > max(counts[1:])
    assert f"{sum(counts):,} of 3,000 samples" in cli.text(*arguments)


def test_readable_output_stays_short(cli, write):
    lines = cli.text("track", write(VALUES), "--batch", 2).splitlines()
    assert len(lines) < 33
    assert "1,500 intervals, using all 3,000 samples" in lines[0]
    assert any(line.startswith("2999-3000") for line in lines)


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%Y-%m-%dT00:00:00Z"])
def test_batches_take_the_date_of_their_last_sample(cli, write, form):
    result = cli.json("track", write(table(day.strftime(form) for day in DAYS)), "--batch", 30)
    assert field(result, "date") == ["2024-01-30", "2024-02-29"]


@pytest.mark.parametrize(
    ("labels", "note"),
    [
        (DAYS[::-1], "time runs backward"),
        (["01/02/2024", "03/04/2024"], "--date-format"),
        (["2024-01-01", "soon"], "'soon' is not a date"),
    ],
)
def test_doubtful_dates_are_left_off_aloud(cli, write, labels, note):
    result = cli.json("track", write(table(labels)), "--batch", 1)
    assert set(field(result, "date")) == {None}
    assert note in cli.err


def test_users_text_stays_text(cli, write, tmp_path):
    path = write(table(["$\\oops$", "a\x1b[31mb"], header="$\\a$,$\\b$"))
    text = cli.text("track", path, "--by", "$\\a$", "--plot", tmp_path / "out.svg")
    picture = (tmp_path / "out.svg").read_text()
    assert "\x1b" not in text + picture
    assert all(name in picture for name in ("$\\oops$", "$\\a$", "$\\b$"))


@pytest.mark.parametrize(("size", "tick"), [(2, "Feb"), (60, "29")])
def test_the_fan_has_dates(cli, write, tmp_path, size, tick):
    cli.text("track", write(table(DAYS)), "--batch", size, "--plot", tmp_path / "out.svg")
    assert f"{tick} -->" in (tmp_path / "out.svg").read_text()
