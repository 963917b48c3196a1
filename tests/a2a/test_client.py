"""`-p a2a:URL`, against agents that know nothing of patternbench."""

import asyncio
import sys

import pytest
from a2a.helpers import new_data_part, new_text_message, new_text_part
from a2a.server.agent_execution import SimpleRequestContextBuilder
from a2a.types import TaskState
from a2a.utils.errors import InvalidParamsError
from sdk_agent import SdkAgent, begin

from patternbench.analysis.breakdown import break_down
from patternbench.analysis.load import load_runs
from patternbench.analysis.summary import summarise
from patternbench.cli.results import load_findings
from patternbench.errors import IncompleteError, InputError
from patternbench.job.pattern_code import PatternCode
from patternbench.job.patterns import find_pattern
from patternbench.records.settings import load_settings

TOKEN = "PATTERNBENCH_A2A_TOKEN"
both_ways = pytest.mark.parametrize("streaming", [True, False], ids=["streaming", "polling"])


@pytest.fixture
def start():
    agents = []
    yield lambda *given, **named: agents.append(SdkAgent(*given, **named)) or agents[-1]
    for agent in agents:
        agent.close()


def run_agent(bench, agent, **settings):
    return bench.run(patterns=f"a2a:{agent.url}", **settings)


def counts(record):
    return record.model_calls, record.tool_calls, record.input_tokens, record.output_tokens


async def by_message(context, queue):
    await queue.enqueue_event(new_text_message("42"))


async def in_chunks(context, queue):
    task = await begin(context, queue)
    await task.start_work(task.new_agent_message([new_text_part("Perhaps 41...")]))
    await task.add_artifact([new_text_part("4")], "sum")
    await asyncio.sleep(0.05)
    await task.add_artifact([new_text_part("2")], "sum", append=True)
    await task.complete(task.new_agent_message([new_text_part("Done.")]))


async def by_status(context, queue):
    task = await begin(context, queue)
    await task.complete(task.new_agent_message([new_text_part("42")]))


async def as_data(context, queue):
    task = await begin(context, queue)
    await task.add_artifact([new_data_part(42)])
    await task.complete()


def ending(state, text="42", **metadata):
    async def act(context, queue):
        task = await begin(context, queue)
        message = task.new_agent_message([new_text_part(text)])
        await task.update_status(
            TaskState.Value(f"TASK_STATE_{state.upper()}"), message, metadata=metadata
        )

    return act


@both_ways
def test_every_form_of_reply_is_an_answer_with_unknown_costs(bench, start, streaming):
    agent = start(None, streaming)
    for agent.act in (by_message, in_chunks, by_status, as_data):
        [record] = run_agent(bench, agent, out=agent.act.__name__)
        assert (record.answer, record.correct) == ("42", True)
        assert record.key.arm == (f"a2a:{agent.url}", "external", "a2a")
        assert counts(record) == (None, None, None, None)
    assert not bench.server.warmups


@pytest.mark.parametrize("dialect", [{"binding": "HTTP+JSON"}, {"version": "0.3"}])
def test_other_bindings_and_versions(bench, start, dialect):
    [record] = run_agent(bench, start(in_chunks, **dialect))
    assert record.answer == "42"


class OwnContextsOnly(SimpleRequestContextBuilder):
    def __init__(self):
        super().__init__()
        self.made = {None}

    async def build(self, **request):
        if request["context_id"] not in self.made:
            raise InvalidParamsError("no such context")
        built = await super().build(**request)
        self.made.add(built.context_id)
        return built


@pytest.mark.parametrize("strict", [False, True])
def test_one_context_for_the_turns_of_each_episode(bench, start, strict):
    picky = {"request_context_builder": OwnContextsOnly()}
    agent = start(by_status, **picky) if strict else start(by_message)
    bench.tasks(3, follow_ups=["再說一次？"])
    assert all(record.correct for record in run_agent(bench, agent, concurrency=2))
    said = {}
    for context, _, text in agent.heard:
        said.setdefault(context, []).append(text)
    assert list(said.values()) == [["What is 40 plus 2?", "再說一次？"]] * 3
    assert len({task for _, task, _ in agent.heard}) == 6


