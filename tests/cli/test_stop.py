import os
import sys

import numpy as np
import pytest
from scipy import stats

import dpjax as dp
from dpjax.cli.stop import command
from dpjax.cli.stop import result as result_module
from dpjax.data.files import pipe as pipe_module

NORMAL = np.random.default_rng(0).normal(size=4096)
LINES = [f"{value!r}\n" for value in NORMAL.tolist()]


@pytest.fixture
def trickle(monkeypatch):
    """Deliver standard input a few bytes at a time, with a pause after each piece."""

    def trickle(size):
        read = os.read
        monkeypatch.setattr(pipe_module.os, "read", lambda descriptor, _: read(descriptor, size))
        monkeypatch.setattr(pipe_module.select, "select", lambda *_: ([], [], []))

    return trickle


def test_it_agrees_with_the_library(cli, write, float64):
    result = cli.json("stop", write(NORMAL), "--prior=normal:1,2", "--concentration", 3)
    prior = dp.DirichletProcess(dp.distributions.Normal(1.0, 2.0), 3.0)
    run = dp.Learner(prior, dp.stopping.PredictiveKL(0.01, 30)).learn_from(NORMAL, trace=True)
    count = result["num_samples"]
    assert (count, result["stopped"], result["ended_by"]) == (run.num_samples, True, "rule")
    assert result["mean"] == pytest.approx((3 + NORMAL[:count].sum()) / (3 + count), rel=1e-12)
    for probability, value in result["quantiles"].items():
        cdf = (3 * stats.norm.cdf(value, 1, 2) + np.sum(NORMAL[:count] <= value)) / (3 + count)
        low, high = result["quantile_intervals"][probability]
        assert cdf == pytest.approx(float(probability), abs=1 / count)
        assert low < value < high
    ends = run.posterior.quantile_interval([float(each) for each in result["quantiles"]])
    assert list(result["quantile_intervals"].values()) == pytest.approx(np.transpose(ends))


def test_the_chosen_prior_is_named_and_repeats_the_run(cli, write):
    path = write(NORMAL)
    chosen, text = cli.json("stop", path), cli.text("stop", path)
    given = cli.json("stop", path, "--prior", chosen["prior"]["base"])
    assert given | {"prior": chosen["prior"]} == chosen
    assert f"{chosen['prior']['base']}, chosen from the first 30 samples" in text
    assert f"Stopped after {chosen['num_samples']} samples" in text
    assert "95% credible interval" in text


@pytest.mark.parametrize(("offset", "unit"), [(1e9, 1), (0, 1e-100), (0, 1e100)])
def test_units_and_offset_change_nothing(cli, write, offset, unit):
    plain, moved = (cli.json("stop", write(values)) for values in (NORMAL, offset + unit * NORMAL))
    assert moved["num_samples"] == pytest.approx(plain["num_samples"], abs=1)
    assert (moved["mean"] - offset) / unit == pytest.approx(plain["mean"], abs=0.01)


def test_the_mean_to_a_tolerance_beyond_the_first_buffer(cli, write, pipe):
    values = np.random.default_rng(2).normal(size=20_000)
    options = ["--tolerance", 0.02, "--level", 0.9]
    result = cli.json("stop", write(values), *options)
    counts = np.arange(1, len(values) + 1)
    variances = np.cumsum(values**2) / counts - (np.cumsum(values) / counts) ** 2
    half_widths = stats.norm.ppf(0.95) * np.sqrt(variances / (counts + 1))
    assert result["num_samples"] == counts[(half_widths <= 0.02) & (counts >= 30)][0] > 4096
    assert result["prior"]["concentration"] == 0
    assert cli.json("stop", pipe(values), *options) == result


@pytest.mark.long
def test_a_quantile_to_a_tolerance(cli, write):
    options = ["--quantile", 0.9, "--tolerance", 0.1, "--probabilities", "0.1,0.2,0.3,0.4"]
    result = cli.json("stop", write(NORMAL), *options)
    low, high = result["quantile_intervals"]["0.9"]
    assert result["stopped"]
    assert 0.1 < high - low <= 0.2
    assert "the 90% quantile to within 0.1" in cli.text("stop", write(NORMAL), *options)


@pytest.mark.parametrize("count", [1, 2, 100])
def test_running_out_is_said_plainly(cli, write, count):
    result = cli.json("stop", write(NORMAL[:count]))
    assert (result["num_samples"], result["stopped"], result["ended_by"]) == (count, False, "data")
    assert result["mean"] == pytest.approx(NORMAL[:count].mean(), abs=0.01)
    assert "the data ran out" in cli.text("stop", write(NORMAL[:count]))


@pytest.mark.parametrize("values", [[1200.0], [0.0], [5.0, 5.0, 5.0]])
@pytest.mark.parametrize("options", ["", "--tolerance 1", "--tolerance 1 --prior normal:0,9"])
def test_samples_with_no_spread_give_no_interval(cli, write, values, options):
    arguments = ["stop", write(values), *options.split()]
    result = cli.json(*arguments)
    assert result["mean"] == pytest.approx(values[0])
    for interval in result["mean_interval"], *result["quantile_intervals"].values():
        assert interval == [None, None]
    assert "undefined" in cli.text(*arguments)
    assert "nothing of the spread" in cli.err


def test_few_samples_take_their_width_from_a_given_prior_or_get_a_note(cli, write):
    assert np.ptp(cli.json("stop", write([3.0]), "--prior=normal:0,10")["mean_interval"]) > 10
    assert "too narrow" in cli.json("stop", write(NORMAL[:3]))["notes"][-1]


