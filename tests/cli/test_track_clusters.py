"""`dpjax track` with several columns."""

import numpy as np
import pytest

RANDOM = np.random.default_rng(0)
DAYS = np.repeat(np.datetime64("2024-01-01") + np.delete(np.arange(21), 15).astype("m8[D]"), 50)
KINDS = RANDOM.random(1000) < np.where(np.arange(1000) < 600, 0, 0.3)
ROWS = RANDOM.normal(np.outer(KINDS, [12, -12]) + np.arange(1000)[:, None] / 500).round(4)
OPTIONS = "--column", "a", "--column", "$b$", "--by", "day", "--period", "day"


def table(rows=slice(None)):
    lines = [f"{day},{a},{b}" for day, (a, b) in zip(DAYS[rows], ROWS[rows], strict=True)]
    return "\n".join(["day,a,$b$", *lines]) + "\n"


def test_a_new_cluster_is_followed_and_drawn(cli, write, tmp_path):
    file = write(table() + "2024-01-21,1.0,\n")
    result = cli.json("track", file, *OPTIONS)
    labels = np.concatenate([each["labels"] for each in result["intervals"]])
    np.testing.assert_array_equal(labels, KINDS)
    assert (result["num_samples"], result["num_skipped"]) == (1000, 1)
    assert "left out 1 row" in cli.err
    assert result["intervals"][15]["mean_log_density"] is None
    newcomer = result["intervals"][-1]["clusters"][1]
    np.testing.assert_allclose(newcomer["centre"], [13.7, -10.3], atol=0.4)

    text = cli.text("track", file, *OPTIONS, "--plot", tmp_path / "clusters.png")
    assert "Followed 2 clusters in a, $b$ over 21 intervals" in text
    assert text.splitlines()[5].split()[:3] == ["1", str(KINDS.sum()), "2024-01-13"]
    assert (tmp_path / "clusters.png").stat().st_size > 10_000


def test_files_in_turn_give_the_result_of_one(cli, write, tmp_path):
    whole, state = cli.json("track", write(table()), *OPTIONS), tmp_path / "state.npz"
    cli.json("track", write(table(slice(120))), *OPTIONS, "--state", state)
    cli.json("track", write(table(slice(120, 725))), "--state", state)
    rest = write(table(slice(725, None)))
    result = cli.json("track", rest, "--state", state, "--column", "$b$", "--column", "a")
    assert result["intervals"] == whole["intervals"][14:]
    assert result["state"] == {"num_samples": 1000, "num_intervals": 21, "num_carried": 25}

    assert "already counted" in cli.error("track", rest, "--state", state)
    assert "follows 'a', '$b$'" in cli.error("track", rest, "--state", state, "--column", "a")
    again = "track", rest, "--state", state, "--allow-overlap"
    assert "cannot change" in cli.error(*again, "--capacity", 8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--threshold", 0.1), "is for one --column"),
        (("--capacity", 300), "at most 256"),
        (("--column", "a"), "twice"),
    ],
)
def test_options_that_do_not_apply_are_refused(cli, write, options, message):
    assert message in cli.error("track", write(table()), *OPTIONS, *options)


@pytest.mark.long
def test_the_factor_is_tuned(cli, write):
    assert (
        0.2
        < cli.json("track", write(table()), *OPTIONS, "--forgetting", "auto")["forgetting"]
        < 0.95
    )
    assert "auto chose" in cli.err
