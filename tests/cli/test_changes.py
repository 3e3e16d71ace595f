"""The changes that `dpjax track` reports."""

import numpy as np
import pytest

from dpjax.cli.track import changes

VALUES = np.random.default_rng(0).normal(size=1200) + 0.8 * (np.arange(1200) >= 600)
DAYS = np.datetime64("2020-01-01") + (np.arange(1200) // 20).astype("m8[D]")


def table(rows):
    return "\n".join(["t,x", *map("{},{}".format, DAYS[rows], VALUES[rows])])


def test_a_change_is_reported_and_drawn_but_changes_no_estimate(cli, write, tmp_path, monkeypatch):
    drawn, draw = [], changes.draw
    monkeypatch.setattr(changes, "draw", lambda ax, *rest: (draw(ax, *rest), drawn.append(ax)))
    arguments = ["track", write(table(slice(None))), "--column", "x", "--batch", 20]
    result = cli.json(*arguments, "--plot", tmp_path / "fan.png")
    (change,) = result["changes"]
    assert (change["interval"], change["label"], change["date"]) == (30, "601-620", "2020-01-31")
    (seen,) = [entry for entry in result["intervals"] if entry["change_probability"] > 0.5]
    assert (seen["label"], seen["forgetting"]) == (change["declared_in"], 0.9)
    assert drawn[0].get_legend().get_texts()[-1].get_text() == "change"
    assert "from 601-620 (ending 2020-01-31), seen in" in cli.text(*arguments)


def test_a_change_may_have_begun_in_an_earlier_file(cli, write, tmp_path):
    options, state = ["--column", "x", "--batch", 20], ["--state", tmp_path / "state.npz"]
    joined = cli.json("track", write(table(slice(None))), *options)
    assert not cli.json("track", write(table(slice(621))), *options, *state)["changes"]
    second = cli.json("track", write(table(slice(621, None))), *state, "--plot", tmp_path / "a.png")
    assert second["intervals"][0]["label"] == "621-640"
    assert second["changes"] == joined["changes"] != []


@pytest.mark.long
def test_a_chance_of_zero_looks_for_none(cli, write):
    arguments = ["track", write(VALUES), "--batch", 20, "--change-probability", 0]
    result = cli.json(*arguments)
    assert (result["changes"], result["intervals"][-1]["change_probability"]) == ([], None)
    assert "Changes" not in cli.text(*arguments)
