import json
import subprocess
import sys
from argparse import Namespace

import numpy as np
import pytest

from dpjax.cli import demo


def test_text_and_json_report_the_same_runs_beside_the_paper(float64, capsys):
    demo.run(Namespace(replications=4, json=True))
    report = json.loads(capsys.readouterr().out)
    assert [study["num_replications"] for study in report.values()] == [4, 4]
    rows = {row["quantity"]: row for study in report.values() for row in study["rows"]}
    printed = [row["paper"] for row in rows.values() if row["paper"] is not None]
    assert printed == [811, 98, 5, -36, -32, -25, 75]

    # An independent implementation's means, and the standard deviations of one run.
    expected = {
        "samples, Algorithm 1": (1114, 9.5),
        "samples, reverse KL": (98, 0),
        "samples, maximum entropy": (3, 0),
        "posterior mean, Algorithm 1": (19.946, 0.028),
        "squared error in dB, forgetting 0.1": (-34.9, 0.7),
        "squared error in dB, forgetting 0.7": (-33.5, 1.0),
        "the same samples with no carry-over, dB": (-27.8, 0.7),
        "samples saved, %": (75, 0.5),
    }
    for quantity, (mean, spread) in expected.items():
        assert abs(rows[quantity]["mean"] - mean) <= 4 * spread * np.sqrt(1 / 4 + 1 / 60), quantity

    demo.run(Namespace(replications=4, json=False))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    for row in rows.values():
        assert " ".join(" ".join(demo.Row(**row).cells()).split()) in lines


def test_a_row_shows_its_error_to_two_figures():
    row = demo.Row.of("samples", 811, [1100, 1110, 1120, 1130])
    assert row.cells() == ("samples", "811", "1115.0", "± 6.5", "sd 12.9")
    assert demo.Row.of("samples", None, [98, 98]).cells()[1:4] == ("", "98", "in every run")


@pytest.mark.parametrize("count", [-1, 0, 1, 10_001])
def test_a_count_out_of_range_is_refused_before_any_output(count, cli):
    assert "from 2 to 10,000" in cli.error("demo", "--replications", count)


def test_the_demo_imports_no_extra():
    code = "import sys, dpjax.cli.demo; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"duckdb", "matplotlib", "numpyro", "pandas"} & set(loaded.stdout.split())
