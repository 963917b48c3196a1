"""A new server or grader needs only its interface, as docs/architecture.md says."""

import asyncio
from contextlib import closing, nullcontext
from pathlib import Path

from patternbench.base.threads import CallThread
from patternbench.episode import PatternInputs
from patternbench.episode.meter import Meter
from patternbench.episode.run import EpisodeContext, EpisodeSpec, run_episode
from patternbench.episode.tools import EpisodeTools
from patternbench.graders import GRADERS, Verdict
from patternbench.records.episode import EpisodeKey, Reply
from patternbench.records.manifest import Budget, ModelInfo, ServerInfo
from patternbench.records.store import read_episodes, read_manifest
from patternbench.records.task import Task
from patternbench.runner.rescore import rescore
from patternbench.servers import ModelServer


async def says_42(request, seed):
    return Reply(content="42", input_tokens=5, output_tokens=1)


def test_an_episode_needs_no_settings_suite_or_server():
    async def solve(question, episode):
        return (await episode.model.ainvoke(question)).text

    task, meter, seen = Task(id="t", question="6 times 7?"), Meter(Budget()), []
    meter.on_change = lambda snapshot: seen.append((snapshot.step.kind, snapshot.is_open))
    key = EpisodeKey("s", "t", "mine", "m", "native", 0)
    with closing(CallThread().start()) as thread:
        tools = EpisodeTools([], {}, thread, call_shared=None)
        spec = EpisodeSpec(key, task, 0, PatternInputs(), [], Budget(), (), None, 1, [])
        context = EpisodeContext(spec, Path(__file__), thread, lambda: asyncio.sleep(0), None)
        record = asyncio.run(run_episode(solve, task, tools, says_42, meter, context))
    assert (record.answer, record.tokens, record.model_calls) == ("42", 6, 1)
    assert seen == [("model", True), ("model", False)]


class InMemory(ModelServer):
    label = "memory"

    def __init__(self):
        self.calls = []

    def identify(self):
        return ServerInfo(version="1")

    def default_models(self):
        return ["a", "b"]

    def fetch(self, model):
        return ModelInfo(digest=model)

    async def load(self, models, options):
        self.calls += [f"load {model}" for model in models]
        return {model: self.fetch(model) for model in models}

    async def probe(self, model, options):
        return True

    async def unload(self, model):
        self.calls.append(f"unload {model}")

    def backend(self, model, options):
        return says_42


def test_a_new_server(bench, monkeypatch):
    server = InMemory()
    monkeypatch.setattr("patternbench.job.connect.open_server", lambda *_: nullcontext(server))
    records = bench.run(patterns="direct", models=None)
    assert [(r.model, r.host, r.correct) for r in records] == [(m, "memory", True) for m in "ab"]
    assert server.calls == ["load a", "unload a", "load b"]
    assert read_manifest(bench.out).server.version == "1"


def test_a_new_grader_sees_the_record_in_a_run_and_in_rescore(bench, monkeypatch):
    def most_calls(key):
        def grader(task, record):
            if record.tool_calls <= int(key.argument):
                return Verdict(True)
            return Verdict(False, f"it made {record.tool_calls} calls", "too_many_calls")

        return grader

    monkeypatch.setitem(GRADERS, "calls", most_calls)
    bench.tasks(1, grader="calls:0")
    record = bench.one()
    assert (record.outcome, record.correct) == ("answered", False)
    assert (record.failure, record.error) == ("too_many_calls", "it made 1 calls")
    [again] = read_episodes(rescore(bench.out, grader="calls:1").folder)
    assert (again.correct, again.failure, again.error) == (True, None, None)
