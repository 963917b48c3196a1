"""Expected calls, queries, choices and alternatives, and other tools' question files."""

import json
import os
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from bench import call

from patternbench import grade
from patternbench.errors import InputError
from patternbench.records.task import Task
from patternbench.suite import find_suite
from patternbench.suite.suite import ToolSources
from patternbench.suite.truth import Grading, with_truth
from patternbench.tools.sql import Database
from patternbench.tools.sql.limits import QueryError


def load(name, content, grading=None, **sources):
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
    Path(name).write_text(text, encoding="utf-8")
    with closing(find_suite(name, ToolSources(**sources), grading or Grading())) as suite:
        return suite.tasks


ADD, ECHO = call("add", a=40, b="2"), call("echo", text="Hi")
EXPECTED = [{"tool": "add", "arguments": {"b": 2}}, {"name": "echo", "args": {"text": "hi"}}]


@pytest.mark.parametrize(
    ("made", "passes"),
    [
        ([ADD, ECHO], "any_order in_order only exact"),
        ([ECHO, ADD], "any_order only"),
        ([ADD, ADD, ECHO], "any_order in_order"),
        ([ADD], ""),
        ([call("add", b=2), ECHO], ""),
        ([], ""),
    ],
)
def test_expected_calls(bench, made, passes):
    for match in ("any_order", "in_order", "only", "exact"):
        bench.tasks(1, answer=None, calls=EXPECTED, match=match)
        record = bench.one(*made, "I did both.", out=match)
        assert (record.correct, record.failure) == (
            (True, None) if match in passes.split() else (False, "wrong_calls")
        )


def test_no_calls_are_expected(bench):
    bench.tasks(1, calls=[])
    assert bench.one(ADD, "42").error == "also called add(a=40, b=2)"


def test_each_expected_call_has_a_step_of_its_own(bench):
    bench.tasks(1, calls=[{"tool": "add"}, {"tool": "add", "arguments": {"a": 40}}])
    assert bench.one(ADD, call("add", a=1, b=1), "42").correct
    assert not bench.one(ADD, "42", out="once").correct


ROWS = "USA | 3\nJapan | 12\nItaly | 2.456789"


