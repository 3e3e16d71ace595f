"""A file read from Python, and handed to models."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dpjax as dp
from dpjax.cli.arguments.parser import parse
from dpjax.cli.fit.columns import Columns
from dpjax.data import columns
from dpjax.data.reading import read_rows

UNTIDY = (
    "Costs by site\n\n"
    "Site;Day;Cost;Staff\n"
    "north;13.01.2024;710,5;4\n"
    "south;14.01.2024;;7\n"
    "007;15.02.2024;1.574,25;9\n"
    "north;16.03.2024;698;5\n"
)
CLEAN = "cost,day,staff,site\n1.5,2024-01-13,4,n\n2.5,2024-01-14,7,s\n4,2024-02-15,9,n\n"


@pytest.mark.parametrize(
    ("flags", "x", "options"),
    [
        ("--x day", ["day"], {}),
        ("--x day staff --period month", ["day", "staff"], {"period": "month"}),
        ("--x site --model hierarchical", ["site"], {"types": {"site": "group"}}),
    ],
)
def test_python_gets_the_command_s_rows_and_notes(write, flags, x, options):
    file = str(write(UNTIDY))
    command = Columns(file, parse(["fit", file, "--y", "cost", *flags.split()]))
    with pytest.warns(UserWarning, match="data.csv") as caught:
        table = dp.read_table(file, ["cost", *x], **options)
    assert table["cost"].tolist() == command.y.tolist() == [710.5, 1574.25, 698]
    assert_array_equal(table[x], command.x)
    assert [str(each.message) for each in caught] == command.notes()
    assert f"skipped 1 row with an empty cell in {file}, first at line 5" in command.notes()
    assert {each.filename for each in caught} == {__file__}


@pytest.mark.parametrize(
    ("preset", "y", "x"),
    [
        ("dirichlet_mixture", ["cost", "staff"], None),
        ("local", "cost", "day"),
        ("hierarchical", ["cost", "staff"], "site"),
        ("polya_urn", "cost", "day"),
    ],
)
def test_models_take_it_as_they_take_pandas(write, preset, y, x):
    file = write(CLEAN)
    ours = dp.read_table(file, ["cost", "day", "staff", "site"], types={"site": "group"})
    theirs = pd.read_csv(file, parse_dates=["day"])
    pd.testing.assert_frame_equal(pd.DataFrame(dict(ours)), theirs, check_dtype=False)

    def rows(table):
        model = getattr(dp.presets, preset)(*(table[names] for names in (y, x) if names))
        backward = y[::-1] if isinstance(y, list) else y
        found = read_rows(model, table[backward], x and table[x], None)[0]
        return np.column_stack([found.y, found.x]) if x else found.y

    assert_allclose(rows(ours), rows(theirs))


def test_dates_among_other_columns_are_days(write):
    table = dp.read_table(write(CLEAN), ["day", "staff"])
    assert np.asarray(table)[0].tolist() == [19735, 4]
    assert table["DAY"][0] == np.datetime64("2024-01-13")
    with pytest.raises(KeyError, match="'cost' is not one of the columns that were read"):
        table["cost"]


def test_a_refusal_holds_its_place_and_names_python_s_argument(write):
    with pytest.raises(ValueError, match=r"for groups types=\{'site': 'group'\}") as caught:
        dp.read_table(write(CLEAN), "site")
    problem = caught.value.args[0]
    assert (problem.place.position, problem.place.column) == (2, "site")
    assert problem.cause == "'n' is neither a number nor a date"


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        ([], {}, "a list of names"),
        ([0], {}, "a list of names"),
        (["cost", "COST"], {}, "one column twice"),
        ("cost", {"types": {"site": "group"}}, "not among the columns"),
        ("cost", {"types": {"cost": "real"}}, "must be one of"),
        ("cost", {"types": {"cost": "date"}}, "line 2, column 'cost': '1.5' is not a date"),
        ("day", {"types": {"day": "number"}}, "line 2, column 'day': .* is not a number"),
        ("cost", {"period": "month"}, "period is for dates"),
        ("day", {"period": "fortnight"}, "period must be one of"),
        ("cost", {"decimal": "comma"}, "decimal must be"),
        ("cost", {"delimiter": "tab"}, "delimiter must be one sign"),
        ("cost", {"skip_lines": -1}, "skip_lines must be"),
    ],
)
def test_bad_requests_are_refused(write, names, options, message):
    with pytest.raises(ValueError, match=message):
        dp.read_table(write(CLEAN), names, **options)


def test_no_complete_row_is_an_error(write):
    with pytest.raises(ValueError, match="every row has an empty cell"):
        dp.read_table(write("a,b\n1,\n,2\n"), ["a", "b"])


@pytest.mark.parametrize("slip", ["North", "nor th", "north\0"])
def test_groups_that_are_nearly_alike_draw_a_warning(write, slip):
    with pytest.warns(UserWarning, match="count as different groups"):
        dp.read_table(write(f"y,site\n1,north\n2,{slip}\n"), "site", types={"site": "group"})


def test_a_new_type_reaches_python_and_the_command_line(write, monkeypatch):
    class Answers(columns.Column):
        holds = "yes or no"

        @classmethod
        def suits(cls, table, name, calendar):
            return set(table.filled(name).values()) == {"yes", "no"}

        def read(self):
            texts = self.table.labels(self.name)
            return np.array([{"yes": 1, "no": 0}.get(text, np.nan) for text in texts], float)

    monkeypatch.setitem(columns.TYPES, "answer", Answers)
    file = str(write("y,treated\n1,yes\n2,no\n"))
    assert dp.read_table(file, "treated")["treated"].tolist() == [1, 0]
    assert Columns(file, parse(["fit", file, "--y", "y", "--x", "treated"])).x.tolist() == [1, 0]
