"""A new server, grader or observer needs only its interface, as docs/architecture.md says."""

import asyncio
from contextlib import closing, nullcontext
from pathlib import Path

from patternbench.base.threads import EventLoops
from patternbench.episode.meter import Meter
from patternbench.episode.run import run_episode
from patternbench.graders import GRADERS, Verdict
from patternbench.records.episode import EpisodeKey, Reply
from patternbench.records.events import Observer
from patternbench.records.manifest import Budget, ModelInfo, ServerInfo
from patternbench.records.store import read_episodes, read_manifest
from patternbench.records.task import Task
from patternbench.runner.rescore import rescore
from patternbench.servers import ModelServer
from patternbench.tools import EpisodeTools


async def says_42(request, seed):
    return Reply(content="42", input_tokens=5, output_tokens=1)


class Events(Observer):
    def __init__(self):
        self.seen = []

    def started(self, key, upper_bound):
        self.seen.append("started")

    def step(self, step):
        self.seen.append(step.kind)

    def finished(self, record):
        self.seen.append(record.outcome)


def test_an_episode_needs_no_settings_suite_or_server():
    async def solve(question, episode):
        return (await episode.model.ainvoke(question)).text

    events, task = Events(), Task(id="t", question="6 times 7?", answer="42")
    with closing(EventLoops()) as loops:
        running = run_episode(
            solve,
            task,
            EpisodeTools([]),
            says_42,
            key=EpisodeKey("s", "t", "mine", "m", "native", 0),
            meter=Meter(Budget()),
            loops=loops,
            source=Path(__file__),
            grader=lambda task, record: Verdict(record.answer == task.answer),
            observer=events,
        )
        record = asyncio.run(running)
    assert (record.correct, record.tokens, record.model_calls) == (True, 6, 1)
    assert events.seen == ["started", "model", "answered"]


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


def test_a_new_async_grader_sees_the_record_in_a_run_and_in_rescore(bench, monkeypatch):
    def most_calls(key):
        async def grader(task, record):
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