@both_ways
def test_a_question_is_the_answer_and_the_next_turn_continues_its_task(bench, start, streaming):
    async def act(context, queue):
        task = await begin(context, queue)
        if context.current_task:
            # A snapshot that still shows the question, as some agents send first.
            await queue.enqueue_event(context.current_task)
            await asyncio.sleep(0.05)
            await task.add_artifact([new_text_part("42")])
            usage = {"model_calls": 3, "input_tokens": 250}
            await task.update_status(TaskState.TASK_STATE_COMPLETED, metadata={"usage": usage})
        else:
            await task.add_artifact([new_text_part("a draft: 41")])
            usage = {"model_calls": 1, "input_tokens": 100}
            await ending("input_required", "In base 10?", usage=usage)(context, queue)

    agent = start(act, streaming)
    [asked] = run_agent(bench, agent, out="one turn")
    assert (asked.outcome, asked.answer, asked.correct) == ("answered", "In base 10?", False)

    bench.tasks(1, follow_ups=["Yes."])
    [record] = run_agent(bench, agent)
    assert (record.answer, counts(record)) == ("42", (3, None, 250, None))
    assert agent.heard[-1][:2] == agent.heard[-2][:2]


@both_ways
def test_an_agent_that_fails_is_wrong_and_not_lost(bench, start, streaming):
    async def crash(context, queue):
        raise RuntimeError("it broke")

    agent = start(None, streaming)
    acts = {name: ending(name) for name in ("failed", "rejected", "canceled", "auth_required")}
    acts |= {"agent_error": crash, "empty": ending("completed", " ")}
    acts |= {"too_long": ending("completed", "4" * 100_001)}
    for name, agent.act in acts.items():
        [record] = run_agent(bench, agent, out=name)
        assert (record.failure, record.answer, record.correct) == (name, None, False)
        assert bench.result.problem is None


@both_ways
def test_a_stall_is_a_timeout_and_its_task_is_cancelled(bench, start, streaming):
    async def stall(context, queue):
        await (await begin(context, queue)).start_work()
        await asyncio.sleep(3600)

    agent = start(stall, streaming)
    [record] = run_agent(bench, agent, timeout=1)
    assert (record.outcome, record.correct) == ("timeout", False)
    assert agent.cancelled.wait(10)


@pytest.mark.parametrize(("status", "words"), [(503, "HTTP 503"), (401, f"set {TOKEN}")])
def test_an_agent_that_cannot_be_reached_is_retried(bench, start, status, words):
    agent = start(by_message)
    bench.tasks(5)
    agent.status = status
    lost = run_agent(bench, agent)
    assert [(r.outcome, r.correct) for r in lost] == [("server_error", None)] * 3
    assert words in bench.result.problem
    agent.status = None
    assert [record.correct for record in run_agent(bench, agent)] == [True] * 5


def test_an_agent_that_is_down(bench, start):
    front, gone = start(by_message), start(by_message)
    gone.close()
    with pytest.raises(IncompleteError, match="cannot reach the agent"):
        run_agent(bench, gone)
    front.card.supported_interfaces[0].url = gone.url
    [record] = run_agent(bench, front)
    assert (record.outcome, record.failure) == ("server_error", "unavailable")


def test_a_changed_card_cannot_join_the_run(bench, start):
    agent = start(by_message)
    run_agent(bench, agent)
    agent.card.version = "2"
    with pytest.raises(InputError, match="agent card changed"):
        run_agent(bench, agent)


def test_credentials_are_sent_and_never_stored(bench, start, monkeypatch):
    agent = start(by_message)
    monkeypatch.setenv(TOKEN, "hush-hush\n")
    run_agent(bench, agent)
    assert set(agent.authorizations) == {b"Bearer hush-hush"}
    address = agent.url.replace("//", "//me:hush@") + "/.well-known/agent-card.json?key=hush"
    bench.run(patterns=f"a2a:{address}")
    assert agent.authorizations[-1] == b"Basic bWU6aHVzaA=="
    assert len(bench.records()) == 2
    assert not any(b"hush" in file.read_bytes() for file in bench.out.iterdir())


