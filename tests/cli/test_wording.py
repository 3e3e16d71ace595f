"""The command line words the library's messages from their parts."""

import pickle

import pytest

from dpjax.cli.wording import message_of
from dpjax.core.problems import Option, Phrase, Problem, Row


def test_rows_become_lines_and_options_flags_even_after_pickling():
    error = ValueError(Problem(Phrase(Row(2), " is odd"), "use ", Option("method", "blocked")))
    for each in error, pickle.loads(pickle.dumps(error)):
        assert str(each) == 'row 2 is odd; use method="blocked"'
        assert message_of(each, lambda row: f"line {row + 5}") == (
            "line 7 is odd; use --method blocked"
        )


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
        ("y,t\n1,north\n", "--y y --x t", "--date-format, or for groups --model hierarchical"),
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
