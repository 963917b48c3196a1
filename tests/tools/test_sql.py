import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from patternbench.errors import InputError
from patternbench.tools import ToolLost
from patternbench.tools.sql import Database, limits
from patternbench.tools.sql.limits import QueryError

MARKS = "subject,mark\nMaths,90\nPhysics,81\nBiology,72\n國文,79\n"
SLOW = "SELECT levenshtein(repeat('a', 900000), repeat('b', 900000))"


@pytest.fixture(scope="module")
def marks(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "marks.csv"
    path.write_text(MARKS, encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def sql(marks):
    database = Database([marks])
    yield database.tool()
    database.close()


def test_description_lists_columns_and_values(sql):
    assert (sql.name, list(sql.args)) == ("sql", ["query"])
    assert "marks(subject TEXT ['Biology','Maths','Physics','國文'], mark INT)" in sql.description


@pytest.mark.parametrize(
    "table",
    ["marks", "marks.csv", "'marks.csv'", '"marks.csv"', "MARKS.CSV", "read_csv('marks.csv')"],
)
def test_a_table_goes_by_its_file_name_too(sql, table):
    assert sql.invoke(f"SELECT avg(marks.mark) FROM {table};") == "80.5"
    join = f"SELECT count(*) AS 筆數 FROM {table} a JOIN {table} AS b USING (subject)"
    assert sql.invoke(join) == "4"


@pytest.mark.parametrize(
    ("query", "result"),
    [
        ("SELECT 'FROM marks.csv' FROM marks.csv LIMIT 1", "FROM marks.csv"),
        ("SELECT max(marks.csv.mark) FROM marks.csv", "90"),
        ("FROM marks WHERE mark > 80", "subject | mark\nMaths | 90\nPhysics | 81"),
        ("FROM marks WHERE mark > 99", "(no rows)"),
        ("SHOW TABLES", "marks"),
        ("SELECT column_name FROM (DESCRIBE marks.csv)", "column_name\nsubject\nmark"),
        ("SELECT NULL", "NULL"),
        ("SELECT 0.1::DOUBLE + 0.2::DOUBLE", "0.3"),
        ("SELECT 100.1::DOUBLE - 100", "0.1"),
        ("SELECT 8 / 2", "4"),
        ("SELECT 1 / 100000", "0.00001"),
        ("SELECT 1234567890123.45::DOUBLE", "1234567890123.45"),
        ("SELECT 80.1::FLOAT AS x, 2 AS y", "x | y\n80.1 | 2"),
        ("SELECT 'a|b' AS x, DATE '2026-03-04' AS y", 'x | y\n"a|b" | 2026-03-04'),
    ],
)
def test_results(sql, query, result):
    assert sql.invoke(query) == result


@pytest.mark.parametrize(
    "query",
    [
        "FROM range(1000000000)",
        "SELECT repeat('x', 99999)",
        "SELECT repeat('x', 400) FROM range(9)",
    ],
)
def test_long_results_are_cut_and_say_so(sql, query):
    result = sql.invoke(query)
    assert "(cut" in result
    assert len(result) <= limits.OUTPUT_CHARS


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT marc FROM marks", 'Candidate bindings: "mark"'),
        ("SELEC 1 1", "Parser Error"),
        ("", "Only a SELECT"),
        ("SELECT 1; SELECT 2", "one SELECT query at a time"),
        ("SELECT 1; DELETE FROM marks", "read-only"),
        ("DROP TABLE marks", "read-only"),
        ("WITH gone AS (DELETE FROM marks RETURNING *) FROM gone", "read-only"),
        ("CREATE TEMP TABLE marks AS SELECT 1", "read-only"),
        ("SET threads = 2", "read-only"),
        ("FROM enable_logging()", "Only these tables"),
        ("FROM query('SELECT 1')", "Only these tables"),
        ("FROM pg_settings", "Only these tables"),
        ("SELECT current_setting('secret_directory')", "Only these tables"),
        ("SELECT " + "1+" * 9999, "longer than"),
    ],
    ids=lambda value: value[:30],
)
def test_a_failure_explains_itself_and_changes_nothing(sql, query, message):
    with pytest.raises(QueryError, match=message):
        sql.invoke(query)
    assert sql.invoke("SELECT sum(mark) FROM marks") == "322"


@pytest.mark.parametrize(
    "query", ["FROM '{}'", "FROM read_text('{}')", "FROM glob('{}')", "COPY marks TO '{}'"]
)
def test_other_files_are_out_of_reach(sql, marks, query):
    other = marks.with_name("other.csv")
    other.write_text("a\nhidden\n")
    with pytest.raises(QueryError) as caught:
        sql.invoke(query.format(other))
    assert "hidden" not in str(caught.value)
    assert other.read_text() == "a\nhidden\n"


