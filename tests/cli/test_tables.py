"""`dpjax fit` on whole tables, and `dpjax predict`."""

import io
import re

import numpy as np
import pandas as pd
import pytest

import dpjax as dp
from tests.families.tables.data import animals, joint_fit, trial, trial_fit, with_gaps

NEW = with_gaps(animals(30, 4)).round({"length": 2, "weight": 4, "fat": 4})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text):
    return pd.read_csv(io.StringIO(text), keep_default_na=False, na_values=[""])


def test_a_file_needs_no_options(cli):
    with_gaps(animals()).to_csv("all.csv")
    arguments = "fit", "all.csv", "--types", "rank=low<mid<high", "--chains", 2
    result = cli.json(*arguments, "--save", "fit.npz", "--plot", "fit.png", "--test", "all.csv")
    assert result["types"] == joint_fit().types
    assert "'column1' looks like an identifier" in result["notes"][0]
    assert len(result["labels"]) == result["test"]["num_rows"] == 300
    assert sum(each["size"] for each in result["clusters"]) == 300
    assert dp.load("fit.npz").partition().tolist() == result["labels"]
    assert "home==reef" in cli.text(*arguments)


def test_censoring_groups_and_text_covariates(cli):
    trial().assign(died=lambda rows: 1 - rows.alive).to_excel("trial.xlsx", index=False)
    options = (
        "--y days --x dose arm noise --group site --censored died --censoring event --chains 2"
    )
    text = cli.text("fit", "trial.xlsx", *options.split(), "--save", "fit.npz", "--plot", "fit.png")
    assert f"{trial().alive.sum()} censored" in text
    new = trial(5, 1)[["dose", "arm", "noise", "site"]]
    new.to_csv("new.csv", index=False)
    cli.text("predict", "fit.npz", "new.csv", "--output", "out.csv", "--exceedance", 30)
    found = pd.read_csv("out.csv")
    np.testing.assert_allclose(found["days_q0.5"], trial_fit().quantile(0.5, new), 0.03)
    np.testing.assert_allclose(found["P(days>30)"], trial_fit().exceedance(30, new), atol=0.03)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("new.csv", lambda name: NEW.to_csv(name, sep=";", decimal=",", index=False, na_rep="NA")),
        (
            "new.xlsx",
            lambda name: NEW.replace("=reef", " =reef").to_excel(
                name, index=False, startrow=2, startcol=1
            ),
        ),
        ("new.parquet", lambda name: NEW.to_parquet(name)),
    ],
)
def test_any_saved_form_gives_the_clean_answers(cli, name, save):
    dp.save("fit.npz", joint_fit())
    NEW.to_csv("clean.csv", index=False)
    save(name)
    clean = cli.text("predict", "fit.npz", "clean.csv")
    assert cli.text("predict", "fit.npz", name) == clean
    np.testing.assert_allclose(read(clean).log_density, joint_fit().log_prob(NEW), 1e-5)


def test_filled_cells_probabilities_and_formulas(cli):
    dp.save("fit.npz", joint_fit())
    NEW.assign(**{"@note": "-2+3"}).to_csv("new.csv", index=False)
    filled = read(cli.text("predict", "fit.npz", "new.csv", "--impute"))
    assert filled.notna().all(axis=None)
    np.testing.assert_allclose(filled.length, joint_fit().impute(NEW).length, 1e-5)
    assert set(filled["'@note"]) == {"'-2+3"}
    assert "'=reef" in set(filled.home)
    chances = read(cli.text("predict", "fit.npz", "new.csv", "--column", "kind"))
    np.testing.assert_allclose(chances["P(kind=large)"] + chances["P(kind=small)"], 1, 1e-5)


def test_a_named_models_fit_predicts_too(cli):
    values = pd.DataFrame({"y": np.random.default_rng(0).normal(np.repeat([-9, 9], [30, 20]))})
    values.to_csv("old.csv", index=False)
    cli.text("fit", "old.csv", "--y", "y", "--save", "fit.npz")
    pd.DataFrame({"n": [1, 2, 3], "y": [-9, None, 9]}).to_csv("new.csv", index=False)
    np.testing.assert_array_equal(
        read(cli.text("predict", "fit.npz", "new.csv")).cluster, [0, np.nan, 1]
    )
    assert "1 row with an empty cell" in cli.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit new.csv --types length=count", "line 2 of column 'length'.*--types length=real"),
        ("fit new.csv --types length", "COLUMN=TYPE"),
        ("fit new.csv --x length", "no outcome; pass --y"),
        ("fit new.csv --y fat --group kind --model local", "takes no --group"),
        ("fit new.csv --censoring left", "--censored"),
        ("fit broken.xlsx", "not readable as a spreadsheet"),
        ("predict new.csv new.csv", "new.csv"),
        ("predict absent.npz new.csv", "absent.npz"),
        ("predict fit.npz new.csv --output new.csv", "would overwrite FILE"),
        ("predict fit.npz new.csv --quantiles 0.5", "--column"),
        ("predict fit.npz other.csv", "none of the fitted columns"),
    ],
)
def test_refusals(cli, write, arguments, message):
    dp.save("fit.npz", joint_fit())
    NEW.to_csv("new.csv", index=False)
    write("a,b\n1,2\n", "broken.xlsx"), write("a,b\n1,2\n", "other.csv")
    assert re.search(message, cli.error(*arguments.split()))