@pytest.mark.parametrize(
    ("expected", "answer", "right"),
    [
        (ROWS, "Japan has 12, the USA has 3 and Italy 2.46.", True),
        (ROWS, "| country | n |\n|---|---|\n| USA | 3 |\n| Japan | 12 |\n| Italy | 2.457 |", True),
        (ROWS, "1. 3 in USA\n2. 12 in Japan\n3. 2.46 in Italy", True),
        (ROWS, "USA: 12, Japan: 3, Italy: 2.46", False),
        (ROWS, "USA, Japan, Italy; 3, 12, 2.46", None),
        (ROWS, "USA: 3, Japan: 12", False),
        (ROWS, "USA: 3, Japan: 12, Italy: 2", False),
        (ROWS, "USA: 3, Japan: 12, Italy: 2.46, Spain: 9", False),
        (ROWS, "- USA: 3\n- Japan: 12\n- Italy: 2.46\n- Spain: 9", False),
        ("USA | Ford\nUSA | Dodge", "USA: Ford and Dodge", None),
        ("Ann | 1\nBo | 1", "Ann: 1, Bo: 7", False),
        ("Ann | 1\nBo | 1", "Ann: 7, Bo: 1", False),
        ("ford\nford pinto", "They are Ford Pinto and Ford.", True),
        ("ford\nford pinto", "Ford Pinto", False),
        ("amc\nford", "amc, ford and dodge", False),
        ("147.571428571", "About 147.6 on average.", True),
        ("147.571428571", "148", None),
        ("147.571428571", "150", False),
        ("1234567.891", "about $1.23 million", None),
        ("1234567.891", "1,234,567", False),
        ("(no rows)", "There are none.", True),
        ("(no rows)", "unknown", False),
        ("(no rows)", "I cannot run the query: no such table: cars", False),
        ("(no rows)", "無法確定", False),
        ("(no rows)", "Ann and Bob; no others", False),
        ("(no rows)", "0 rows", True),
        ("(no rows)", "There aren't any.", True),
        ("Ann | 30\nBob | 40", "Ann | 30\nBob | 40\nCy | 50", False),
        ("Ann | 30\nBob | 40", "Cy: 50\nAnn: 30\nBob: 40", False),
        ("Ann | 30\nBob | 40", "Ann: 30\nBob: 40\nTotal: 70", True),
        ("Ann | HR\nBob | IT", "name | team\nAnn | HR\nBob | IT", True),
        ("Ann | HR\nBob | IT", "Ann | HR\nBob | IT\nCy | IT", False),
        ("Ann | 30", "Ann: 30\nCy: 50", False),
        ("Ann | 30", "Ann is 25 and Cy is 30.", None),
        ("Ann | 30", "Ann, 31", False),
        ("Ann | 30\nBob | 40", "Name | Pay\nAnn | 30\nBob | 40", True),
        ("Ann | 30\nBob | 40", "Ann | HR | 30\nBob | IT | 40", True),
        ("Ann | 30\nBob | 40", '[{"name": "Ann", "pay": 30}, {"name": "Bob", "pay": 40}]', True),
        ("Ann | 30\nBob | 40", "Cy is 50, Ann is 30 and Bob is 40.", False),
        ("Ann\nBob", "Ann | 30\nBob | 40", True),
        ("Ann\nBob", "Ann | 30\nBob | 40\nCy | 50", False),
        ("Ann\nBob", "Ann, Cy, Bob, Dee", False),
        ("Ann\nBob", "Ann, Bob (and Cy)", False),
        ("Ann\nBob", "Ann and Bob. So is Cy.", None),
        ("Ann\nBob", "Besides Cy, they are Ann and Bob.", None),
        ("Ann\nBob", "Neither Ann nor Bob.", None),
        ("Ann\nBob", "SELECT name FROM staff", None),
        ("amc\nford", "amc and ford. The dodge is one too.", None),
        ("王明\n李华", "王明、李华和张有为", False),
        ("王明 | 3\n李华 | 4", "王明有3个，李华有4个。", True),
        ("王明 | 3\n李华 | 4", "王明有3个，李华有4个，张伟有5个。", False),
        ("Ida | unknown\nUma", "Ida | unknown\nUma | NULL", True),
        ("Ole", "Ole, Pia", False),
        ("Ann\nBob", "name\nAnn\nBob", True),
        ("Ann\nBob", "Ann, Bob and others", None),
        ("amc\nford", "amc ford dodge", None),
        ("王明\n李华", "王明 李华 张伟", None),
        ("(no rows)", "No one earns more than that.", True),
        ("13", "13, 14", False),
        ("Ann\nBob", "Ann, Bob (2 people)", True),
        ("Ann\nBob", "Ann, Bob (3 people)", None),
        ("Ann\nBob", "Today, Ann and Bob work there.", None),
        ("Ann\nBob", "Ann, Bob\nSource: staff table", None),
        ("Ann\nBob", "Ann (Taipei, Taiwan), Bob", None),
        ("Ann | 30\nBob | 40", "Ann: 30\nBob: 40\nYoungest: Ann", None),
        ("王明\n李华", "经查询，王明、李华在销售部。", None),
        ("王明\n李华", "1. 王明\n2. 李华\n希望对您有帮助！", None),
        ("(no rows)", "查询结果为空。", True),
        ("(no rows)", "No one does. Let me know if you need anything else.", None),
        ("(no rows)", "It ran without errors and returned no rows.", None),
        ("(no rows)", "NULL", True),
        ("(no rows)", "Ida and Uma, no more.", False),
    ],
)
def test_rows(expected, answer, right):
    assert grade(answer, expected, "rows") is right


def test_rows_in_any_order_pass_and_swapped_values_fail():
    rng = random.Random(0)
    for _ in range(100):
        names = rng.sample(["Ann", "Bo", "Cy", "台北", "高雄", "Di Lee"], rng.randint(2, 6))
        numbers = rng.sample(range(10, 999), len(names))
        expected = "\n".join(f"{a} | {b}" for a, b in zip(names, numbers, strict=True))
        form, between = rng.choice(["{}: {}", "{} ({})", "{1} for {0}"]), rng.choice(["; ", "\n"])
        for values, right in ((numbers, True), (numbers[1:] + numbers[:1], False)):
            rows = rng.sample(list(zip(names, values, strict=True)), len(names))
            assert grade(between.join(form.format(*row) for row in rows), expected, "rows") is right


@pytest.fixture
def cars(bench):
    with closing(sqlite3.connect("cars.db")) as database:
        database.executescript(
            "CREATE TABLE cars(maker TEXT, hp INT);"
            "INSERT INTO cars VALUES ('amc', 7), ('amc', 8), ('fiat', 3);"
        )
    return Path("cars.db")


def test_the_gold_query_and_the_agent_share_sqlites_dialect(bench, cars):
    query = 'SELECT maker, sum(hp) / 2 FROM cars WHERE maker != "x" GROUP BY maker'
    bench.tasks(1, answer=None, answer_sql=query)
    record = bench.one(call("sql", query=query), "amc has 7, and fiat 1.", data=cars)
    assert (record.expected, record.correct) == ("amc | 7\nfiat | 1", True)
    assert record.steps[1].content.endswith(record.expected)


