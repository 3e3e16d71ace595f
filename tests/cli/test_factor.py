import numpy as np
import pytest

NOISE = np.random.default_rng(0).normal(size=1200)
DRIFTING = NOISE + np.repeat(np.random.default_rng(1).normal(size=60).cumsum(), 20)
AUTO = ["--batch", 20, "--forgetting", "auto"]


@pytest.mark.long
def test_auto_forgets_as_fast_as_the_data_move(cli, write):
    steady = cli.json("track", write(NOISE), *AUTO)
    tuned = cli.json("track", write(DRIFTING), *AUTO)
    assert f"chose {tuned['forgetting']:g} on these same data" in cli.err
    assert tuned["forgetting"] < 0.5 < 0.8 < steady["forgetting"]
    again = cli.json("track", write(DRIFTING), "--batch", 20, "--forgetting", tuned["forgetting"])
    assert again["intervals"] == tuned["intervals"]


@pytest.mark.long
def test_auto_is_not_ruled_by_units_or_one_wild_value(cli, write):
    plain = cli.json("track", write(DRIFTING), *AUTO)["forgetting"]
    values = 1e6 + 1e-3 * DRIFTING
    values[600] = 1e15
    assert cli.json("track", write(values), *AUTO)["forgetting"] == pytest.approx(plain, abs=0.1)


@pytest.mark.parametrize(
    ("values", "note"), [(NOISE[:20], "fewer than three"), (np.full(200, 3.0), "all equal")]
)
def test_auto_says_when_there_is_nothing_to_tune_on(cli, write, values, note):
    assert cli.json("track", write(values), *AUTO)["forgetting"] == 0.9
    assert note in cli.err


@pytest.mark.long
def test_auto_with_one_huge_interval_among_small_ones(cli, write):
    sizes = [3] * 300 + [3000] + [3] * 300
    labels = np.repeat(range(len(sizes)), sizes)
    generator = np.random.default_rng(2)
    values = generator.normal(generator.normal(size=len(sizes)).cumsum()[labels])
    path = write("\n".join(["t,x", *map("{},{}".format, labels, values)]))
    result = cli.json("track", path, "--column", "x", "--by", "t", "--forgetting", "auto")
    assert result["forgetting"] < 0.8
    assert result["num_samples"] == sum(sizes)
    assert "thinned" in cli.err


def test_the_adaptive_factor_drops_at_a_jump(cli, write):
    path = write(NOISE + 10 * (np.arange(1200) >= 600))
    arguments = ["track", path, "--batch", 20, "--change-probability", 0.01]
    jump = cli.json(*arguments)["intervals"][30]
    assert jump["forgetting"] < 0.01
    assert jump["mean"] == pytest.approx(10, abs=4 / np.sqrt(20))
    assert "from 601-620, seen in 601-620" in cli.text(*arguments)
