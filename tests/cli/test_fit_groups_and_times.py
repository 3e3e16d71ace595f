import numpy as np
import pytest

import dpjax as dp
from dpjax.cli.arguments.parser import parse
from dpjax.cli.fit.columns import Columns
from dpjax.cli.fit.groups import describe

SHORT = ["--warmup", 100, "--draws", 20]
LATE = np.arange(60) >= 35
Y = np.random.default_rng(0).normal(30.0 * LATE)
DAYS = (19_723 + 3 * np.arange(60)).astype("datetime64[D]")


def table(values, labels):
    return "y,x\n" + "".join(f"{y},{x}\n" for y, x in zip(values, labels, strict=True))


def read(file, *options, like=None):
    options = parse(["fit", str(file), "--y", "y", "--x", "x", *options])
    return Columns(str(file), options, like)


@pytest.mark.parametrize(
    ("cells", "options", "groups", "codes"),
    [
        (["b", "a", "", " b"], [], ["a", "b"], [1, 0, 1]),
        (["10", "2", "2.0", "ward"], [], [2, 10, "ward"], [1, 0, 0, 2]),
        ([str(2**60 + 1), str(2**60)], [], [2**60, 2**60 + 1], [1, 0]),
        (["13/02/2024", "14/01/2024"], ["--period", "year"], ["2024-01-01"], [0, 0]),
    ],
)
def test_groups_are_numbered_in_order(write, cells, options, groups, codes):
    data = read(write(table(range(len(cells)), cells)), "--model", "hierarchical", *options)
    assert (data.groups, data.codes.tolist()) == (groups, codes)


def test_a_test_file_keeps_the_fitted_numbers(write):
    fitted = read(write(table([1, 2], "bc")), "--model", "hierarchical")
    data = read(write(table([1, 2], "ac")), "--model", "hierarchical", like=fitted)
    assert (data.groups, data.codes.tolist()) == (["b", "c", "a"], [2, 1])


@pytest.mark.parametrize(
    ("cells", "codes", "held"),
    [
        (["b", "a"], [0, 1], ["a", "new", "20"]),
        (["20", "0"], [0, 20], [1, 1, 20]),
        (["20.0", "a"], [0, 1], ["a", "new", "20.0"]),
    ],
)
def test_groups_reach_the_model_by_name_or_number(write, cells, codes, held):
    data = read(write(table([1, 2], cells)), "--model", "hierarchical")
    test = read(write(table([1, 2, 3], ["a", "new", 20])), "--model=hierarchical", like=data)
    assert [group["code"] for group in describe(np.zeros(2, int), data)] == codes
    assert test.x.tolist() == held


def test_a_period_rounds_dates_down(write):
    file = write(table([1, 2, 3], ["1970-01-31", "1970-02-01", "1970-02-28T23:00"]))
    assert read(file, "--period", "month").points[:, 0].tolist() == [0, 31, 31]


def test_too_many_times_name_the_remedy(cli, write):
    file = write(table(range(1100), np.arange(1100).astype("datetime64[D]")))
    assert "pass --period" in cli.error(
        "fit", file, "--y", "y", "--x", "x", "--model", "spatial-gamma"
    )


@pytest.mark.long
def test_groups_share_clusters(cli, write, tmp_path, float64):
    file = write(table(Y, ["$a$"] * 20 + ["b"] * 20 + ["B"] * 20))
    held, saved = write(table([0, 0], ["new", "b"]), "held.csv"), tmp_path / "fit.npz"
    command = "fit", file, "--y", "y", "--x", "x", "--model", "hierarchical", *SHORT
    result = cli.json(*command, "--test", held, "--save", saved)
    assert [tuple(group.values()) for group in result["groups"]] == [
        ("$a$", 0, 20, [20, 0]),
        ("B", 1, 20, [0, 20]),
        ("b", 2, 20, [15, 5]),
    ]
    scores = dp.load(saved).log_prob([0.0, 0.0], [-1, "b"])
    assert result["test"]["mean_log_density"] == pytest.approx(float(scores.mean()))
    assert "'B' and 'b' count as different groups" in cli.err
    assert "1 group with no fitted row, such as 'new'" in cli.err
    text = cli.text(*command, "--plot", tmp_path / "fit.svg")
    assert ["b", "20", "75%", "25%"] in [line.split() for line in text.splitlines()]
    assert "$a$ (20)" in (tmp_path / "fit.svg").read_text()


@pytest.mark.long
@pytest.mark.parametrize("model", ["spatial-gamma", "polya-urn", "polya-urn --method particle"])
def test_clusters_live_and_die(cli, write, tmp_path, model):
    file = write(table(Y, DAYS))
    command = "fit", file, "--y", "y", "--x", "x", "--period", "month", "--model", *model.split()
    result = cli.json(*command, *SHORT, "--test", file)
    lives = sorted(cluster["life"] for cluster in result["clusters"])
    assert lives == [["2024-01-01", "2024-04-01"], ["2024-04-01", "2024-06-01"]]
    # The truth scores -1.4, and the best density that ignores the time -2.1.
    assert result["test"]["mean_log_density"] > -1.9
    assert (result["log_evidence"] is None) == ("particle" not in model)
    assert "2024-06-01" in cli.text(*command, *SHORT, "--plot", tmp_path / "fit.svg")
    assert "Feb" in (tmp_path / "fit.svg").read_text()


def test_places_are_two_columns_of_numbers(cli, write):
    file = write("y,a,b,day\n1,0,0,2024-01-01\n2,1,1,2024-01-02\n")
    command = "fit", file, "--y", "y", "--model", "spatial-gamma", "--x", "a"
    assert "or two of coordinates" in cli.error(*command, "b", "day")
    assert "one holds dates" in cli.error(*command, "day")


@pytest.fixture
def field(write):
    """Two values that jump, one up and one down, halfway across a field."""
    east, north = np.arange(60) // 5, np.arange(60) % 5
    rows = zip(Y, -Y + np.sin(np.arange(60) ** 2), east, north, strict=True)
    return write("y,z,east,north\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))


@pytest.mark.long
def test_clusters_have_places(cli, field, tmp_path):
    command = "fit", field, "--y", "y", "--x", "east", "north", "--model", "spatial-gamma", *SHORT
    result = cli.json(*command, "--test", field, "--chains", 1)
    for cluster in result["clusters"]:
        assert (cluster["place"][0] > 6.5) == (cluster["centre"][0] > 15)
    # The truth scores -1.4, and the best density that ignores the place -2.1.
    assert result["test"]["mean_log_density"] > -1.9
    assert "east  north" in cli.text(*command, "--chains", 1, "--plot", tmp_path / "fit.png")


@pytest.mark.long
def test_a_linked_base_describes_each_column(cli, field, tmp_path):
    command = "fit", field, "--y", "y", "z", "--x", "east", "--model", "linked-base", *SHORT
    rows = cli.json(*command, "--chains", 1)["conditional"]
    # Chains that start with narrow offsets take the jump for noise, and stay near 0.
    last = {row["column"]: row["quantiles"]["0.5"] for row in rows}
    assert last == pytest.approx({"y": 30, "z": -30}, abs=3)
    text = cli.text(*command, "--chains", 1, "--plot", tmp_path / "fit.png")
    assert "quantiles of z as east changes" in text
