"""Files that are read although they are untidy, and files that are refused because of doubt."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dpjax.data.files.errors import ReadError
from dpjax.data.files.grouping import group_rows
from dpjax.data.files.table import open_table

PLAIN = "site,item,amount\na,x,710\nb,y,1574\nc,x,972\nd,y,1543\n"
AMOUNTS = [710, 1574, 972, 1543]
PRICES = "Filiale{0}Preis, EUR\nF1{0}1200,50\nF2{0}1199,25\nF3{0}1201,75\n"


def column(cells, delimiter=","):
    return f"site{delimiter}amount\n" + "".join(f"a{delimiter}{cell}\n" for cell in cells.split())


@pytest.fixture
def read(write):
    def read(content, name=None, also=(), **options):
        table = open_table(write(content), wanted=[name, *also] if name else [], **options)
        return table.numbers(table.column_name(name)), " ".join(table.notes)

    return read


@pytest.mark.parametrize("name", [None, "amount"])
@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(
    "title",
    [
        "Sales\n",
        "Sales, March; draft\n\n",
        '"Best" shops\n',
        "Amount{0}{0}\n{0}{0}\n",
        "# Exported: 2024-04-02\n# By: us\n",
        "Year{0}2024\nUnit{0}EUR\n\n",
        "Where{0}{0}Values\n",
        "sep={0}\n",
        "sep={0}\nSales\n",
    ],
)
def test_a_title_is_passed_over_with_a_note(read, title, delimiter, name):
    values, notes = read(title.format(delimiter) + PLAIN.replace(",", delimiter), name)
    assert values.tolist() == AMOUNTS
    assert "passed over line" in notes


@pytest.mark.parametrize(
    ("content", "name", "expected", "note"),
    [
        ("Sales\namount\n1\n2\n", "amount", [1, 2], "line 1 ('Sales')"),
        ("Sales report\namount\n1\n2\n", None, [1, 2], "line 1"),
        ("Sales, March\nday,amount\nmon,1\ntue,2\n", None, [1, 2], "line 1"),
        ("Sales, March\nsite;amount\na;1,5\nb;2,5\n", None, [1.5, 2.5], "line 1"),
        ("Year,2024\n\nday,amount\nmon,1\ntue,2\n", "amount", [1, 2], "lines 1 to 2"),
        ("Sales\nsite,2023,2024\na,1,2\nb,3,4\n", "2024", [2, 4], "line 1"),
        ("Glass\nNa,Mg,Al\n1,2,3\n4,5,6\n", "Mg", [2, 5], "line 1"),
        ("sep=;\n" + PRICES.format(";"), None, [1200.5, 1199.25, 1201.75], "'1200,50' as 1200.5"),
        (PRICES.format(";"), "Preis, EUR", [1200.5, 1199.25, 1201.75], "as 1200.5"),
        (PRICES.format(";") + "F4;7\n", None, [1200.5, 1199.25, 1201.75, 7], "as 1200.5"),
        ("2024-01-01;710,12\n2024-01-02;5,5\n", None, [710.12, 5.5], "as 710.12"),
        ("amount\n710,12\n972,5\n", None, [710.12, 972.5], "line 2"),
        (column("710,12 1.574 1.543,5", ";"), None, [710.12, 1574, 1543.5], "as 710.12"),
        (column("710,12 1,574", "\t"), None, [710.12, 1.574], "as 710.12"),
        (column('"710,12" 5'), None, [710.12, 5], "as 710.12"),
        (column('"1,574" "1,543.5"'), None, [1574, 1543.5], "as 1574"),
        ("rate;amount\n0,5;710\n0,25;1.574\n", "amount", [710, 1574], "'1.574' as 1574"),
        (
            column("1 NaN 3 nan"),
            None,
            [1, np.nan, 3, np.nan],
            "line 3, column 'amount': read 'NaN'",
        ),
    ],
)
def test_what_is_not_in_doubt_is_read_with_a_note(read, content, name, expected, note):
    values, notes = read(content, name)
    assert_array_equal(values, expected)
    assert note in notes


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (column("1.574 2.310 710.000"), [1.574, 2.31, 710]),
        (column("1.333 2 2.667 0 12"), [1.333, 2, 2.667, 0, 12]),
        (column("250.125 251 249.875", "\t"), [250.125, 251, 249.875]),
        (column("710 1.574 0.125", ";"), [710, 1.574, 0.125]),
        ("rate;amount\n0.5;1.574\n0.25;2.310\n", [1.574, 2.31]),
        ('ids,amount\n"1,2",1.574\n"3,4",2.310\n', [1.574, 2.31]),
        ("tags;more,amount\na;b,1\nc;d,2\n", [1, 2]),
        (
            "kind,amount\n" + "total,3\npartial,4\nannular,6\n" * 5 + "total,2\n",
            [3, 4, 6] * 5 + [2],
        ),
        ("word,amount\nsun,5\nsum,7\nTotal Recall,9\n", [5, 7, 9]),
        (column("1 1 2 4 8 16"), [1, 1, 2, 4, 8, 16]),
        ('note,amount\n"one, two\nthree, four",1\n5" pipe,2\n"x" ,3,\n', [1, 2, 3]),
        ("amount,\n1,\n2,late\n", [1, 2]),
    ],
)
def test_ordinary_files_need_no_note(read, content, expected):
    values, notes = read(content, "amount")
    assert (values.tolist(), notes) == (expected, "")


@pytest.mark.parametrize("delimiter", ";\t|")
def test_a_comma_in_the_header_needs_an_option(read, delimiter):
    content = PRICES.format(delimiter)
    for doubtful in content, content + f"F4{delimiter}1,5{delimiter}late\n":
        with pytest.raises(ReadError, match=r"split both at commas .* delimiter="):
            read(doubtful)
    for options in {"delimiter": delimiter}, {"decimal": ","}:
        assert read(content, **options)[0].tolist() == [1200.5, 1199.25, 1201.75]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        *((column("710 1.574 972", each), "line 3, .*may mark thousands") for each in ",;\t|"),
        ("amount\n-710\n-12.574\n-1.200\n", "may mark thousands"),
        (column("5 45 300 12.500 1.574 250.000"), "may mark thousands"),
        ("rate,amount\n0.5,710\n0.25,1.574\n", "may mark thousands"),
        (column("1,574 2,310", ";"), "the comma in '1,574' may mark thousands"),
        (column("1,25 1.574 2,5", ";"), "line 3, .*may mark thousands"),
        (column("1,25 3 2.5", ";"), "line 4, .*another decimal mark than '1,25' on line 2"),
        ("site,amount\n,EUR\na,1\nb,2\n", "line 2, .*'EUR' is not a number"),
        ("site,amount\na,oops\nb,1\nc,2\n", "line 2, .*'oops' is not a number"),
        ("a,1\nb,2\nsite,amount\nc,3\nd,4\ne,5\n", "no column 'amount'"),
    ],
)
def test_doubtful_cells_are_refused(read, content, message):
    with pytest.raises(ReadError, match=message):
        read(content, "amount")


@pytest.mark.parametrize(
    ("content", "line"),
    [
        *((PLAIN + f",{word},5\n", 6) for word in ["Total", "SUM", "Summe:", "Grand total"]),
        *((PLAIN + f"{word},,4799\n", 6) for word in ["Total 2024", "All", "Yhteensä", ""]),
        ("amount,note\n1,\n2,\n3,Gesamt\n", 4),
        (PLAIN + ",Total,4799\n,Mean,1199.75\n", 6),
        (PLAIN.replace("\n", "\n,Total,4799\n", 1), 2),
        ("site,amount\na,1\na,2\na total,3\nb,5\nb,7\nb total,12\n", 4),
        ("site,amount\na,1\na,2\nSubtotal,3\nb,5\nb,7\nSubtotal,12\n", 4),
        ("amount\n" + "1200\n1210\n" * 10 + "24100\n", 22),
    ],
)
def test_totals_are_refused_wherever_they_stand(read, content, line):
    with pytest.raises(ReadError, match=f"line {line}, .*row of totals"):
        read(content, "amount")


def test_groups_keep_a_repeated_total_apart(read):
    content = "sex,amount\nf,1\nm,2\ntotal,3\nf,5\nm,7\ntotal,12\n"
    assert read(content, "amount", also=["sex"])[0].tolist() == [1, 2, 3, 5, 7, 12]
    with pytest.raises(ReadError, match="row of totals"):
        read("sex,amount\ntotal,3\nf,1\nm,2\n", "amount", also=["sex"])


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.replace("b,", '"b,'),
        PLAIN.replace("b,", '"b" c,'),
        PLAIN.replace("b,", '"b,').replace("d,", 'd",'),
        PLAIN.replace("b,y", 'b,"').replace("c,x", 'c,"'),
        PLAIN.replace("b,", '"b,').replace("d,y", 'd,y"'),
        PLAIN.replace("1574", '"1574').replace("972", '972"'),
        PLAIN.replace("1574", '1574"'),
        PLAIN.replace("b,", '"b,') + "e,x,1\n" * 30_000,
        'amount\n1\n"2\n3\n',
    ],
    ids=range(9),
)
def test_stray_quotes_are_named(read, content):
    with pytest.raises(ReadError, match=r"line 3.*quote"):
        read(content, "amount")


def test_intervals_follow_the_decimal_mark(write):
    table = open_table(write("dose;y\n10,5;1\n2,5;2\n"))
    assert [interval.number for interval in group_rows(table, "dose")] == [2.5, 10.5]
