import subprocess
import sys

import duckdb
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dpjax.data.files.errors import ReadError
from dpjax.data.files.table import open_table

CLEAN = "day,value\nmon,1.5\ntue,\nwed,-1234.25\n"
VALUES = [1.5, np.nan, -1234.25]


@pytest.fixture
def save(tmp_path):
    def save(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def numbers(path, column=None, **options):
    table = open_table(path, wanted=[column] if column else [], **options)
    return table.numbers(table.column_name(column))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        (CLEAN.replace(",", ";"), {}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace(",", ", "), {}),
        (CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r\n", 2), {}),
        (CLEAN.replace("\n", ",\n"), {}),
        (CLEAN.replace("tue,", "\n  \ntue,N/A"), {}),
        (CLEAN.replace("tue,", ","), {}),
        (CLEAN.replace("mon", "#mon"), {}),
        (CLEAN.replace("-1234.25", '"-1,234.25"'), {}),
        (CLEAN.replace("-", "\N{MINUS SIGN}"), {}),
        (CLEAN.upper(), {}),
        ("\ufeff\n" + CLEAN + "\n,\n\n", {}),
        ("Prices\n\n" + CLEAN, {"skip_lines": 1}),
        ("day;value\nmon;1,5\ntue;\nwed;-1.234,25\n", {"decimal": ","}),
        ("day\tvalue\nmon\t1,5\ntue\t\nwed\t-1234,25\n", {"decimal": ","}),
        ('day,value\nmon,"1,5"\ntue,\nwed,"-1234,25"\n', {"decimal": ","}),
    ],
)
def test_ordinary_ways_of_saving_give_the_same_numbers(save, content, options):
    assert_array_equal(numbers(save(content), "value", **options), VALUES)
    assert_array_equal(numbers(save(content), **options), VALUES)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1.5\n\n3\n\n", {}, [1.5, np.nan, 3]),
        ("7", {}, [7]),
        ('7\n""\n', {}, [7, np.nan]),
        ("NA\n2\n", {}, [np.nan, 2]),
        ("1,5\n2,5\n", {"decimal": ","}, [1.5, 2.5]),
        ("1\n2,5\n", {"decimal": ","}, [1, 2.5]),
        ("2024-01-01,4\n2024-01-02,5\n", {}, [4, 5]),
    ],
)
def test_a_headerless_file_keeps_its_first_row(save, content, options, expected):
    assert_array_equal(numbers(save(content), **options), expected)


