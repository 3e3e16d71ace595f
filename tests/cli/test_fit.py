import importlib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dpjax as dp
from dpjax.cli import main
from dpjax.cli.arguments.fit import CONDITIONAL_MODELS, GROUP_MODELS, MODELS, TIME_MODELS
from dpjax.cli.arguments.parser import parse
from dpjax.cli.fit.columns import Columns
from dpjax.data.reading import read_rows

# The tests of plots and of ArviZ fit the same shapes, and so share the compiled programs.
Y = 1e6 + 100 * np.random.default_rng(0).normal(np.repeat([0.0, 30.0], [25, 15]))
SHORT = ["--chains", 2, "--warmup", 100, "--draws", 20]

DAYS, TREATED = 19_723 + np.arange(60), np.arange(60) % 2
TREND = 1e6 + 100 * (0.2 * np.arange(60) + 5 * TREATED)
RESPONSE = TREND + 100 * np.random.default_rng(0).normal(size=60)


def table(values, gap=None):
    lines = [f"r{row},{value!r}" for row, value in enumerate(values.tolist())]
    if gap is not None:
        lines.insert(gap, "blank,")
    return "\n".join(["name,cost $a$", *lines, ""])


def dated_table(rows=slice(None), extra=()):
    cells = zip(RESPONSE[rows], DAYS[rows].astype("datetime64[D]"), TREATED[rows], strict=True)
    return "\n".join(["cost,$day$,treated", *(f"{y},{day},{z}" for y, day, z in cells), *extra, ""])


def test_result_describes_the_file_and_the_saved_fit(cli, write, tmp_path, float64):
    file, held = write(table(Y, gap=3)), write(table(Y[::6] + 50, gap=0), "held.csv")
    saved = tmp_path / "fit.npz"
    result = cli.json("fit", file, "--y", "COST $A$", *SHORT, "--test", held, "--save", saved)
    fit = dp.load(saved)

    assert (result["num_rows"], result["num_skipped"]) == (40, 1)
    assert f"skipped 1 row with an empty cell in {file}, first at line 5" in cli.err
    assert result["labels"] == [0] * 3 + [None] + [0] * 22 + [1] * 15
    for cluster, members in zip(result["clusters"], [Y[:25], Y[25:]], strict=True):
        assert cluster["size"] == len(members)
        assert_allclose(
            cluster["centre"] + cluster["spread"], [members.mean(), members.std(ddof=1)]
        )
    mean = sum(int(count) * share for count, share in result["num_clusters"].items())
    assert mean == pytest.approx(np.mean(np.asarray(fit.num_clusters)))

    scores = np.asarray(fit.log_prob(Y[::6] + 50))
    assert result["test"] == {
        "num_rows": 7,
        "num_skipped": 1,
        "mean_log_density": pytest.approx(scores.mean()),
        "standard_error": pytest.approx(scores.std(ddof=1) / 7**0.5),
    }
    assert (result["covariates"], result["conditional"]) == ([], None)
    assert result["converged"] is False
    assert "have not mixed" in cli.err
    assert "raise --draws" in cli.err
    assert "dpjax.extend" not in cli.err


@pytest.fixture
def model_of(write, monkeypatch, float64):
    """The model that the command would fit to a frame, and so would save."""

    class Built(Exception):
        pass

    def infer(key, model, *data, **keywords):
        raise Built(model)

    def model_of(frame, options):
        monkeypatch.setattr(importlib.import_module("dpjax.cli.fit.command"), "infer", infer)
        with pytest.raises(Built) as caught:
            main(["fit", str(write(frame.to_csv(index=False))), *options.split()])
        return caught.value.args[0]

    return model_of


