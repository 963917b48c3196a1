import pytest
from bench import call, script

from patternbench.records.episode import ToolStep

CREATE_AGENT = """
    from langchain.agents import create_agent

    async def solve(question, episode):
        agent = create_agent(episode.model, episode.tools, system_prompt=episode.instructions)
        result = {}({{"messages": [*episode.history, ("user", question)]}})
        return result["messages"][-1].text
"""


@pytest.mark.parametrize("protocol", ["native", "json", "text"])
@pytest.mark.parametrize("invoke", ["await agent.ainvoke", "agent.invoke"])
def test_create_agent_is_a_pattern(bench, protocol, invoke):
    record = bench.one(patterns=bench.pattern(CREATE_AGENT.format(invoke)), protocols=protocol)
    assert (record.pattern, record.correct, record.error) == ("mine", True, None)
    assert (record.model_calls, record.tool_calls, record.input_tokens) == (2, 1, 200)


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(
    ("request_", "error", "words"),
    [
        (call("subtract", a=1), "unknown_tool", "subtract"),
        (call("add", a="many", b=1), "bad_arguments", "add(a: integer, b: integer)"),
        (call("add", a=1, b=1, self=1), "bad_arguments", "self"),
        (call("misbehave", how="raise"), "tool_error", "it broke"),
        (call("misbehave", how="exit"), "tool_error", "SystemExit"),
    ],
)
def test_a_failed_tool_call_is_an_observation(bench, wrapped, request_, error, words):
    pattern = bench.pattern(CREATE_AGENT.format("await agent.ainvoke")) if wrapped else "react"
    record = bench.one(request_, "42", patterns=pattern)
    assert (record.correct, record.tool_calls, record.steps[1].error) == (True, 1, error)
    assert words in bench.server.requests[-1]["messages"][-1]["content"]


def test_arguments_are_fitted_to_their_types(bench):
    calls = call("echo", text=7), call("total", numbers="[1, 2]"), call("wait", how="return")
    record = bench.one(*calls, "42")
    assert [s.content for s in record.steps if isinstance(s, ToolStep)] == ["7", "3", "done"]


def test_a_long_observation_is_cut(bench):
    record = bench.one(call("echo", text="x" * 30), "42", budget={"observation_chars": 10})
    assert record.steps[1].content == "xxxxxxxxxx\n[20 more characters were cut]"


@pytest.mark.parametrize(
    ("budget", "model_calls", "tool_calls"),
    [({"model_calls": 3}, 3, 2), ({"tool_calls": 1}, 3, 1), ({"tokens": 200}, 2, 1)],
)
def test_a_spent_budget_ends_the_episode_with_its_cost(bench, budget, model_calls, tool_calls):
    record = bench.one(*(call("add", a=n, b=1) for n in range(9)), budget=budget)
    assert (record.outcome, [record.failure]) == ("budget_exceeded", list(budget))
    assert (record.model_calls, record.tool_calls) == (model_calls, tool_calls)
    assert (record.answer, record.correct, record.output_tokens) == (None, False, 10 * model_calls)


def test_catching_a_spent_budget_gains_nothing(bench):
    pattern = bench.pattern("""
        async def solve(question, episode):
            for _ in range(5):
                try:
                    await episode.model.ainvoke(question)
                except Exception:
                    pass
            return "42"
    """)
    record = bench.one("hm", patterns=pattern, budget={"model_calls": 2})
    assert (record.outcome, record.correct) == ("budget_exceeded", False)
    assert len(bench.server.requests) == 2


