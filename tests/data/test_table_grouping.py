from datetime import datetime

import pytest

from dpjax.data.files.errors import ReadError
from dpjax.data.files.grouping import group_rows
from dpjax.data.files.table import open_table


@pytest.fixture
def group(tmp_path):
    def group(labels, **options):
        path = tmp_path / "data.csv"
        rows = [",\n" if label is None else f'"{label}",1\n' for label in labels]
        path.write_text("key,value\n" + "".join(rows))
        return group_rows(open_table(path), "key", **options)

    return group


def summary(intervals):
    return [(interval.label, interval.rows.tolist()) for interval in intervals]


@pytest.mark.parametrize(
    ("labels", "period", "expected"),
    [
        (["b", "a", None, "b"], None, [("b", [0, 3]), ("a", [1])]),
        (["10", "9", "-1", "9.0"], None, [("-1", [2]), ("9", [1, 3]), ("10", [0])]),
        ([2**53 + 1, 2**53], None, [(str(2**53), [1]), (str(2**53 + 1), [0])]),
        (["2024-03-01", "2024-01-01"], None, [("2024-01-01", [1]), ("2024-03-01", [0])]),
        (
            ["2024-01-01T09:30Z", "2024-01-01T10:00+02:00"],
            None,
            [("2024-01-01 08:00:00", [1]), ("2024-01-01 09:30:00", [0])],
        ),
        (
            ["2024-03-01 10:00", "2024-02-28 23:00-05:00", "2024-03-01 09:00"],
            "day",
            [("2024-02-28", [1]), ("2024-02-29", []), ("2024-03-01", [0, 2])],
        ),
        (
            ["2025-01-13", "2025-01-05", "2024-12-30"],
            "week",
            [("2024-12-30", [1, 2]), ("2025-01-06", []), ("2025-01-13", [0])],
        ),
        (["20240201", "20231231"], "month", [("2023-12", [1]), ("2024-01", []), ("2024-02", [0])]),
        (["2024-06", "2022-01"], "year", [("2022", [1]), ("2023", []), ("2024", [0])]),
    ],
)
def test_order_and_rows(group, labels, period, expected):
    assert summary(group(labels, period=period)) == expected


@pytest.mark.parametrize(
    "form", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y"]
)
def test_date_spellings(group, form):
    dates = [datetime(2024, 2, 1), datetime(2024, 1, 31)]
    intervals = group([date.strftime(form) for date in dates])
    assert [interval.date for interval in intervals] == dates[::-1]


def test_a_stated_format_settles_doubt(group):
    (interval,) = group(["03/02/24"], date_format="%d/%m/%y", period="month")
    assert (interval.label, interval.date) == ("2024-02", datetime(2024, 2, 1))


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["01/01/2024", "01/02/2024"], {}, "line 3, .*2024-02-01 or 2024-01-02; .*'%d/%m/%Y'"),
        (["13/01/2024", "01/13/2024"], {}, "line 3, .*not a date in the format %d/%m/%Y"),
        (["01/02/24"], {}, "line 2, .*date_format="),
        (["2024-01-01", "2024-02-30"], {}, "line 3, .*'2024-02-30' is not a date"),
        (["soon", "2024-01-01"], {}, "line 2, .*'soon' is not a date"),
        (["45000"], {"period": "week"}, "line 2, .*'45000' is not a date"),
        (["2024-01-01"], {"date_format": "%Y%Y"}, "not a date in the format %Y%Y"),
        (["a", ""], {}, "line 3, column 'key': an empty cell"),
    ],
)
def test_bad_labels_name_the_line(group, labels, options, message):
    with pytest.raises(ReadError, match=message):
        group(labels, **options)
