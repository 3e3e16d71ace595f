import importlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dpjax as dp
from dpjax.cli.arguments import MODELS

# The tests of plots and of ArviZ fit the same shapes, and so share the compiled programs.
Y = 1e6 + 100 * np.random.default_rng(0).normal(np.repeat([0.0, 30.0], [25, 15]))
SHORT = ["--chains", 2, "--warmup", 100, "--draws", 20]


def table(values, gap=None):
    lines = [f"r{row},{value!r}" for row, value in enumerate(values.tolist())]
    if gap is not None:
        lines.insert(gap, "blank,")
    return "\n".join(["name,cost $a$", *lines, ""])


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
    assert result["converged"] is False
    assert "have not mixed" in cli.err
    assert "raise --draws" in cli.err
    assert "dpjax.extend" not in cli.err


def test_readable_output_plot_and_seed(cli, write, tmp_path):
    command = "fit", write(table(Y)), "--y", "cost $a$", *SHORT
    text = cli.text(*command, "--plot", tmp_path / "fit.svg")
    assert "best single partition has 2 clusters" in text
    assert f"{Y[:25].mean():.0f}"[:-1] in text
    assert "log_density[line " in text
    assert "cost $a$" in (tmp_path / "fit.svg").read_text()
    assert cli.text(*command) == text != cli.text(*command, "--seed", 1)


def test_every_model_is_a_preset():
    assert {name.replace("-", "_") for name in MODELS} <= set(dp.presets.__all__)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "required: --y"),
        ("--y c", "no column 'c'"),
        ("--y a A", "'a' twice"),
        ("--y a b", "every row has an empty cell"),
        ("--y a --model normal", "invalid choice"),
        ("--y a --draws 0", "--draws: '0' is not"),
        ("--y a --chains 64 --draws 10000", "raise --thin"),
        ("--y a --method variational --thin 2", "drop --thin"),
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
    monkeypatch.setattr(importlib.import_module("dpjax.cli.fit"), "infer", pytest.fail)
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