@pytest.mark.parametrize(
    ("last_line", "words"),
    [
        ("1 / 0", "mine.py, line 4: ZeroDivisionError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("return None", "solve returned NoneType"),
        ("raise __import__('asyncio').CancelledError", "CancelledError"),
    ],
)
def test_a_crash_keeps_its_cost(bench, last_line, words):
    pattern = bench.pattern(f"""
        async def solve(question, episode):
            await episode.model.ainvoke(question)
            {last_line}
    """)
    record = bench.one("42", patterns=pattern)
    assert (record.outcome, record.correct, record.input_tokens) == ("pattern_error", False, 100)
    assert words in record.error


@pytest.mark.parametrize(
    "hang", [call("misbehave", how="hang"), call("wait", how="hang"), call("wait", how="block")]
)
def test_a_hung_tool_ends_at_the_deadline_and_the_next_episode_runs(bench, hang):
    bench.tasks(2)
    first, second = bench.run(script(hang, call("wait", how="return"), "42"), timeout=2)
    assert (first.outcome, first.steps[-1].error, first.tool_calls) == ("timeout", "abandoned", 1)
    assert (second.correct, second.steps[1].content) == (True, "done")


def test_a_pattern_that_blocks_ends_at_the_deadline(bench):
    pattern = bench.pattern("""
        import time

        async def solve(question, episode):
            time.sleep(3600)
    """)
    records = bench.run(patterns=[pattern, "direct"], timeout=2)
    assert [record.outcome for record in records] == ["timeout", "answered"]


@pytest.mark.parametrize("pattern", ["direct", "react", "plan-execute", "rewoo", "reflexion"])
def test_a_later_turn_sees_the_earlier_ones(bench, pattern):
    bench.tasks(1, follow_ups=["And again?"])
    record = bench.one(patterns=pattern)
    first_of_turn_two = [s.turn for s in record.steps if s.kind == "model"].index(2)
    prompt = bench.prompt(first_of_turn_two)
    assert prompt.index("40 plus 2") < prompt.index("42") < prompt.index("And again?")
    assert record.correct


def test_the_log_holds_every_prompt_as_it_was_sent(bench):
    record = bench.one(patterns="plan-execute", protocols="text")
    last = {}
    calls = [step for step in record.steps if step.kind == "model"]
    for step, body in zip(calls, bench.server.requests, strict=True):
        last[step.role] = last.get(step.role, [])[: step.prompt_kept] + step.prompt
        assert [m.content for m in last[step.role]] == [m["content"] for m in body["messages"]]
    assert any(step.prompt_kept for step in calls)


def test_with_structured_output_is_validated_and_metered(bench):
    pattern = bench.pattern("""
        from pydantic import BaseModel

        class Sum(BaseModel):
            value: int

        async def solve(question, episode):
            return (await episode.model.with_structured_output(Sum).ainvoke(question)).value
    """)
    record = bench.one({"value": "lots"}, {"value": 42}, patterns=pattern)
    assert (record.answer, record.model_calls) == ("42", 2)


def test_a_grader_crash_loses_no_answer(bench, monkeypatch):
    monkeypatch.setattr("patternbench.graders.is_bare", lambda *a, **k: 1 / 0)
    record = bench.one()
    assert (record.outcome, record.answer, record.correct) == ("grader_error", "42", None)
    assert "rescore" in bench.result.problem


@pytest.mark.parametrize(
    "ask",
    [
        "model.with_structured_output(Sum).invoke(question)['value']",
        "model.with_structured_output(Sum, include_raw=True).invoke(question)['parsed']['value']",
        "json.loads(model.bind(format='json').invoke(question).text)['value']",
    ],
)
def test_other_ways_to_ask_for_json(bench, ask):
    pattern = bench.pattern(f"""
        import json
        from typing_extensions import TypedDict

        class Sum(TypedDict):
            value: int

        async def solve(question, episode):
            model = episode.model
            return {ask}
    """)
    assert bench.one("Forty-two.", {"value": 42}, patterns=pattern).answer == "42"
    assert bench.server.requests[0]["format"]["type"] == "object"


def test_bound_settings_are_sent_or_refused(bench):
    pattern = bench.pattern("""
        async def solve(question, episode):
            await episode.model.bind(temperature=0.9).ainvoke(question)
            await episode.model.bind(num_ctx=99).ainvoke(question)
    """)
    assert "but not num_ctx" in bench.one("42", patterns=pattern).error
    assert [body["options"]["temperature"] for body in bench.server.requests] == [0.9]


def test_a_forced_tool_choice_is_repaired(bench):
    pattern = bench.pattern("""
        async def solve(question, episode):
            model = episode.model.bind_tools(episode.tools, tool_choice="add")
            return (await model.ainvoke(question)).tool_calls[0]["args"]["a"]
    """)
    assert bench.one("No need.", call("add", a=42, b=0), patterns=pattern).answer == "42"


def test_a_pattern_finds_the_files_beside_it(bench):
    folder = bench.folder / "agents"
    folder.mkdir()
    (folder / "my_constants.py").write_text("ANSWER = '42'")
    (folder / "base.py").write_text("from my_constants import ANSWER")
    (folder / "top.py").write_text(
        "from patternbench import load_pattern\n"
        "base = load_pattern('base.py')\n"
        "async def solve(question, episode): return base.ANSWER"
    )
    assert bench.one(patterns=folder / "top.py").correct


def test_half_a_surrogate_pair_is_not_the_servers_fault(bench):
    broken = {"thought": "\ud83d", "tool": "echo", "arguments": {"text": "\ud83d"}}
    assert bench.one(broken, {"answer": "42"}, protocols="json").correct
