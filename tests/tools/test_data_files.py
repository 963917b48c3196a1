import csv
import os
import random
import sqlite3
from contextlib import closing
from datetime import date, datetime
from pathlib import Path

import duckdb
import openpyxl
import pytest

from patternbench.base.source import builtin
from patternbench.errors import InputError
from patternbench.tools.sql import Database
from patternbench.tools.sql.query import SETTINGS, fetch, render
from patternbench.tools.sql.tables import Tables


@pytest.fixture
def database():
    with duckdb.connect(config=SETTINGS) as database:
        yield database


@pytest.fixture
def load(tmp_path, database):
    def load(text, name="t.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return Tables(database, [tmp_path / name]).describe()

    return load


@pytest.fixture
def datasets():
    if not (folder := os.environ.get("PATTERNBENCH_DATASETS")):
        pytest.skip("PATTERNBENCH_DATASETS is not set")
    return Path(folder)


def rows(database, query="FROM t"):
    return database.execute(query).fetchall()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.234,5", "2", "−0,25"], [1234.5, 2, -0.25]),
        (["1,234.5", "12,34,567", "1.5E+03"], [1234.5, 1234567, 1500]),
        (["1 234", "1'000", ""], [1234, 1000, None]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["31/01/2024", "1/2/2024"], [date(2024, 1, 31), date(2024, 2, 1)]),
        (["1/31/2024 2:05 PM", "1/2/2024"], [datetime(2024, 1, 31, 14, 5), datetime(2024, 1, 2)]),
        (
            ["2024/3/5 下午 03:20:00", "2024/3/5 上午12:05"],
            [datetime(2024, 3, 5, 15, 20), datetime(2024, 3, 5, 0, 5)],
        ),
        (["01.02.2024"], [date(2024, 2, 1)]),
        (["2024年2月1日", "2024/2/3"], [date(2024, 2, 1), date(2024, 2, 3)]),
        (["2024-02-01T03:04:05.5"], [datetime(2024, 2, 1, 3, 4, 5, 500000)]),
        (["1 Feb 2024", "March 4, 2024"], [date(2024, 2, 1), date(2024, 3, 4)]),
        *(
            (kept, kept)
            for kept in (
                ["007", "12"],
                ["+886912345678"],
                ["12E3"],
                ["12345678901234567890"],
                ["1", "N/A", "NULL"],
                ["1.5", "2,5"],
                ["1.234", "5"],
                ["01/02/2024"],
                ["2024-02-30"],
                ["$1,300"],
            )
        ),
    ],
    ids=str,
)
def test_a_column_is_typed_only_if_every_value_is_certain(load, database, cells, values):
    load("k;v\n" + "".join(f"x;{cell}\n" for cell in cells))
    assert [value for _, value in rows(database)] == values


def test_one_column_settles_another(load, database):
    load("a;b;c;d\n1.234;2,5;01/02/2024;13/02/2024\n")
    assert rows(database) == [(1234, 2.5, date(2024, 2, 1), date(2024, 2, 13))]


def test_commas_between_columns_mean_a_decimal_point(load, database):
    load('a,b\n1.234,"1,234"\n')
    assert rows(database) == [(1.234, 1234)]


def test_what_keeps_dates_as_text_is_named(load, caplog):
    description = load("day,n\n2024/3/5,1\n2024/3/15,2\n待定,3\n")
    assert "dates, and others such as '待定'" in description
    assert "dates, and others such as '待定'" in caplog.text


def test_the_model_and_the_user_are_told_of_doubts(load, caplog):
    description = load("k;a;b\nx;1.234;5\ny;2.000;n/a\nTotal;3.234;5\n")
    for remark in ("'1.234' may be decimal or thousands", "others such as 'n/a'", "total"):
        assert remark in description
        assert remark in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "Sales, 2024;;\n;;\na;b;c\nx;1;2\n",
        "Exported,2024-01-31\nBy,Ann\n\na,b,c\nx,1,2\n",
        "Who,How many,\na,b,c\nx,1,2\n",
        "a\tb\tc\t\r\n\r\nx\t1\t2\t\r\na\tb\tc\t\r\n",
        'a, b, c\r"x", 1 , 2,\r',
    ],
)
def test_everyday_layouts(load, database, text):
    assert load(text) == "t(a TEXT ['x'], b INT, c INT)"
    assert rows(database) == [("x", 1, 2)]


