"""Logs, splits, and the files of other tools and benchmarks."""

import csv
import json
import sqlite3
from contextlib import closing, nullcontext
from pathlib import Path

import openpyxl
import pytest
from openpyxl.styles import Font
from openpyxl.utils.indexed_list import IndexedList

from patternbench.errors import InputError
from patternbench.job import open_job
from patternbench.records.episode import UNGRADED, Call
from patternbench.records.settings import Settings
from patternbench.suite import find_suite
from patternbench.suite.truth import Grading


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, rows):
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        if name.endswith(".jsonl"):
            file.writelines(json.dumps(row) + "\n" for row in rows)
        elif isinstance(rows[0], dict):
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
        else:
            csv.writer(file).writerows(rows)
    return name


def tasks(spec, **grading):
    with closing(find_suite(spec, grading=Grading(own_tools=True, **grading))) as suite:
        return suite.tasks


def chat(*turns):
    return [{"role": role, "content": text} for role, text in (t.split(": ") for t in turns)]


LOGGED = chat("user: Open?", "assistant: Never")


@pytest.mark.parametrize("name", ["log.jsonl", "log.csv"])
@pytest.mark.parametrize(
    "row",
    [
        {"input": "Open?", "output": "Never"},
        {"輸入": "Open?", "輸出": "Never"},
        {"messages": LOGGED},
        {"messages": chat("User: Open?", "AI: Never")},
        {"input": {"model": "m", "messages": LOGGED}, "output": {"answer": "Never"}},
        {"trace_id": "t", "inputs.question": "Open?", "outputs.answer": "Never"},
    ],
)
def test_a_logged_reply_is_neither_asked_nor_expected(name, row):
    [task] = tasks(write(name, [row]), no_answers=True)
    assert (task.question, task.grader) == ("Open?", UNGRADED)
    assert "Never" not in task.model_dump_json()


@pytest.mark.parametrize("name", ["q.jsonl", "q.csv"])
def test_an_output_is_the_truth_unless_its_row_is_a_trace(name):
    row = {"input": "Open?", "output": "Yes"}
    assert [task.answer for task in tasks(write(name, [row]))] == ["Yes"]
    with pytest.raises(InputError, match="--no-answers"):
        tasks(write(name, [row | {"sessionId": "s"}]))


@pytest.mark.parametrize("name", ["q.jsonl", "q.csv"])
@pytest.mark.parametrize(
    "logged",
    [
        {"output": "We are closed today."},
        {"輸出": "我們今天不營業。"},
        {"output": "No", "Latency (ms)": 3},
    ],
)
def test_a_bare_log_is_refused_but_a_suite_opens(name, logged):
    row = {"input": "Open?"} | logged
    with pytest.raises(InputError, match=r"look like logged replies.*--no-answers"):
        tasks(write(name, [row]))
    Path("suite.toml").write_text(f'tasks = "{name}"')
    found = [*tasks("."), *tasks(name, grader="exact")]
    found += tasks(write(name, [row | {"grader": "exact"}]))
    assert [task.answer for task in found] == [next(iter(logged.values()))] * 3


def test_langsmiths_outputs_are_the_truth_only_in_a_dataset():
    row = {"inputs": {"text": "Open?"}, "outputs": {"text": "Yes"}}
    found = tasks(write("q.jsonl", [row, row | {"id": "1", "run_type": "chain"}]), no_answers=True)
    assert [task.answer for task in found] == ["Yes", ""]


def test_a_logged_conversation_keeps_the_users_turns(caplog):
    turns = chat("user: Open?", "assistant: ", "tool: 9", "assistant: At 9", "user: Sunday?")
    [task] = tasks(write("q.jsonl", [{"messages": turns}]), no_answers=True)
    assert (task.question, task.follow_ups) == ("Open?", ["Sunday?"])
    assert "not used: the logged replies in 1 rows" in caplog.text
    with pytest.raises(InputError, match=r"line 1: question: .*writes its own replies"):
        tasks(write("q.jsonl", [{"messages": turns, "answer": "No"}]))


@pytest.mark.parametrize(
    ("last", "warns"), [("Total", True), ("合计：", True), ("Total sales?", False)]
)
def test_a_last_row_that_may_be_a_total_is_named(caplog, last, warns):
    rows = [{"question": "Sales in May?", "answer": "4"}, {"question": last, "answer": "4"}]
    assert len(tasks(write("q.csv", rows))) == 2
    assert ("row 3: if this is a total" in caplog.text) == warns


def test_a_repeat_runs_once_with_the_tags_of_both(caplog):
    rows = [{"question": q, "tags": tag} for q, tag in ("xa", "yb", "xc")]
    found = tasks(write("q.csv", rows), no_answers=True)
    assert [(task.question, task.tags) for task in found] == [("x", ["a", "c"]), ("y", ["b"])]
    assert "1 repeats of earlier tasks, such as row 4" in caplog.text


@pytest.mark.parametrize("name", ["q.jsonl", "q.csv"])
def test_a_split_of_a_file(name):
    splits = ["Dev.", "test", "ｄｅｖ", ""]
    write(name, [{"question": f"q{n}", "answer": "1", "split": s} for n, s in enumerate(splits)])
    whole = tasks(name)
    assert len(whole) == 4
    assert tasks(f"{name}:dev") == whole[::2]
    assert tasks(f"{name}:test") == whole[1:2]
    assert find_suite(f"{name}:test").name == "q:test"
    with pytest.raises(InputError, match=r"no task has 'train'.*Its splits: dev, test\."):
        tasks(f"{name}:train")


