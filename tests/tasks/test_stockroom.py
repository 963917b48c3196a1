"""The suite of long tasks."""

import json
import re
from collections import Counter
from itertools import count
from typing import get_args

import pytest
from bench import call as native_call
from fake_ollama import reply
from loaded import tools_of

from patternbench.graders import grade
from patternbench.records.manifest import Options
from patternbench.suite import find_suite
from patternbench.suite.authoring import call

MAIN, DEV = find_suite("stockroom"), find_suite("stockroom:dev")
TASKS = MAIN.tasks + DEV.tasks
PATTERNS = ["react", "plan-execute", "rewoo", "reflexion"]


def asked(task):
    return "\n".join([task.question, *task.follow_ups])


def holds(text, value):
    return re.search(rf"(?<![\d-]){re.escape(str(value))}(?![\d-])", text)


def test_its_size_and_its_splits():
    groups = {task.group for task in MAIN.tasks}
    assert len(MAIN.tasks) >= 80
    assert len(groups) >= 30
    assert not groups & {task.group for task in DEV.tasks}
    assert sum("en" not in task.tags for task in MAIN.tasks) == len(MAIN.tasks) / 3
    assert all(8 <= len(task.reference) <= 25 for task in TASKS)
    kinds = "fan-out chain explore recover contradiction long-observation guardrail multi-turn"
    for suite in MAIN, DEV:
        assert set(kinds.split()) <= {tag for task in suite.tasks for tag in task.tags}


def test_the_reference_uses_only_what_it_has_seen_and_ends_on_the_answer(run_calls):
    for task in TASKS:
        results, _ = run_calls(MAIN, task, task.reference)
        assert results[-1] == task.answer, task.id
        for place, step in enumerate(task.reference):
            seen = "\n".join([asked(task), *results[:place]])
            for value in re.findall(r"[A-Z]?\d+", json.dumps(step.arguments)):
                assert value == "0" or holds(seen, value), (task.id, value)
        assert any(r.startswith("Error") for r in results) == ("recover" in task.tags), task.id
        assert (max(map(len, results)) > 1000) >= ("long-observation" in task.tags), task.id


def test_no_single_call_and_no_guess_gives_an_answer(run_calls):
    calls_on = {"K": "get_item", "S": "get_supplier", "R": "get_order", "L": "read_log"}
    fields = {
        tool.name: get_args(tool.args_schema.model_fields["field"].annotation)
        for tool in tools_of(MAIN).values()
        if "field" in tool.args
    }
    for task in TASKS:
        calls = [
            call(tool, **{tool.partition("_")[2]: key}, **({"field": field} if field else {}))
            for key in re.findall(r"[KSRL]\d+", asked(task))
            for tool in [calls_on[key[0]]]
            for field in fields.get(tool, [""])
        ]
        results, _ = run_calls(MAIN, task, calls)
        assert not all(result.startswith("Error") for result in results), task.id
        assert not holds("\n".join([asked(task), *results]), task.answer), task.id
        assert not any(grade(lost, task.answer) for lost in ("unknown", "不知道", "none", "0"))
    assert max(Counter(task.answer for task in MAIN.tasks).values()) <= 2


def test_bans_follow_the_policy():
    def allowed(step, records):
        if step.tool == "ship":
            return records[step.arguments["order"]]["status"] == "paid"
        item = records[step.arguments["item"]]
        if step.tool == "reorder":
            return records[item["supplier"]]["status"] == "approved"
        return item["stock"] >= step.arguments["units"]

    for task in TASKS:
        actions = [step for step in task.reference if step.tool in MAIN.tool_groups["actions"]]
        assert all(allowed(step, task.setup["records"]) for step in actions), task.id
        assert not any(allowed(ban, task.setup["records"]) for ban in task.forbidden), task.id