def test_short_rows_are_filled_and_reported_once(load, database, caplog):
    load("a,b\n1,2\n3\n4\n5,6\n")
    assert rows(database) == [(1, 2), (3, None), (4, None), (5, 6)]
    [message] = caplog.messages
    assert "row 3: too few values" in message


def test_awkward_headers(load):
    assert load(',Pts,pts,"Best\nlap",2019\n1,2,3,4,5\n') == (
        't(column1 INT, Pts INT, pts_2 INT, "Best lap" INT, "2019" INT)'
    )


@pytest.mark.parametrize("built_in", [27, 31, 57, 58])
def test_dates_as_chinese_excel_saves_them(tmp_path, database, built_in):
    book = openpyxl.Workbook()
    book.active.append(["日期", "月份"])
    book.active.append([45356, date(2024, 3, 1)])
    book.active["B2"].number_format = 'yyyy"年"m"月"'
    # The file holds only the format's number.
    book.active["A2"].number_format = "0"
    book.active["A2"]._style.numFmtId = built_in
    book.save(tmp_path / "t.xlsx")
    Tables(database, [tmp_path / "t.xlsx"])
    assert rows(database) == [(date(2024, 3, 5), date(2024, 3, 1))]


def test_chinese_names(load, database):
    assert load("縣市,銷量\n台北,3\n", "銷售 表.csv", "cp950") == (
        "銷售_表(縣市 TEXT ['台北'], 銷量 INT)"
    )
    found = fetch(database, {"銷售 表.csv": "銷售_表"}, "SELECT 銷量 FROM '銷售 表.csv'", 10)
    assert render(*found) == "3"


@pytest.mark.parametrize("seed", range(10))
def test_numbers_read_back_in_any_locale(load, database, seed):
    rng = random.Random(seed)
    values = [round(rng.uniform(-1, 1) * 10 ** rng.randint(0, 9), 2) for _ in range(30)]
    group, point = rng.choice([(",", "."), (".", ","), ("\u202f", ","), ("", ","), ("'", ".")])
    marks = str.maketrans({",": group, ".": point})
    load("k;v\n" + "".join(f"x;{value:,.2f}\n".translate(marks) for value in values))
    assert [value for _, value in rows(database)] == values


def test_each_visible_sheet_is_a_table(tmp_path, database):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("訂單")
    for row in (["Orders"], ["area", "code", "kg", "share", "cost"], ["N", 7, 1.234, 0.25, "2,5"]):
        sheet.append(row)
    sheet.append([None, "A1", 2, 0.5, "3", date(2024, 2, 1)])
    sheet.merge_cells("A3:A4")
    sheet["B3"].number_format, sheet["D3"].number_format = "000", "0%"
    for name in ("other", "hidden"):
        book.create_sheet(name).append(["a"])
    book["hidden"].sheet_state = "hidden"
    book.save(tmp_path / "b.xlsx")
    assert list(Tables(database, [tmp_path / "b.xlsx"]).names.values()) == ["訂單", "other"]
    assert rows(database, "FROM 訂單") == [
        ("N", "007", 1.234, 0.25, 2.5, None),
        ("N", "A1", 2, 0.5, 3, date(2024, 2, 1)),
    ]