def test_a_query_that_fails_stops_the_run(bench, cars):
    bench.tasks(1, answer=None, answer_sql="SELECT speed FROM cars")
    with pytest.raises(InputError, match="line 1: answer_sql: no such column: speed"):
        bench.run(data=cars)
    assert not bench.server.requests


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM cars",
        "CREATE TEMP TABLE t(a)",
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'other.db'",
        "PRAGMA query_only = OFF",
        "SELECT 1; DELETE FROM cars",
    ],
)
def test_sqlite_is_read_only(cars, query):
    with closing(Database([cars])) as database:
        with pytest.raises(QueryError):
            database.rows(query)
        assert database.rows("SELECT count(*) FROM cars, json_each('[1]')") == [["3"]]
    assert not Path("other.db").exists()


def test_spider_loads_and_its_own_results_pass():
    if not (folder := os.environ.get("PATTERNBENCH_DATASETS")):
        pytest.skip("PATTERNBENCH_DATASETS does not name the public data")
    with closing(find_suite(f"{folder}/spider/dev.json")) as suite:
        assert len(suite.tasks) == 42
        for task in suite.tasks:
            listed = "\n".join(f"- {row}" for row in task.answer.replace(" |", ",").splitlines())
            assert grade(listed, task.answer, "rows"), task.question


@pytest.mark.parametrize(
    ("answer", "right"),
    [
        *((a, True) for a in ["B", "b", "(B)", "B. Jupiter", "jupiter", "It is Jupiter.", "選B"]),
        ("A gas giant is largest, so it is B.", True),
        ("It is B, not C.", True),
        *((a, False) for a in ["B or Mars", "B is Mars", "I don't know, maybe B"]),
        ("A. Mars is small.\nAnswer: B", True),
        *((a, True) for a in ["B) Jupiter is the largest, unlike A", "b) since A is small"]),
        *((a, True) for a in ["B\nA. Mars: small\nC. Vitamin C: no planet", "B，因为A太小"]),
        *((a, True) for a in ["A. Mars is small. The answer is B.", "**B**: A and C are small"]),
        *((a, True) for a in ["Jupiter, because Mars is small", r"So \boxed{B}", "B. No other."]),
        *((a, None) for a in ["B. Wait, it is C.", "B is wrong.", "A. Mars: no\nB. Jupiter: yes"]),
        *((a, True) for a in ["B (A and C are small)", "B\nA is small, and so is C."]),
        ("B. Mars is too small.", True),
        *((a, True) for a in ["(B) Jupiter; Mars is small.", "Mars is small. So B."]),
        ("Mars: small. Jupiter: large.", None),
        ("Mars is smaller than Jupiter.", None),
        *((a, None) for a in ["Mars, though red, is no match for Jupiter.", "A、C均错误，B正确。"]),
        *((a, None) for a in ["Many think the answer is A, but it is B.", "Anything but B"]),
        *((a, None) for a in ["The answer is B. Wait, it is C.", "A. Mars is small. It is B."]),
        *((a, None) for a in ["Pluto is larger than Jupiter", "木星", "The second option."]),
        *((a, False) for a in ["B (or C)", "B. Or maybe C.", "A, because B is a gas", "Pluto"]),
        *((a, False) for a in ["A", "B or C", "Mars or Jupiter", "B. Mars", "not B", "Vitamin C"]),
    ],
)
def test_choices(bench, answer, right):
    [task] = load("q.csv", "question,A,B,C,D,answer\nLargest?,Mars,Jupiter,Vitamin C,,b\n")
    assert task.question == "Largest?\nA. Mars\nB. Jupiter\nC. Vitamin C"
    assert grade(answer, task.answer, task.grader, distractors=task.distractors) is right


@pytest.mark.parametrize("key", ["AC", "A, C", "a、c", "C and A"])
def test_several_options_are_right(key):
    task = Task(id="t", question="Noble?", choices=["Neon", "Oxygen", "Argon"], answer=key)
    task = with_truth(task, Grading(), list)
    verdicts = {
        True: ["CA", "A和C", "Neon and argon", "A. Neon\nC. Argon\nB is not.", "AC. B reacts."],
        False: ["A", "ABC", "A or C", "Neon, Oxygen", "A. Neon"],
        None: [
            "A. Neon, a noble gas\nC. Argon, another",
            "A正确，C正确。",
            "A and C, as well as B.",
        ],
    }
    for right, answers in verdicts.items():
        for answer in answers:
            assert grade(answer, task.answer, "choice", distractors=task.distractors) is right, (
                answer
            )


