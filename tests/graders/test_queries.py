"""Tasks with an `answer_sql` are graded by execution. The replies are model-labelled."""

import os
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from bench import call

from patternbench import grade
from patternbench.graders import task_grader
from patternbench.graders.queries import compare, run_queries
from patternbench.records.episode import EXTERNAL, EpisodeRecord, ToolStep
from patternbench.records.store import read_episodes
from patternbench.records.task import Task
from patternbench.runner.rescore import rescore
from patternbench.suite import find_suite
from patternbench.suite.suite import SQL, ToolSources
from patternbench.suite.truth import Grading, with_truth
from patternbench.tools.sql import Database

NORTH = "SELECT name FROM staff WHERE team = 'north'"
SOUTH = "SELECT name FROM staff WHERE team = 'south'"
WIDER = "SELECT pay, name FROM staff WHERE team = 'north'"
EVERYONE = "SELECT name, team FROM staff"
TOP = "SELECT name FROM staff ORDER BY pay DESC LIMIT 1"
MANY = "WITH RECURSIVE t(n) AS (SELECT 101 UNION SELECT n + 1 FROM t WHERE n < 180) SELECT n FROM t"
STAFF = [
    ("Ida", "north", 10.5, None),
    ("Uma", "north", 12.5, "Answer: a | b\nc"),
    ("Eve", "north", 9.5, "unknown"),
    ("Ole", "south", 7.25, "SELECT 1"),
    ("Pia", "south", 6.5, ""),
]