@pytest.mark.parametrize(
    ("options", "y", "x"),
    [
        ("--y A b", ["a", "b"], None),
        ("--y a --x b ward", "a", ["b", "ward"]),
        ("--y a --x day", "a", "day"),
        ("--y a b --x day --model polya-urn", ["a", "b"], "day"),
        ("--y a b --x site --model hierarchical", ["a", "b"], "site"),
        ("--y a --x ward --model hierarchical", "a", "ward"),
        ("--y a --x mixed --model hierarchical", "a", "mixed"),
    ],
)
def test_a_saved_model_reads_frames_as_one_made_in_python(model_of, tmp_path, options, y, x):
    frame = pd.DataFrame({"a": RESPONSE, "b": TREND % 7, "day": DAYS.astype("datetime64[D]")})
    frame = frame.assign(site=["n", "e", "s"] * 20, ward=[20, 1] * 30, mixed=["007", "b"] * 30)
    dp.save(tmp_path / "model.npz", model_of(frame, options))
    preset = getattr(dp.presets, parse(["fit", "f", *options.split()]).model.replace("-", "_"))
    expected = preset(*(frame[names] for names in (y, x) if names))

    backward = [
        names and frame[names[::-1] if isinstance(names, list) else names] for names in (y, x)
    ]
    rows, reference = (
        read_rows(model, *backward, None)[0]
        for model in (dp.load(tmp_path / "model.npz"), expected)
    )
    assert_allclose(rows.y, reference.y)
    if x:
        assert_allclose(rows.x, reference.x)


def test_readable_output_plot_and_seed(cli, write, tmp_path):
    command = "fit", write(table(Y)), "--y", "cost $a$", *SHORT
    text = cli.text(*command, "--plot", tmp_path / "fit.svg")
    assert "best single partition has 2 clusters" in text
    assert f"{Y[:25].mean():.0f}"[:-1] in text
    assert "log_density[line " in text
    assert "cost $a$" in (tmp_path / "fit.svg").read_text()
    assert cli.text(*command) == text != cli.text(*command, "--seed", 1)


@pytest.mark.long
def test_covariates_give_the_saved_fits_predictions(cli, write, tmp_path, float64):
    file = write(dated_table(extra=["5,NA,1", "5,2024-01-01,"]))
    held, saved = write(dated_table(slice(0, None, 9)), "held.csv"), tmp_path / "fit.npz"
    command = "fit", file, "--y", "cost", "--x", "$day$", "treated", *SHORT
    result = cli.json(*command, "--test", held, "--save", saved)
    fit, rows = dp.load(saved), result["conditional"]

    assert (result["model"], result["covariates"]) == ("local", ["$day$", "treated"])
    assert (result["num_rows"], result["num_skipped"], result["labels"][60:]) == (60, 2, [None] * 2)
    assert "first at line 62" in cli.err
    chosen = [3, 15, 30, 44, 56]
    assert [row["x"] for row in rows] == [
        [str(day), 0] for day in DAYS[chosen].astype("datetime64[D]")
    ]
    x = np.column_stack([DAYS[chosen], np.zeros(5)])
    means, bands, quantiles = (
        [row[key] for row in rows] for key in ("mean", "mean_interval", "quantiles")
    )
    assert_allclose(means, fit.mean(x), rtol=1e-12)
    assert_allclose(np.transpose(bands), fit.mean_interval(x), rtol=1e-12)
    for key in "0.1", "0.5", "0.9":
        assert_allclose(fit.cdf(np.array([each[key] for each in quantiles]), x), float(key))
    # Within the noise of one row, which is several standard errors of a line through 60.
    assert_allclose([each["0.5"] for each in quantiles], 1e6 + 20 * np.array(chosen), 0, 100)
    scores = fit.log_prob(RESPONSE[::9], np.column_stack([DAYS, TREATED])[::9])
    assert result["test"]["mean_log_density"] == pytest.approx(np.mean(np.asarray(scores)))

    text = cli.text(*command, "--plot", tmp_path / "fit.svg")
    line = next(line for line in text.splitlines() if line.startswith("2024-01-31"))
    shown = [float(word) for word in line.split()[1:] if word != "to"]
    assert_allclose(shown, [means[2], *bands[2], *quantiles[2].values()], 0, 1)
    assert "Held at the median: treated = 0\n" in text
    picture = (tmp_path / "fit.svg").read_text()
    assert "$day$, with the others at their medians" in picture
    assert "Feb" in picture


