"""The command line words the library's messages from their parts."""

import pickle
import warnings

import pytest

import dpjax as dp
from dpjax.cli.notes import convergence_notes, warnings_as_notes
from dpjax.cli.wording import in_flags, message_of
from dpjax.core.problems import Option, Phrase, Problem, Row
from dpjax.posterior.diagnostics import Diagnostics


def test_rows_become_lines_and_options_flags_even_after_pickling():
    error = ValueError(Problem(Phrase(Row(2), " is odd"), "use ", Option("method", "blocked")))
    for each in error, pickle.loads(pickle.dumps(error)):
        assert str(each) == 'row 2 is odd; use method="blocked"'
        assert message_of(each, lambda row: f"line {row + 5}") == (
            "line 7 is odd; use --method blocked"
        )


def test_text_that_only_looks_like_a_row_is_left_alone():
    assert in_flags("the group 'row 3' is new", lambda row: "line 9") == "the group 'row 3' is new"


def test_a_convergence_note_has_lines_and_the_command_s_remedy():
    name = Phrase("log_density[", Row(1), "]")
    found = Diagnostics({name: 0.0}, {name: 1.0}, {name: 2.0}, {name: 9.0})
    with warnings_as_notes():
        warnings.warn(found.trouble, dp.ConvergenceWarning, stacklevel=1)
        assert convergence_notes("raise --draws", lambda row: f"line {row + 2}") == [
            "the chains have not mixed in log_density[line 3] (R-hat 2.00, effective size 9), so "
            "predictions and clusters are both in doubt; raise --draws"
        ]


def test_a_phrase_is_saved_as_its_text(tmp_path):
    dp.save(tmp_path / "traces.npz", {Phrase("log_density[", Row(1), "]"): 0.5})
    assert dp.load(tmp_path / "traces.npz") == {"log_density[row 1]": 0.5}


@pytest.mark.parametrize(
    "options", ["--model normalized-mixture --method variational", "--x t --method collapsed"]
)
def test_a_model_s_refusal_names_the_flag(cli, write, options):
    file = write("y,t\n1,1\n2,2\n4,3\n3,4\n")
    assert "; use --method blocked" in cli.error("fit", file, "--y", "y", *options.split())


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,b\n1,2\n", "", "--column with one of 'a', 'b', or --delimiter ';' --decimal-comma if"),
        ('b\n"1,234"\n', "", "--decimal-comma to read it as 1.234, or pass --decimal-point to"),
        ("value\n1,5\n2,5\n", "", "--decimal-comma if it is one, or --skip-lines 1 if it is two"),
        ("a\tb, c\nx\t1,5\ny\t2,5\n", "", r"pass --delimiter ',' or --delimiter '\t'"),
        ("a,-1\nx,2\n", "", "pass --column=-1 if it is a name"),
        ("a,b\n1,2,3\n", "", "or pass --skip-lines 1 if it is the header"),
        ("y,t\n1,01/02/2024\n", "--y y --x t", "--date-format '%d/%m/%Y' or --date-format '%m/"),
        (
            "y,t\n1,north\n",
            "--y y --x t --model local",
            "--date-format, or for groups --model hierarchical",
        ),
    ],
)
def test_a_file_s_faults_name_flags(cli, write, content, options, message):
    assert message in cli.error("fit" if options else "stop", write(content), *options.split())


@pytest.mark.parametrize("command", ["stop --column", "track --batch 2 --column"])
def test_commands_take_a_delimiter_and_report_the_notes(cli, write, command):
    name, *options = command.split()
    file = write("Sales\nsite   amount\na  1,5\nb  2,5\n")
    notes = cli.json(name, file, *options, "amount", "--delimiter", "space")["notes"]
    assert "passed over line 1" in notes[0]
    assert "read '1,5' as 1.5" in notes[1]