def write_staff(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE staff(name, team, pay, note)")
        database.executemany("INSERT INTO staff VALUES (?, ?, ?, ?)", STAFF)
    return path


@pytest.fixture(scope="module")
def sql(tmp_path_factory):
    with closing(Database([write_staff(tmp_path_factory.mktemp("sql") / "staff.db")])) as database:
        yield database.tool()


def verdict(sql, task, queries, answer, model="m"):
    if isinstance(task, str):
        task = Task(id="t", question="Who works in the north?", answer_sql=task)
        task = with_truth(task, Grading(), lambda task: sql.rows(task.answer_sql))
    steps = [ToolStep(tool=SQL, arguments={"query": q}, content=sql.func(q)) for q in queries]
    costs = dict.fromkeys(["model_calls", "tool_calls", "input_tokens", "output_tokens", "correct"])
    key = {"suite": "s", "task": "t", "pattern": "p", "model": model, "protocol": "native"}
    record = EpisodeRecord(**key, **costs, outcome="answered", latency_s=1, answer=answer)
    record.steps = steps
    run_queries(task, record, sql.rows_or_none)
    return task_grader(Path(), {})(task, record).correct


@pytest.mark.parametrize(
    ("answer", "right"),
    [
        (f"{NORTH} ORDER BY pay;", True),
        (f"Answer: {NORTH.lower()}", True),
        (f"The query is: {NORTH}.", True),
        (f"Use `{NORTH}` for that.", True),
        (f"{NORTH}\nThis lists them.", True),
        (f"Here it is:\n```sql\n-- north\n{NORTH};\n```\nIt filters the Staff table.", True),
        ("Answer:\n```sql\nSELECT name\n\nFROM staff WHERE pay > 9\n```", True),
        (f"```sql\n{SOUTH}\n```\nAnswer: Ida, Uma, Eve", True),
        (f"```sql\n{NORTH}\n```\nAnswer: Ole", False),
        (f"```sql\n{NORTH}\n```\nThey are Ida, Uma, Eve and Ole.", False),
        (f"```sql\n{NORTH}\n```\nIt returns Ole.", None),
        (f"```sql\n{SOUTH}\n```\nor\n```sql\n{NORTH}\n```", None),
        (f"They are Ida, Uma and Eve.\n```sql\n{WIDER}\n```", True),
        (f"They are Ida, Uma, Eve and Ole.\n```sql\n{NORTH}\n```", False),
        (f"There are 7.\n```sql\n{NORTH}\n```", None),
        (f"Use the Staff table:\n```sql\n{NORTH}\n```", True),
        (SOUTH, False),
        (WIDER, False),
        ("SELECT nome FROM staff WHERE name IN ('Ida', 'Uma', 'Eve')", False),
    ],
)
def test_a_query_as_the_answer(sql, answer, right):
    assert verdict(sql, NORTH, [], answer) is right


@pytest.mark.parametrize(
    ("gold", "queries", "answer", "right"),
    [
        (NORTH, [NORTH], "I found 3 people, from Eve to Uma.", True),
        (NORTH, [NORTH], "They include Ida and 2 others.", True),
        (NORTH, [NORTH], "The query lists those who work in the north.", True),
        (NORTH, [NORTH], "查到3人，包括Ida等。", True),
        (NORTH, [NORTH, EVERYONE], "There are three, such as Ida.", True),
        (NORTH, [NORTH, SOUTH], "The query lists them.", None),
        (NORTH, [EVERYONE], "Ida, Uma and Eve", True),
        (NORTH, [EVERYONE], "I found 3 people, from Eve to Uma.", False),
        (NORTH, [WIDER], "I found 3 people, from Eve to Uma.", None),
        (NORTH, [NORTH], "Ida and Uma", False),
        (NORTH, [NORTH], "Ida, Uma, Eve, Ole", False),
        (NORTH, [NORTH], "It is Ole.", False),
        (NORTH, [NORTH], "I found 7 people.", False),
        (NORTH, [NORTH], "unknown", False),
        (NORTH, [NORTH], "I found 3 people, from Ida to Ole.", None),
        (NORTH, [NORTH], "There is no one in the north.", False),
        (TOP, [TOP], "I found 1 row: Uma.", True),
        (TOP, [TOP], "It is Ida.", False),
        (MANY, [MANY], ", ".join(map(str, range(101, 151))), True),
        (MANY, [MANY], ", ".join(map(str, range(100, 151))), False),
    ],
)
def test_the_result_counts_unless_the_answer_contradicts_it(sql, gold, queries, answer, right):
    assert verdict(sql, gold, queries, answer) is right


def test_a_summary_is_unsure_if_the_calls_are_not_known(sql):
    assert verdict(sql, NORTH, [], "I found 3 people, from Eve to Uma.", EXTERNAL) is None
    assert verdict(sql, NORTH, [], NORTH, EXTERNAL)


@pytest.mark.parametrize("where", ["1", "0", *(f"name = '{row[0]}'" for row in STAFF)])
@pytest.mark.parametrize("columns", ["*", "note"])
def test_the_expected_querys_own_rows_are_right(sql, columns, where):
    query = f"SELECT {columns} FROM staff WHERE {where}"
    shown = sql.func(query)
    for answer in (shown, "Answer:\n" + shown.split("\n", 1)[-1]):
        assert verdict(sql, query, [query], answer)


def test_results_are_equal_in_any_order_and_differ_by_any_row():
    rng = random.Random(0)
    for _ in range(200):
        width = rng.randint(1, 4)
        rows = [rng.choices(["", "a", "1", "2.5"], k=width) for _ in range(rng.randint(1, 6))]
        order = rng.sample(range(width), width)
        moved = [[row[place] for place in order] for row in rng.sample(rows * 2, 2 * len(rows))]
        assert compare(rows, moved) == "same"
        assert compare(rows, [[*row, "x"] for row in moved]) == "wider"
        assert compare(rows, [*moved, ["x"] * width]) == "other"
    assert compare([["a", "1"], ["b", "2"]], [["a", "2"], ["b", "1"]]) == "other"


def test_a_result_may_be_rounded_to_three_digits_or_two_places():
    same = [("147.571", "147.6"), ("2.456", "2.46"), ("2.499", "2.5"), ("3", "3.00")]
    other = [("147.571", "148"), ("2.456", "2.5"), ("0.001", "0"), ("007", "7"), ("", "0")]
    assert [(a, b) for a, b in same + other if compare([[a]], [[b]]) == "same"] == same


def test_any_reply_gets_a_verdict():
    rng = random.Random(0)
    bits = [*"\0\n|,.:()`A B\ue001", "Ann", "30", "SELECT ", "```", " or ", "Answer: ", "是", "İ"]
    for _ in range(300):
        reply = "".join(rng.choices(bits, k=rng.randint(0, 12)))
        assert not grade(reply, "Ann | 30\nBob | 40", "rows")
        assert not grade(reply, "Ann|Bob", "list")
        assert not grade(reply, "C. Io", "choice", distractors=["A. Ann", "B. 30"])


def test_rescoring_needs_no_database_and_follows_a_corrected_query(bench):
    data = write_staff(Path("staff.db"))
    bench.tasks(1, answer=None, answer_sql=NORTH)
    assert bench.one(call("sql", query=NORTH), "I found 3, such as Ida.", data=data).correct
    with_suite = {"suites": [str(bench.suite)], "extra": ToolSources(data=[data])}
    assert rescore(bench.out).flips == rescore(bench.out, **with_suite).flips == []
    bench.tasks(1, answer=None, answer_sql=WIDER)
    assert [flip[1:] for flip in rescore(bench.out, **with_suite).flips] == [("right", "wrong")]


def test_a_query_that_was_never_run_is_unsure_until_the_suite_is_given(bench):
    data = write_staff(Path("staff.db"))
    bench.tasks(1, answer=None, answer_sql=NORTH, grader="exact")
    assert bench.one(NORTH, data=data).correct is False
    blind = rescore(bench.out, grader="rows")
    assert ([flip[1:] for flip in blind.flips], blind.ungraded) == ([("wrong", "unsure")], [])
    seeing = rescore(bench.out, [str(bench.suite)], "rows", extra=ToolSources(data=[data]))
    assert [record.correct for record in read_episodes(seeing.folder)] == [True]


def test_spider_scores_do_not_depend_on_the_form_of_the_answer():
    if not (folder := os.environ.get("PATTERNBENCH_DATASETS")):
        pytest.skip("PATTERNBENCH_DATASETS does not name the public data")

    def replies(sql, query):
        rows = [", ".join(row) for row in sql.rows(query)]
        summary = f"I found {len(rows)} rows, from {rows[0]} to {rows[-1]}."
        return [sql.func(query), summary if rows[1:] else f"It is {rows[0]}.", query]

    with closing(find_suite(f"{folder}/spider/dev.json")) as suite:
        tasks = suite.tasks
        with suite.suite_tools.shared_for(tasks[0]) as shared:
            sql = shared[SQL]
            for task, following in zip(tasks, tasks[1:] + tasks[:1], strict=True):
                # Most questions are asked twice, in other words.
                for query in (task.answer_sql, following.answer_sql):
                    right = sql.rows(query) == sql.rows(task.answer_sql)
                    for reply in replies(sql, query):
                        assert verdict(sql, task, [query], reply) is right, (task.answer, reply)