def test_a_query_that_cannot_be_interrupted_is_killed(sql, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(QueryError, match="too long"):
        patch.setattr(limits, "SECONDS", 0.2)
        sql.invoke(SLOW)
    assert sql.invoke("SELECT count(*) FROM marks") == "4"


def test_a_query_that_eats_memory_is_killed(marks, monkeypatch):
    monkeypatch.setattr(limits, "MEMORY_MB", 30)
    sql = Database([marks]).tool()
    with pytest.raises(QueryError, match="too much memory"):
        sql.invoke("SELECT len(list(range::TEXT)) FROM range(30000000)")
    assert sql.invoke("SELECT count(*) FROM marks") == "4"


@pytest.mark.parametrize(
    "query",
    [
        "SELECT range % 40, count(*) FROM range(300000) GROUP BY 1",
        "FROM range(40) ORDER BY random()",
        "FROM range(999) USING SAMPLE 9",
    ],
)
def test_results_repeat(sql, query):
    assert len({sql.invoke(query) for _ in range(3)}) == 1


def test_threads_get_their_own_results(sql):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(sql.invoke, [f"SELECT {n}" for n in range(40)]))
    assert results == [str(n) for n in range(40)]


def test_close_stops_the_worker(marks):
    before = set(psutil.Process().children())
    database = Database([marks])
    sql = database.tool()
    [worker] = set(psutil.Process().children()) - before
    database.close()
    database.close()
    assert not worker.is_running()
    with pytest.raises(QueryError, match="closed"):
        sql.invoke("SELECT 1")


def test_a_busy_worker_dies_with_the_harness(marks):
    script = f"""
import pathlib, sys, threading
from patternbench.tools.sql import Database
database = Database([pathlib.Path(sys.argv[1])])
threading.Timer(0.2, lambda: print(flush=True)).start()
database.rows({SLOW!r})
"""
    with subprocess.Popen([sys.executable, "-c", script, marks], stdout=subprocess.PIPE) as harness:
        harness.stdout.readline()
        [worker] = psutil.Process(harness.pid).children()
        harness.kill()
    for _ in range(300):
        if not psutil.wait_procs([worker], timeout=0.1)[1] or worker.status() == "zombie":
            return
    worker.kill()
    pytest.fail("the worker outlived the harness")


def test_blank_rows_are_dropped_and_partial_ones_kept(tmp_path):
    path = tmp_path / "a.csv"
    path.write_bytes(b"\xef\xbb\xbfa,b\r\n1,2\r\n,\r\n\r\n,3\r\n")
    assert Database([path]).tool().invoke("FROM a") == "a | b\n1 | 2\nNULL | 3"


def test_awkward_names_and_values(tmp_path):
    path = tmp_path / "it's [a].csv"
    path.write_text("order,unit price,code,day\n1,2.5,007,01/02/2024\n")
    sql = Database([path]).tool()
    assert 'it_s_a_("order" INT, "unit price" DOUBLE, code TEXT' in sql.description
    assert sql.invoke("SELECT code, day FROM it_s_a_") == "code | day\n007 | 01/02/2024"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", None, "No such file"),
        ("a.csv", b"", "empty"),
        ("a.xls", b"a\n1\n", "save data as"),
        ("a.csv", b"a,b\n1,2\n3,4,5\n6,7\n", "row 3"),
        ("Marks.csv", b"a\n1\n", "another file"),
    ],
)
def test_bad_files_are_named(tmp_path, marks, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        Database([marks, tmp_path / name])


def test_the_user_hears_once_how_a_file_was_read(tmp_path, caplog):
    path = tmp_path / "a.csv"
    path.write_text("Report\na,b\n1,2\n")
    for _ in range(2):
        Database([path]).close()
    assert caplog.messages == [f"{path}: row 2 is read as the header."]


def test_a_restarted_worker_refuses_a_file_that_changed(tmp_path, monkeypatch):
    path = tmp_path / "a.csv"
    path.write_text("a\n1\n")
    sql = Database([path]).tool()
    path.write_text("a\n22\n")
    assert sql.invoke("FROM a") == "1"
    monkeypatch.setattr(limits, "SECONDS", 0.1)
    with pytest.raises(QueryError, match="too long"):
        sql.invoke(SLOW)
    with pytest.raises(ToolLost, match="changed during the run"):
        sql.invoke("FROM a")