def test_the_token_does_not_follow_a_card_to_another_origin(bench, start, monkeypatch):
    front, other = start(by_message), start(by_message)
    front.card.supported_interfaces[0].url = other.url
    monkeypatch.setenv(TOKEN, "hush")
    [record] = run_agent(bench, front)
    assert record.correct
    assert (front.authorizations, other.authorizations) == ([b"Bearer hush"], [None])


def test_one_agents_token_never_reaches_another(bench, start, monkeypatch):
    ours, theirs = start(by_message), start(by_message)
    monkeypatch.setenv(TOKEN, "hush")
    with pytest.raises(InputError, match="2 different agents"):
        bench.run(patterns=[f"a2a:{ours.url}", f"a2a:{theirs.url}"])
    monkeypatch.delenv(TOKEN)
    monkeypatch.setenv("OURS", "hush")
    bench.run(patterns=[f"a2a:{ours.url}#token-env=OURS", f"a2a:{theirs.url}"])
    assert (set(ours.authorizations), set(theirs.authorizations)) == ({b"Bearer hush"}, {None})


def test_bad_addresses_and_cards_get_one_message(bench, start, monkeypatch):
    for address in (
        "",
        "me:hush@[::1]",
        "ftp://[::1]",
        "http://",
        "http://[",
        "http://[::1]:99999",
    ):
        with pytest.raises(InputError, match=r"^write an agent's address like \S+$"):
            find_pattern(PatternCode(f"a2a:{address}"))
    with pytest.raises(InputError, match=r"agent-card\.json gave HTTP 404"):
        find_pattern(PatternCode(f"a2a:{bench.server.url}"))
    agent = start(by_message, binding="GRPC")
    with pytest.raises(InputError, match="offers neither JSONRPC"):
        find_pattern(PatternCode(f"a2a:{agent.url}"))
    monkeypatch.setenv(TOKEN, "密碼")
    with pytest.raises(InputError, match="only printable ASCII"):
        find_pattern(PatternCode(f"a2a:{agent.url}"))


def test_a_missing_extra_gets_one_message(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("patternbench.agents.a2a")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "a2a", None)
    with pytest.raises(InputError, match=r'pip install "\.\[a2a\]"'):
        find_pattern(PatternCode("a2a:"))


def test_counts_that_make_no_sense_are_unknown(bench, start):
    usage = {"model_calls": True, "tool_calls": 0, "input_tokens": 0, "output_tokens": 1e30}
    [record] = run_agent(bench, start(ending("completed", usage=usage)))
    assert (record.correct, counts(record)) == (True, (None, 0, None, None))


def test_unknown_tokens_never_rank_as_free(bench, start):
    usage = {"input_tokens": 900, "output_tokens": 100}
    silent, frank = start(by_message), start(ending("completed", usage=usage))
    unknown, known = f"a2a:{silent.url}", f"a2a:{frank.url}"
    bench.tasks(3)
    assert all(record.correct for record in bench.run(patterns=[unknown, known, "react"]))
    runs = load_runs(bench.out)
    tokens = {arm.label: arm.tokens_mean for arm in summarise(runs)}
    assert tokens == {"react": 220, known: 1000, unknown: None}
    found = break_down(runs)
    assert found.tokens_by_role.loc[known].sum() == 1000
    assert not found.under_tokens.loc[unknown].any()

    for settings in ({}, {"prices": {"input": 1, "output": 1}}):
        findings = load_findings([bench.out], load_settings(**settings))
        assert findings.recommendation.cost == "model time"
        assert all(arm.model_s_mean > 0 for arm in findings.arms)
    advice = load_findings([bench.out], load_settings(max_tokens=5000)).recommendation
    assert advice.outside_limits == {unknown: "its tokens are not all known"}