@pytest.mark.parametrize(
    ("cells", "options", "days"),
    [
        (["NA", "31/01/1970", "01/02/1970"], [], [30, 31]),
        (["1970-01-02T12:00+06:00", "", "1969-12-31T00:00Z"], [], [1.25, -1]),
        (["19700102", "19700201"], ["--date-format", "%Y%m%d"], [1, 31]),
        (["19700102", "19700201"], [], [19700102, 19700201]),
    ],
)
def test_dates_become_days(write, cells, options, days):
    file = str(write("y,t,z\n" + "".join(f"1,{cell},2.5\n" for cell in cells)))
    data = Columns(file, parse(["fit", file, "--y", "y", "--x", "t", "z", *options]))
    assert data.x.tolist() == [[day, 2.5] for day in days]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--x n --model dirichlet-mixture", "takes no --x; drop it, or choose from local"),
        ("--model single-p", "needs covariates; pass --x"),
        ("--x n --y typo", "--y takes one column"),
        ("--x n Y", "'y' is in both --y and --x"),
        ("--x n --x n", "--x names the column 'n' twice"),
        ("--x c", "no column 'c'"),
        ("--x group --model local", "line 3, column 'group': 'a' is neither a number nor a date"),
        ("--x typo", "line 3, column 'typo': 'oops' is not a number"),
        ("--x blank", "column 'blank' is empty"),
        ("--x apart", "every row has an empty cell in --y or --x"),
        ("--x huge", "line 2, column 'huge': 1e+200 is beyond"),
        ("--x day", "may be 2024-02-01 or 2024-01-02; pass --date-format"),
        ("--x iso", "line 4, column 'iso': 'soon' is not a date"),
        ("--x n --date-format %d/%m/%Y", "no --x column starts with a date"),
        ("--x n --period month", "no --x column has any"),
        ("--period month", "pass --x COLUMN"),
        ("--x n group --model hierarchical", "one column: each row's group"),
        ("--x blank --model hierarchical", "column 'blank' is empty"),
        ("--x n day --model polya-urn", "one column: each row's time"),
        ("--x n --method particle", "is for --model polya-urn"),
        ("--x n --model polya-urn --method slice", "takes --method particle"),
        ("--x n --model polya-urn --method particle --chains 2", "no use for --chains"),
        ("--date-format %Y", "pass --x COLUMN"),
        ("--x n --test dated.csv", "dated.csv: column 'n' must hold numbers"),
        ("--x n --test far.csv", "far.csv: line 2 of x is beyond"),
    ],
)
def test_covariates_are_refused_before_the_work(cli, write, monkeypatch, options, message):
    monkeypatch.setattr(importlib.import_module("dpjax.cli.fit.command"), "infer", pytest.fail)
    file = write(
        "y,n,group,typo,blank,apart,huge,day,iso\n"
        "1,1,,1,,,1e200,01/02/2024,2024-01-01\n"
        "2,2,a,oops,,,1,02/02/2024,2024-01-02\n"
        ",3,b,3,,1,1,03/02/2024,soon\n"
    )
    monkeypatch.chdir(file.parent)
    write("y,n\n1,2024-01-01\n", "dated.csv")
    write("y,n\n1,1e130\n", "far.csv")
    assert message in cli.error("fit", file, "--y", "y", *options.split())