@pytest.mark.parametrize(
    "question",
    [
        "Largest?\nA. Mars\nB. Jupiter\nC. Venus\nThink first.",
        "Largest? (a) Mars, (b) Jupiter, or (c) Venus? Think first.",
        "Plan A: pick the largest. A: Mars B: Jupiter C: Venus",
        "最大的是（ ）A．Mars　B．Jupiter　C．Venus",
        "最大的是？\nA、Mars B、Jupiter\nC、Venus D、Pluto",
        "最大的是？（A）Mars（B）Jupiter（C）Venus",
    ],
)
def test_options_in_the_question(question):
    for expected in ("B", "Jupiter"):
        answers = ["B", "It is Jupiter.", "B. A is small.", "B. Venus", "Venus", "A or B"]
        verdicts = [grade(answer, expected, question=question) for answer in answers]
        assert verdicts == [True] * 3 + [False] * 3


def test_a_ranking_of_options_is_no_choice():
    assert not grade("ABC", "CAB", question="Rank by size: (A) Mars (B) Io (C) Venus")


def test_options_that_are_numbers():
    options = {"expected": "B. 1,200", "grader": "choice", "distractors": ["A. 12", "C. -1200"]}
    answers = ["1200", "It is $1200.", "B, since 12 * 100 is that", "-1200", "12"]
    assert [grade(answer, **options) for answer in answers] == [True] * 3 + [False] * 2


def test_choices_that_differ_only_in_punctuation():
    assert grade("(1, 2)", "A. (1, 2)", "choice", distractors=["B. [1, 2]"])


def test_an_answer_that_is_no_choice_is_refused(bench):
    with pytest.raises(InputError, match="count from 0 or from 1"):
        load("q.json", {"question": "Largest?", "choices": ["Mars", "Jupiter"], "answer": 1})


def test_several_answers_are_accepted(bench):
    bench.tasks(1, answer=["forty and two", "四十加二"])
    assert bench.one("四十加二").strict


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.jsonl", {"task_id": "a", "Question": "Which?", "Final answer": "Io"}),
        ("q.jsonl", {"inputs": {"text": "Which?"}, "outputs": {"answer": "Io"}}),
        ("q.jsonl", {"input": [{"role": "user", "content": "Which?"}], "ideal": "Io"}),
        ("q.jsonl", {"query": "Which?", "answer": [["Io", "木衛一"]]}),
        ("q.jsonl", {"question": "Which?", "answer": "Io", "calls": 3, "match": "x", "batch": 1}),
        ("q.jsonl", {"question": "Which?", "answer": "Io", "outputs": {"gpt": "Europa"}}),
        ("q.jsonl", {"question": "Which?", "answer": "Io", "vars": {"lang": "en"}}),
        ("q.jsonl", {"question": "Which?", "answer": "Io", "options": {"temperature": 0}}),
        ("q.csv", "question,answer,a,b,calls\nWhich?,Io,3,4,two at most\n"),
        ("q.csv", "question,__expected1\nWhich?,Io\n"),
        ("q.csv", "user_input,reference_contexts,reference\nWhich?,[],Io\n"),
        ("q.csv", "question,accepted answers\nWhich?,Io|木衛一\n"),
    ],
)
def test_other_tools_files_load(bench, name, content):
    [task] = load(name, content)
    assert (task.question, task.answer, task.grader) == ("Which?", "Io", "auto")


def test_promptfoo_assertions(bench):
    cells = ["equals: 42", "icontains: io", "contains: I+o", "regex: 七天|7天", "starts-with: It"]
    tasks = load("q.csv", "question,__expected\n" + "".join(f"{c}?,{c}\n" for c in cells))
    for task, answer in zip(tasks, ["42", "It is IO.", "I+o!", "七天", "It is."], strict=True):
        assert grade(answer, task.answer, task.grader)
        assert not grade("No", task.answer, task.grader)
    with pytest.raises(InputError, match="row 2: promptfoo's assertion 'javascript'"):
        load("q.csv", "question,__expected\nWhich?,javascript: output.length > 1\n")


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        (
            "It opens at nine on weekdays, and at ten on Saturdays. It is shut on Sundays.",
            "--judge",
        ),
        ("本店每週二到週六上午九點開門，下午五點關門。週日休息。", "--judge"),
        ("2 * 6 = 12\n#### 12", "import gsm8k"),
    ],
)
def test_answers_that_no_rule_can_match_get_a_warning(bench, caplog, answer, advice):
    load("q.json", [{"question": "When?", "answer": answer}])
    assert advice in caplog.text