@pytest.mark.parametrize(
    ("content", "column", "message"),
    [
        (CLEAN, "price", "no column 'price'; choose from 'day', 'value'"),
        ("a,b\n1,2\n", None, "column= with one of 'a', 'b'"),
        ("a,b\n1,2\noops,3\n", None, "2 columns hold numbers"),
        ("a,b\nx,y\n", None, "no columns hold numbers"),
        ("ab,AB\n1,2\n", "Ab", "matches the columns 'ab', 'AB'"),
        ("a,a\n1,2\n", "a", "rename"),
        ('\na,b\n"x\n\ny",1\n\nz,oops\n', "b", "line 7, column 'b': 'oops' is not a number"),
        ("1\n\n1_0\n", None, "line 3, .*'1_0' is not a number"),
        ("1\n-inf\n", None, "line 2, .*'-inf' is not a finite"),
        ("1\n1e999\n", None, "line 2, .*'1e999' is not a finite"),
        ("", None, "the file is empty"),
        ("a,b\n\n", "a", "no rows under the header"),
        ("a,b\n1,\n", "b", "column 'b' is empty"),
        ("a,b\n1,2\n\n3,4,5\n6,7,8\n", "a", "line 4: '3,4,5' has more fields than line 1"),
        ("a,b\n1,2\n3\n4,5\n", "a", "line 3: '3' has fewer fields"),
        ('a,b\n"x\ny",2\n3,4,5\n', "b", "line 4: '3,4,5'"),
        ('b\n"1,234"\n', "b", "as 1.234, or pass decimal='.' to read it as 1234"),
        ("a;b\nx;987\ny;1.234\n", "b", "line 3, .*'1.234' may mark thousands"),
        ("1,5\n2,5\n", None, "decimal=','"),
        ("value\n1,5\n2,5\n", None, "decimal=','"),
        ("mon,1\ntue,2\n", None, "may be a name or a sample"),
        (CLEAN + "Total,-1232.75\n", "value", "line 5, .*row of totals"),
        (b"a,b\ncaf\xe9,1\n", "b", "line 2: not UTF-8"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_place(save, content, column, message):
    with pytest.raises(ReadError, match=message) as caught:
        numbers(save(content), column)
    assert "data.csv" in str(caught.value)
    assert "\n" not in str(caught.value)


def test_a_stated_decimal_mark_settles_doubt(save):
    path = save("a;b\nx;987\ny;1.234\n")
    assert_array_equal(numbers(path, decimal="."), [987, 1.234])
    assert_array_equal(numbers(path, decimal=","), [987, 1234])


def test_a_decimal_comma_does_not_join_columns(save):
    assert numbers(save("a,b\n1,5\n"), "b", decimal=",").tolist() == [5]
    assert numbers(save("1,5;2,5\n3,5;4,5\n"), "column2", decimal=",").tolist() == [2.5, 4.5]


def test_a_bad_line_far_down_is_found(save):
    with pytest.raises(ReadError, match="line 30002: '1,2,3'"):
        open_table(save("a,b\n" + "1,2\n" * 30000 + "1,2,3\n"))


def test_an_exact_name_wins_and_labels_keep_their_text(save):
    table = open_table(save("x,X,country\n1,2,NA\n3,4, 007\n"))
    assert table.numbers("X").tolist() == [2, 4]
    assert table.numbers("x").dtype == np.float64
    assert table.labels(" Country ") == ["NA", "007"]


@pytest.mark.parametrize("name", ["data.csv", "data.parquet"])
def test_missing_files_and_directories(tmp_path, name):
    with pytest.raises(FileNotFoundError, match="No such file"):
        open_table(tmp_path / name)
    (tmp_path / name).mkdir()
    with pytest.raises(IsADirectoryError, match="Is a directory"):
        open_table(tmp_path / name)


def save_parquet(tmp_path, query, name="data.parquet"):
    duckdb.sql(query).write_parquet(str(tmp_path / "written"))
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    return (tmp_path / "written").rename(tmp_path / name)


@pytest.mark.parametrize("stem", ["a*", "a[1]", "a?", "file://a1", "key=5/it's"])
def test_a_name_means_only_that_local_file(save, tmp_path, monkeypatch, stem):
    monkeypatch.chdir(tmp_path)
    for name, value in [("a1", 1), (stem, 2)]:
        save(f"{value}\n", f"{name}.csv")
        save_parquet(tmp_path, f"select {value} as x", f"{name}.parquet")
    assert numbers(f"{stem}.csv").tolist() == [2]
    assert numbers(f"{stem}.parquet").tolist() == [2]


def test_parquet_keeps_every_digit(tmp_path):
    query = "from (values (date '2024-01-31', 1 / 3), (null, null), (null, 'nan')) rows(day, value)"
    path = save_parquet(tmp_path, query)
    assert_array_equal(numbers(path, decimal=","), [1 / 3, np.nan, np.nan])
    assert open_table(path).labels("day") == ["2024-01-31", "", ""]


def test_bad_parquet(save, tmp_path):
    with pytest.raises(ReadError, match="row 1, column 'x': 'inf'"):
        numbers(save_parquet(tmp_path, "select 'inf'::double as x"))
    with pytest.raises(ReadError, match="no rows"):
        open_table(save_parquet(tmp_path, "select 1 as x limit 0"))
    with pytest.raises(ReadError, match="not readable as Parquet"):
        open_table(save(CLEAN, "text.parquet"))


def test_only_parquet_needs_duckdb(save, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    assert_array_equal(numbers(save(CLEAN)), VALUES)
    with pytest.raises(ImportError, match=r'pip install "\.\[files\]"'):
        open_table(save(CLEAN, "data.parquet"))


def test_importing_loads_neither_jax_nor_duckdb():
    code = "import sys, dpjax.data.files.grouping; print({'jax', 'duckdb'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
