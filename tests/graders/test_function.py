import pytest
from bench import call

from patternbench import grade
from patternbench.errors import InputError
from patternbench.graders import GraderError
from patternbench.graders.custom import grader_files, recorded_name

CODE = """
import os, sys

def same(answer, expected):
    print("noise")
    return answer == expected

async def asked(answer, expected, question):
    return answer in question

def unruly(answer, expected):
    return eval(answer)

def spin():
    while True:
        pass

def short(answer):
    return True

def grounded(answer, expected, steps):
    return answer in [step["result"] for step in steps if step["tool"] == "add"]
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("graders") / "My 評分.py"
    path.write_text(CODE)
    return path


def test_each_attempt_is_graded_on_the_steps_that_it_had(bench, file):
    bench.tasks(1, grader=f"{file}:grounded")
    record = bench.one(
        "42", "I guessed.", call("add", a=40, b=2), "42", patterns="reflexion-oracle"
    )
    assert [record.correct, *(one.correct for one in record.attempts)] == [True, False, True]


def test_unknown_steps_are_not_taken_for_none(file):
    with pytest.raises(GraderError, match="the tool calls are not known"):
        grade("42", "42", f"{file}:grounded")


def test_verdicts(file):
    assert grade("台北", "台北", f"{file}:same") is True
    assert grade("a", "b", f"{file.name}:same", folder=file.parent) is False
    assert grade("red", "x", f"{file}:asked", question="red or blue?")


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("1 / 0", "line 12: ZeroDivisionError"),
        ("sys.exit(0)", "SystemExit"),
        ("input()", "EOFError"),
        ("None", "returned None"),
        ("1", "returned 1"),
        ("'False'", "returned 'False'"),
        ("os._exit(0)", "ended its process"),
        ("spin()", "took over"),
    ],
)
def test_no_verdict_and_no_harm_to_the_next(file, code, cause, monkeypatch):
    monkeypatch.setattr("patternbench.graders.custom.FUNCTION_LIMIT_S", 0.7)
    with pytest.raises(GraderError, match=cause):
        grade(code, "x", f"{file}:unruly")
    assert grade("True", "x", f"{file}:unruly")


@pytest.mark.parametrize(
    ("suffix", "cause"),
    [("", "name the grader's function"), (":gone", "no function"), (":short", "must take")],
)
def test_refusals(file, suffix, cause):
    with pytest.raises(InputError, match=cause):
        grade("a", "a", f"{file}{suffix}")


def test_an_edit_to_an_imported_module_counts(tmp_path):
    (tmp_path / "g.py").write_text("import rule\ndef ok(a, e): return rule.VERDICT")
    hashes = set()
    for verdict in (True, False):
        (tmp_path / "rule.py").write_text(f"VERDICT = {verdict}")
        assert grade("a", "a", "g.py:ok", folder=tmp_path) is verdict
        hashes.add(grader_files("g.py:ok", tmp_path)["grader/g.py"])
    assert len(hashes) == 2


@pytest.mark.parametrize("path", ["/home/ann/g.py", r"C:\Users\ann\g.py", "./g.py"])
def test_a_run_holds_no_absolute_path(path):
    assert recorded_name(f"{path}:ok") == "g.py:ok"