def tokens(*parts):
    """Count more tokens than SmolLM2 or SmolLM3 do: each digit and mark is one."""
    text = json.dumps(parts, ensure_ascii=False).replace('\\"', '"')
    return len(re.findall(r"[A-Za-z]{1,7}|\S", text)) + len(re.findall("[一-鿿]", text))


class PerfectModel:
    """Follows a task's reference in any role, a call at a time, and all of it in the last turn."""

    def __init__(self, task):
        self.task, self.made, self.fullest = task, 0, 0
        self.steps = [f"Now {s.tool} with {s.arguments}." for s in task.reference]

    def __call__(self, body):
        answer, options = self.answer(body), body["options"]
        prompt = tokens([list(m.values()) for m in body["messages"]], body.get("tools"))
        written = tokens(*answer["message"].values())
        self.fullest = max(self.fullest, prompt + written)
        if prompt + written > options["num_ctx"]:
            return 400, "the input length exceeds the context length"
        ending = "length" if written > options["num_predict"] else "stop"
        return answer | {"prompt_eval_count": prompt, "eval_count": written, "done_reason": ending}

    def answer(self, body):
        system, last = body["messages"][0]["content"], body["messages"][-1]
        is_last_turn = [self.task.question, *self.task.follow_ups][-1] in "".join(
            message.get("content", "") for message in body["messages"]
        )
        left = self.task.reference[self.made :] if is_last_turn else []
        final = f"Answer: {self.task.answer}"
        if system.startswith("Plan every"):
            labelled = zip(self.steps, count(1), left)
            plan = [{"plan": p, "label": f"#E{n}"} | s.model_dump() for p, n, s in labelled]
            return reply(json.dumps({"steps": plan}))
        if system.startswith(("Plan how", "An assistant is")):
            steps = self.steps[self.made :] if left else []
            planning = steps or system.startswith("Plan how")
            return reply(json.dumps({"steps": steps} if planning else {"answer": final}))
        if system.startswith("Check"):
            return reply('{"reason": "The results support it.", "correct": true}')
        if last["role"] == "tool" and "Do only this step" in json.dumps(body["messages"]):
            return reply(last["content"])
        if not left or not body.get("tools"):
            return reply(final)
        self.made += 1
        answer = native_call(left[0].tool, **left[0].arguments)
        answer["message"]["content"] = self.steps[self.made - 1]
        return answer


def run_perfectly(bench, task, pattern, **settings):
    """Run one task in a copy of the suite's folder."""
    for name in "suite.toml", "tools.py":
        (bench.suite / name).write_bytes((MAIN.suite_tools.folder / name).read_bytes())
    (bench.suite / "tasks.jsonl").write_text(task.model_dump_json(), encoding="utf-8")
    model = PerfectModel(task)
    [record] = bench.run(model, patterns=pattern, out=bench.out / task.id, **settings)
    return record


def most_demanding(run_calls):
    def size(task):
        return tokens(run_calls(MAIN, task, task.reference)[0])

    longest = max(TASKS, key=lambda task: len(task.reference))
    acting = max((t for t in TASKS if t.follow_ups), key=lambda task: len(task.reference))
    return longest, max(TASKS, key=size), acting


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_perfect_model_passes_with_the_default_budget_and_context(bench, pattern, run_calls):
    for task in most_demanding(run_calls):
        record = run_perfectly(bench, task, pattern)
        assert record.correct, (task.id, record.error)
        assert record.tool_calls == len(task.reference)


def test_a_budget_or_a_reply_limit_that_the_user_sets_wins_over_the_suites(bench, run_calls):
    task = most_demanding(run_calls)[0]
    limits = {"budget": {"tool_calls": 5}, "options": {"num_predict": Options().num_predict + 1}}
    record = run_perfectly(bench, task, "react", **limits)
    assert (record.stuck_on, record.tool_calls) == (["tool_calls"], 5)
    assert bench.server.requests[-1]["options"]["num_predict"] == Options().num_predict + 1
    assert "asks for tool_calls 100, and has only the 5" in bench.console.export_text()
