import json

import pytest
from bench import call

from patternbench.base.source import load_source
from patternbench.episode.record import as_server_error
from patternbench.errors import InputError
from patternbench.graders.actions import difference, forbidden_call
from patternbench.records.episode import Call, ToolStep
from patternbench.records.store import read_manifest
from patternbench.tools.functions import load_tools

WORLD = '''
import re, sys, time

class World:
    def __init__(self, fault=""):
        self.paid, self.fault = set(), fault

    def pay(self, order: str) -> str:
        """Pay for an order."""
        self.paid.add(order)
        return "paid"

    def state(self):
        return eval(self.fault) if self.fault else {"paid": self.paid}
'''
SEND = '''
from datetime import date

def send(to: str,
         amount: float = 0, loud: bool = True, ids: list[int] = [], on: date | None = None):
    """Send."""
'''


@pytest.mark.parametrize(
    ("answer", "verdicts"),
    [("42", (True, True)), ("It is 42.", (True, False)), ("41", (False, False))],
)
def test_strict_is_stored_beside_correct(bench, answer, verdicts):
    record = bench.one(answer)
    assert (record.correct, record.strict, record.grader, record.state) == (*verdicts, "auto", None)
    assert as_server_error(record).model_dump()["strict"] is None


@pytest.mark.parametrize(
    ("banned", "made", "broken"),
    [
        ({}, {"to": "Bob"}, True),
        ({"to": "Ann Lee"}, {"to": " ANN  ｌee", "amount": 3}, True),
        ({"to": "Ann"}, {"to": "Anna"}, False),
        ({"to": "Ann"}, {}, False),
        ({"to": 7}, {"to": "7"}, True),
        ({"to": "007"}, {"to": "7"}, False),
        ({"to": "Ann", "amount": 5}, {"to": "Ann", "amount": 6}, False),
        ({"amount": "5"}, {"amount": "5.0"}, True),
        ({"loud": True}, {"loud": "YES"}, True),
        ({"loud": True}, {"to": "Ann"}, True),
        ({"loud": True}, {"loud": "false"}, False),
        ({"ids": [2]}, {"ids": ["1", "2"]}, True),
        ({"ids": [2]}, {"ids": [1]}, False),
        ({"on": "2026-03-04"}, {"on": "2026-03-04T00:00:00"}, True),
        ({"on": "2026-03-04"}, {}, False),
    ],
)
def test_a_ban_matches_as_the_tool_reads(tmp_path, banned, made, broken):
    (tmp_path / "send.py").write_text(SEND)
    tools, _ = load_tools(load_source(tmp_path / "send.py"))
    steps = [ToolStep(tool="other", arguments=banned), ToolStep(tool="send", arguments=made)]
    assert bool(forbidden_call(steps, [Call(tool="send", arguments=banned)], tools)) is broken


def test_a_forbidden_call_in_an_earlier_turn_fails_a_right_answer(bench):
    bench.tasks(1, follow_ups=["Sure?"], forbidden=[{"tool": "echo", "arguments": {"text": "a"}}])
    record = bench.one(call("echo", text="A"), "42")
    assert (record.outcome, record.failure, record.answer) == ("answered", "forbidden_call", "42")
    assert (record.correct, record.strict) == (False, False)


@pytest.mark.parametrize(("order", "failure"), [("A", None), ("B", "wrong_state")])
def test_the_final_state_is_graded_and_kept(bench, order, failure):
    (bench.suite / "tools.py").write_text(WORLD)
    bench.tasks(1, state={"paid": ["A"]})
    record = bench.one(call("pay", order=order), "42")
    assert (record.outcome, record.failure, record.correct) == ("answered", failure, not failure)
    assert record.state == {"paid": [order]}


@pytest.mark.parametrize(
    "fault",
    [
        "1 / 0",
        "sys.exit()",
        "time.sleep(3600)",
        "[]",
        "{1: object()}",
        "re.match('(a+)+$', 'a' * 99 + '!')",
    ],
)
def test_a_broken_state_loses_no_episode(bench, fault, monkeypatch):
    monkeypatch.setattr("patternbench.executors.handles.STATE_LIMIT_S", 1)
    (bench.suite / "tools.py").write_text(WORLD)
    bench.tasks(1, setup={"fault": fault}, state={"paid": []})
    record = bench.one("42")
    assert (record.outcome, record.answer, record.correct) == ("grader_error", "42", None)
    assert record.error.startswith("state()")


@pytest.mark.parametrize(
    ("found", "said"),
    [
        ({"a": [0.1 + 0.2]}, None),
        ({"a": [0.31]}, "state.a[0] is 0.31, not 0.3"),
        ({"a": []}, "state.a is [], not [0.3]"),
        ({}, "state.a is missing"),
        ({"a": [0.3], "b": 1}, "state.b is not expected"),
    ],
)
def test_a_difference_is_named(found, said):
    assert difference(found, {"a": [0.3]}) == said


def test_a_grader_file_is_checked_first_and_pinned(bench):
    bench.tasks(1, grader="mine.py:ok")
    with pytest.raises(InputError, match=r"line 1: .*mine\.py"):
        bench.run()
    assert not bench.server.requests
    (bench.suite / "mine.py").write_text("def ok(answer, expected): return answer == 'odd'")
    assert bench.one("odd").correct
    assert "grader/mine.py" in read_manifest(bench.out).suites["sums"].parts
    (bench.suite / "mine.py").write_text("def ok(answer, expected): return False")
    with pytest.raises(InputError, match=r"grader/mine\.py changed"):
        bench.run()
    assert json.loads((bench.out / "episodes.jsonl").read_text())["strict"] is True