@pytest.mark.parametrize(
    ("content", "mean", "note"),
    [
        ("loss\n1\n3\n", 2, "passed over line 1"),
        ("Second run\n\nloss\n1\n3\n", 2, "passed over lines 1 to 3"),
        ("1\nNaN\n3\n", 2, "line 2: read 'NaN' as missing"),
        ("1.250\n2.750\n", 2, "only 2 samples"),
        ("710\n1.500\n0.5\n", 712 / 3, "only 3 samples"),
    ],
)
def test_a_pipe_is_read_like_a_file(cli, pipe, write, content, mean, note):
    for source in write(content), pipe(content):
        result = cli.json("stop", source, "--tolerance", 1)
        assert result["mean"] == pytest.approx(mean)
    assert note in " ".join(result["notes"])


def test_limits_on_the_samples(cli, pipe, monkeypatch):
    result = cli.json("stop", pipe("".join(LINES[:10]) + "oops\n"), "--max-samples", 10)
    assert (result["num_samples"], result["ended_by"]) == (10, "max_samples")
    for module in command, result_module:
        monkeypatch.setattr(module, "SAMPLE_LIMIT", 50)
    assert "not met within the limit of 50 samples" in cli.text("stop", pipe(NORMAL))


def test_a_constant_start_is_waited_out(cli, write):
    result = cli.json("stop", write(np.append(np.zeros(100), NORMAL)), "--tolerance", 0.05)
    assert result["prior"]["chosen_from"] == 130
    assert result["stopped"]
    assert np.ptp(result["mean_interval"]) > 0


def test_a_constant_stream_and_ties_are_pointed_out(cli, write):
    result = cli.json("stop", write(np.full(2000, 7.0)))
    assert (result["num_samples"], result["stopped"], result["mean"]) == (1000, True, 7)
    assert set(result["quantiles"].values()) == {7}
    assert "all 1,000 samples are equal" in cli.err
    cli.json("stop", write(NORMAL.round()))
    assert "repeat earlier ones" in cli.err


def test_samples_outside_the_prior_are_counted(cli, write):
    result = cli.json("stop", write(NORMAL), "--prior=uniform:-100,1")
    assert result["num_unscored"] == np.sum(NORMAL[: result["num_samples"]] >= 1) > 0
    assert f"could not score {result['num_unscored']} samples" in cli.err


def test_a_prior_with_no_mean(cli, write):
    arguments = ["stop", write(NORMAL), "--prior=cauchy:0,1"]
    result = cli.json(*arguments)
    assert (result["mean"], result["mean_interval"]) == (None, [None, None])
    assert "undefined" in cli.text(*arguments)
    assert "no finite variance" in cli.error(*arguments, "--tolerance", 1, "--concentration", 1)


def test_the_table_options_reach_the_reader(cli, write):
    path = write("Title\nrun;x\n1;1,5\n2;\n3;-2,5\n")
    result = cli.json("stop", path, "--column", "X", "--skip-lines", 1, "--decimal-comma")
    assert (result["num_samples"], result["num_skipped"], result["mean"]) == (2, 1, -0.5)
    assert "skipped 1 empty cell" in cli.err
    assert "line 3, column 'x': 1e+200 is beyond" in cli.error("stop", write("x\n1\n1e200\n"))


@pytest.mark.parametrize("size", [501, 2**16])
def test_a_pipe_gives_the_files_answer_whatever_its_timing(cli, write, pipe, trickle, size):
    expected = cli.json("stop", write(NORMAL))
    count = expected["num_samples"]
    trickle(size)
    assert cli.json("stop", pipe("".join(LINES[:count]) + "\noops\n")) == expected
    assert f"line {count}: 'oops'" in cli.error("stop", pipe("".join(LINES[: count - 1]) + "oops"))


def test_a_pipe_needs_no_extras_and_takes_any_line_ends(cli, pipe, trickle, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    trickle(1)
    content = "\ufeff1,5\r\n\r\nNA\r \N{MINUS SIGN}2,5 "
    result = cli.json("stop", pipe(content), "--decimal-comma")
    assert (result["num_samples"], result["num_skipped"], result["mean"]) == (2, 2, -0.5)
    assert cli.json("stop", pipe("x\n4\n"), "--skip-lines", 1)["mean"] == 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "standard input is empty"),
        ("\n\n", "standard input is empty"),
        ("x\n", "line 1: no number follows 'x'"),
        ("x\noops\n1\n", "line 2: 'oops' is not"),
        ("1\nx\n", "line 2: 'x' is not"),
        ("1\ninf\n", "line 2: 'inf' is not a finite number"),
        ('1\n"2\n', "without quotes"),
        ("710\n1.574\n972\n", "line 2: the point in '1.574' may mark thousands"),
        ("1\n1e200\n", "line 2: 1e+200 is beyond"),
        ("1,5\n", "--decimal-comma"),
        pytest.param("1 " * 50_000, "line 1: the line has over 1,000", id="endless line"),
    ],
)
def test_a_bad_pipe(cli, pipe, content, message):
    assert message in cli.error("stop", pipe(content))


def test_plot(cli, write, tmp_path):
    cli.text("stop", write("$\\oops$\n" + "".join(LINES)), "--plot", tmp_path / "out.svg")
    picture = (tmp_path / "out.svg").read_text()
    assert "$\\oops$" in picture
    assert "credible band" in picture