@pytest.mark.parametrize("name", ["q.jsonl", "q.csv"])
@pytest.mark.parametrize(
    ("column", "key"),
    [
        ("expected_tools", "input_parameters"),
        ("expectedTools", "inputParameters"),
        ("reference_tool_calls", "args"),
    ],
)
def test_other_tools_expected_calls(name, column, key):
    calls = [{"name": "pay", key: {"sum": 2}, "output": "ok"}, {"name": "quit", key: None}]
    [task] = tasks(write(name, [{"input": "Pay", column: calls, "tools_called": calls[1:]}]))
    assert task.calls == [Call(tool="pay", arguments={"sum": 2}), Call(tool="quit")]


@pytest.mark.parametrize(
    ("charset", "built_in", "answer"),
    [(134, 57, "2024-03"), (134, 58, "March 1"), (134, 31, "2024-03-01"), (136, 57, "2024-03-01")],
)
def test_a_date_is_expected_as_chinese_excel_shows_it(charset, built_in, answer):
    book = openpyxl.Workbook()
    book._fonts = IndexedList([Font(charset=charset)])
    book.active.append(["问题", "答案"])
    book.active.append(["何时？", 45352])
    book.active["B2"].number_format = "0"
    book.active["B2"]._style.numFmtId = built_in
    book.save("q.xlsx")
    assert [task.answer for task in tasks("q.xlsx")] == [answer]


@pytest.mark.parametrize("name", ["dev.jsonl", "dev.csv"])
def test_bird(name):
    Path("dev_databases/zoo").mkdir(parents=True)
    with closing(sqlite3.connect("dev_databases/zoo/zoo.sqlite")) as database:
        database.executescript("CREATE TABLE pet(kg); INSERT INTO pet VALUES (3), (90);")
    row = {"db_id": "zoo", "question": "How many are big?", "difficulty": "simple"}
    row["SQL"] = "SELECT count(*) FROM pet WHERE kg > 50"
    rows = [row | {"question_id": n, "evidence": e} for n, e in enumerate(["big: kg > 50", ""])]
    assert [(t.id, t.question, t.answer) for t in tasks(write(name, rows))] == [
        ("0", "How many are big?\nHint: big: kg > 50", "1"),
        ("1", "How many are big?", "1"),
    ]
    with pytest.raises(InputError, match="question: must not be blank"):
        tasks(write("dev.jsonl", [rows[0] | {"question": ""}]))


def test_mmlu_has_no_header():
    rows = [
        ["Which one is a noble gas?", "N", "O", "Ne", "Na", "C"],
        ["Which is the last of these?", "B", "x²", "A", "C", "B"],
        ["Which stream is read from?", "input", "target", "log", "error", "A"],
    ]
    assert [task.answer for task in tasks(write("q.csv", rows))] == ["C. Ne", "B. x²", "A. input"]
    assert tasks(write("q.csv", [[*row, ""] for row in rows])) == tasks(write("q.csv", rows))
    with pytest.raises(InputError, match="no row names the columns"):
        tasks(write("q.csv", [["17", "Which one is a gas?", "N", "Fe", "Na", "A"]]))


def numbered(*answers, choices=("x", "y", "z")):
    rows = [{"question": f"q{n}", "choices": choices, "answer": a} for n, a in enumerate(answers)]
    return [task.answer for task in tasks(write("q.jsonl", rows))]


def test_a_number_names_a_choice_where_the_file_leaves_no_doubt():
    assert numbered(0, 2) == numbered(1, 3) == ["A. x", "C. z"]
    assert numbered(0, 1, 2, choices=[1, 5, 7]) == ["A. 1", "B. 5", "C. 7"]
    assert numbered(0, 1, 2, choices=[2, 1, 0]) == ["C. 0", "B. 1", "A. 2"]
    for doubtful in (1, 2), (0, 3):
        with pytest.raises(InputError, match="count from 0 or from 1"):
            numbered(*doubtful)


@pytest.mark.parametrize(
    ("task", "refused"),
    [
        ({"question": "what is  2+2", "answer": "four"}, True),
        ({"question": "What is 2-2?", "answer": "0"}, False),
        ({"question": "What is 1+3?", "answer": "4"}, False),
        ({"question": "Hello", "follow_ups": ["What is 2+2?"], "answer": "4"}, True),
        ({"question": "Use base 3.", "follow_ups": ["What is 2+2?"], "answer": "11"}, False),
        ({"question": "What is 2+2?", "choices": ["5", "4"], "answer": "B"}, True),
        ({"question": "What is 2+2?", "choices": ["odd", "even"], "answer": "B"}, False),
    ],
)
def test_a_task_that_an_example_answers_is_refused(task, refused):
    Path("suite.toml").write_text('[[examples]]\nquestion = "What is 2+2?"\nanswer = "It is 4."')
    write("tasks.jsonl", [task | {"id": "a"}, task | {"id": "b"}])
    assert len(tasks(".")) == 2  # It can still be served and rescored.
    refusal = pytest.raises(InputError, match="'a', 'b' by example 1")
    with refusal if refused else nullcontext(), open_job(Settings(suites=".", patterns="direct")):
        pass