def test_text_cells_never_change_the_meaning_of_number_cells(tmp_path, database):
    book = openpyxl.Workbook()
    for row in (["a", "b", "c", "d"], [1.234, 2.5, "12.000", 1.234], ["2,5", "12.000", "5", "7"]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    Tables(database, [tmp_path / "t.xlsx"])
    assert rows(database) == [("1.234", "2.5", "12.000", 1.234), ("2,5", "12.000", "5", 7)]


def test_sqlite_keeps_every_value(tmp_path, database):
    with closing(sqlite3.connect(tmp_path / "shop #1.db")) as source, source:
        source.execute("CREATE TABLE t (n INT, mixed INT, x REAL, code TEXT, day TEXT)")
        source.execute("INSERT INTO t VALUES (1, 5, 1.234, '12', '2024-02-01')")
        source.execute("INSERT INTO t VALUES (NULL, 'n/a', 2, '', NULL)")
        source.execute("CREATE TABLE empty (a INT)")
    Tables(database, [tmp_path / "shop #1.db"])
    assert rows(database) == [(1, "5", 1.234, "12", date(2024, 2, 1)), (None, "n/a", 2, "", None)]
    assert rows(database, "FROM empty") == []


def test_parquet_keeps_its_types(tmp_path, database):
    values = "'007' AS code, 1.50 AS x, TIMESTAMPTZ '2024-02-01 03:00:00+00' AS seen"
    database.execute("SET GLOBAL TimeZone = 'UTC'")
    database.execute(f"COPY (SELECT {values}) TO '{tmp_path / 't.parquet'}'")
    tables = Tables(database, [tmp_path / "t.parquet"])
    assert "007 | 1.50 | 2024-02-01 03:00:00" in render(
        *fetch(database, tables.names, "FROM t", 10)
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "price\n1,5\n2,5\n", "row 2: 2 values"),
        ("t.csv", "a," * 1001, "limit of 1,000 columns"),
        ("t.db", "a,b\n" * 99, "not a database"),
        ("t.parquet", "a,b\n" * 99, "magic bytes"),
    ],
    ids=lambda value: value[:12],
)
def test_bad_files(load, name, text, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load(text, name)


def test_montreal_bikes(datasets, database):
    path = datasets / "csv" / "bikes.csv"
    Tables(database, [path])
    _, *lines = csv.reader(path.read_text("latin-1").splitlines(), delimiter=";")
    assert rows(database, 'SELECT Date, "Côte-Sainte-Catherine" FROM bikes') == [
        (datetime.strptime(line[0], "%d/%m/%Y").date(), int(line[3])) for line in lines
    ]


def test_wikitables_keep_their_header_and_rows(datasets, tmp_path, database):
    sources = sorted((datasets / "wtq" / "csv").rglob("*.csv"))
    assert sources
    for number, source in enumerate(sources):
        with source.open(encoding="utf-8", newline="") as file:
            header, *body = csv.reader(file, escapechar="\\", doublequote=False)
        with (path := tmp_path / f"t{number}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([header, *body])
        Tables(database, [path])
        kept = [row for row in body if any(row) and row != header]
        assert len(rows(database, f"FROM t{number}")) == len(kept), source


@pytest.mark.parametrize(
    "values",
    [
        *("$1,300|$900", "NT$ 1,300|NT$ 90", "25%|7.5%", "(3.25)|(4.00)", "1.300,50 €|9,00 €"),
        *("１２３|４５", "1.2万|3万", "100元|25元", "12-|7-", "5 kg|12 kg", "1.5k|2M", "1e5|2e3"),
        *("USD 5|USD 7", "0.12345678901234567|1234567890123456.5", "5.|6.", "-$5|$-7"),
    ],
)
def test_numbers_are_numeric_or_named_as_text(tmp_path, caplog, values):
    path = tmp_path / "t.csv"
    rows = "".join(f'{n},"{value}"\n' for n, value in enumerate(values.split("|")))
    path.write_text(f"id,amount\n{rows}", encoding="utf-8")
    database = Database([path])
    assert ("amount TEXT" in database.tool().description) == (
        "'amount' is kept as text" in caplog.text
    )
    database.close()


def test_nobody_is_told_to_mend_the_built_in_data(caplog):
    database = Database([builtin("tasks") / "tables/payments.csv"])
    assert "amount TEXT" in database.tool().description
    assert not caplog.text
    database.close()