def test_every_model_is_a_preset():
    names = MODELS + CONDITIONAL_MODELS + GROUP_MODELS + TIME_MODELS
    assert {name.replace("-", "_") for name in names} == set(dp.presets.__all__)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--model local", "needs --y"),
        ("--y c", "no column 'c'"),
        ("--y a A", "'a' twice"),
        ("--y a b", "every row has an empty cell"),
        ("--y a --model normal", "invalid choice"),
        ("--y a --draws 0", "--draws: '0' is not"),
        ("--y a --chains 64 --draws 10000", "raise --thin"),
        ("--y a --method variational --thin 2", "no use for --thin"),
        ("--y a --test -", "cannot read a pipe"),
        ("--y a --test absent.csv", "absent.csv: No such file"),
        ("--y a --test other.csv", "other.csv: no column 'a'"),
        ("--y a --test far.csv", "far.csv: line 4 of y is beyond"),
        ("--y a --save absent/fit.npz", "no folder absent"),
        ("--y a --save data.csv", "would overwrite FILE"),
        ("--y a --save x.png --plot x.png", "would overwrite --plot"),
        ("--y a --plot absent/fit.png", "give --plot a file"),
    ],
)
def test_refusals_come_before_the_work(cli, write, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(importlib.import_module("dpjax.cli.fit.command"), "infer", pytest.fail)
    write("a,b\n1,\n2,\n,3\n")
    write("c\n1\n", "other.csv")
    write("a,b\n1,1\n,1\n1e130,1\n", "far.csv")
    assert message in cli.error("fit", "data.csv", *options.split())


@pytest.mark.long
def test_two_columns_by_the_variational_method(cli, write, tmp_path):
    points = np.random.default_rng(0).normal(np.repeat([[0, 0], [20, 20]], [120, 80], axis=0))
    file = write("a,b\n" + "".join(f"{a},{1e4 * b}\n" for a, b in points))
    options = "--method", "variational", "--draws", 50, "--model", "pitman-yor-mixture"
    result = cli.json("fit", file, "--y", "a", "b", *options, "--plot", tmp_path / "fit.png")
    assert result["labels"] == [0] * 120 + [1] * 80
    assert_allclose(result["clusters"][1]["centre"], points[120:].mean(0) * [1, 1e4])
    assert result["converged"] is result["diagnostics"]["num_clusters"]["r_hat"] is None
    assert "R-hat" not in cli.text("fit", file, "--y", "a", "b", *options)


@pytest.mark.long
def test_one_row(cli, write, tmp_path):
    file = write("a\n5\n")
    options = "--model", "normalized-mixture", "--test", file, "--plot", tmp_path / "fit.png"
    text = cli.text("fit", file, "--y", "a", *SHORT, *options)
    assert "has 1 cluster:" in text
    assert "standard error undefined" in text
    assert "'a' has one value" in cli.err


@pytest.mark.long
@pytest.mark.parametrize("model", CONDITIONAL_MODELS)
def test_each_conditional_model_finds_the_effect_of_a_dose(cli, write, tmp_path, model):
    doses = np.repeat([0, 0.1, 0.25], 20)
    y = np.random.default_rng(0).normal(40 * doses).round(1)
    file = write("y,dose\n" + "".join(f"{a},{b}\n" for a, b in zip(y, doses, strict=True)))
    outputs = "--test", file, "--plot", tmp_path / "fit.png", "--save", tmp_path / "fit.npz"
    result = cli.json("fit", file, "--y", "y", "--x", "dose", "--model", model, *SHORT, *outputs)
    assert [row["x"] for row in result["conditional"]] == [[0], [0.1], [0.25]]
    # A group's median has a standard error of 0.28.
    assert_allclose([row["quantiles"]["0.5"] for row in result["conditional"]], [0, 4, 10], 0, 1)
    # The truth scores -1.4, and the best density that ignores the dose -2.5.
    assert result["test"]["mean_log_density"] > -2


@pytest.mark.long
def test_a_constant_date(cli, write, tmp_path):
    file = write("y,day\n" + "".join(f"{value},2024-03-01\n" for value in RESPONSE))
    command = "fit", file, "--y", "y", "--x", "day"
    text = cli.text(*command, *SHORT, "--plot", tmp_path / "fit.svg")
    assert text.count("2024-03-01") == 1
    assert "'day' has one value" in cli.err
    assert "2024-03-01" in (tmp_path / "fit.svg").read_text()
    assert "use --method blocked" in cli.error(*command, "--method", "collapsed")
