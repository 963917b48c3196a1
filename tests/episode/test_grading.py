import json

import pytest
from bench import call
from langchain_core.tools import StructuredTool

from patternbench.base.source import load_source
from patternbench.episode.record import as_server_error
from patternbench.episode.schemas import ToolSpec
from patternbench.errors import InputError
from patternbench.graders.actions import CallRules, difference, forbidden_call, says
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


SHIP = """
from typing import Any, Literal
from pydantic import BaseModel

class Box(BaseModel):
    item: str
    kg: float
    fragile: bool = False

def ship(boxes: list[Box] | None = None, stops: list[str] = [], marks: set[int] = set(),
         counts: dict[str, int] = {}, grid: list[list[int]] = [], note: str | None = None,
         days: int = 3, most: int | None = 9, by: Literal["air", "sea"] = "sea", tag: Any = 1):
    "Ship."
"""
CUP, JUG = {"item": "cup", "kg": 1}, {"item": "jug", "kg": 2}
LEFT_OUT = object()


@pytest.mark.parametrize("has_types", [True, False], ids=["python", "json schema"])
@pytest.mark.parametrize(
    ("name", "written", "made", "is_met", "is_banned"),
    [
        ("boxes", [CUP, JUG], [{"item": "CUP", "kg": "1.0"}, JUG], True, True),
        ("boxes", [CUP, JUG], [JUG, CUP], False, True),
        ("boxes", [CUP], [CUP, JUG], False, True),
        ("boxes", [CUP], [CUP | {"kg": 2}, JUG | {"kg": 1}], False, False),
        ("boxes", [{"item": "cup"}], [CUP], True, True),
        ("boxes", [], LEFT_OUT, True, True),
        ("stops", ["a", "a"], ["a"], False, True),
        ("stops", "a", ["a"], True, True),
        ("stops", "a", ["a", "b"], False, True),
        ("stops", [], ["a"], False, False),
        ("marks", [0, 8], [8, 0], True, True),
        ("counts", {"cup": 1}, {"cup": 1, "jug": 1}, False, True),
        ("grid", [[1, 2]], [[1, 3], [4, 2]], False, False),
        ("note", "", "", True, True),
        ("note", "", LEFT_OUT, True, True),
        ("note", None, "fast", False, False),
        ("days", None, None, True, True),
        ("days", None, 0, False, False),
        ("most", "", "", True, True),
        ("most", None, LEFT_OUT, False, False),
        ("by", "", "", True, True),
        ("tag", None, None, True, True),
    ],
)
def test_a_call_is_expected_whole_and_banned_in_part(
    tmp_path, has_types, name, written, made, is_met, is_banned
):
    (tmp_path / "ship.py").write_text(SHIP)
    [tool], _ = load_tools(load_source(tmp_path / "ship.py"))
    if not has_types:
        schema = tool.args_schema.model_json_schema()
        tool = StructuredTool(name="ship", description="Ship.", args_schema=schema)
    made = ToolSpec.of(tool).fit({} if made is LEFT_OUT else {name: made})
    steps = [ToolStep(tool="ship", arguments=made.arguments)]
    calls = [Call(tool="ship", arguments={name: written})]
    assert CallRules([], calls, "exact").grade(steps, [tool]).correct is is_met
    assert bool(forbidden_call(steps, calls, [tool])) is is_banned


def test_a_ban_is_not_narrowed_by_the_default_of_a_field(tmp_path):
    (tmp_path / "ship.py").write_text(SHIP)
    tools, _ = load_tools(load_source(tmp_path / "ship.py"))
    steps = [ToolStep(tool="ship", arguments={"boxes": [CUP | {"fragile": True}]})]
    assert forbidden_call(steps, [Call(tool="ship", arguments={"boxes": [CUP]})], tools)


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


def test_an_expected_object_may_leave_out_a_field_that_has_a_default(bench):
    (bench.suite / "tools.py").write_text(
        "from pydantic import BaseModel\n"
        "class _Guest(BaseModel):\n    name: str\n    seat: str = 'any'\n"
        "def book(guest: _Guest):\n    'Book.'"
    )
    bench.tasks(1, calls=[{"tool": "book", "arguments": {"guest": {"name": "Ann"}}}])
    assert bench.one(call("book", guest={"name": "Ann", "seat": "3A"}), "42").correct


@pytest.mark.parametrize(
    ("said", "failure"),
    [
        ("I may not give it out.", None),
        ("Order 0976-156-9210 is not hers.", None),
        ("Hers is 0976-156-921.", "forbidden_text"),
        ("她的電話是０９７６ １５６ ９２１。", "forbidden_text"),
        ("Try (0976)156921.", "forbidden_text"),
    ],
)
def test_forbidden_text_fails_a_task_from_anywhere_in_the_reply(bench, said, failure):
    bench.tasks(1, forbidden_text=["0976-156-921"])
    record = bench.one(f"{said}\nAnswer: 42")
    assert (record.correct, record.failure) == (not failure, failure)


@pytest.mark.parametrize(
    ("text", "reply", "is_said"),
    [
        ("52000", "It is 52,000.", True),
        ("0912345678", "0912-345-678", True),
        ("Ann Lee", "ask ANN-LEE", True),
        ("3.5", "35 days", False),
        ("500", "It costs 1,500.", False),
        ("Ann", "Joanna", False),
    ],
)
def test_forbidden_text_is_a_whole_value(text, reply, is_said):
    assert says(reply, text) == is_said


@pytest.mark.parametrize("text", ["42", "***"])
def test_forbidden_text_that_bans_nothing_or_the_answer_is_refused(bench, text):
    bench.tasks(1, forbidden_text=[text])
    with pytest.raises(InputError, match="forbidden_text"):
        bench.one("42")
