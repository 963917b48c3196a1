import asyncio
import json
import random
import re
import sys
import threading
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from bench import competent, script
from click.testing import CliRunner
from fake_ollama import reply

from patternbench import load_runs
from patternbench.cli import cli
from patternbench.episode.failures import QUEUED
from patternbench.errors import InputError
from patternbench.executors.models import LoadedModels
from patternbench.records.episode import RERUN_ALONE, Reply
from patternbench.records.settings import load_settings
from patternbench.records.store import read_episodes, read_manifest
from patternbench.runner.time_box import TimeBox
from patternbench.servers import hardware, throughput
from patternbench.servers.ollama.models import GPU_MODELS

QUICK = {"patterns": ["direct", "react"], "reuse_worker": True}


@pytest.fixture
def clock(bench, monkeypatch):
    """Each model call takes ten seconds of the box's time, and it runs out at the call after."""
    limits, timeout = [], asyncio.timeout

    def seen(seconds):
        limits.append((asyncio.get_running_loop(), limit := timeout(seconds)))
        return limit

    def chat(body):
        if state.box.left <= 0:
            loop, limit = limits[-1]
            loop.call_soon_threadsafe(limit.reschedule, 0)
            bench.server.closing.wait()
        state.now += 10
        return competent(body)

    def run(self, *arguments, run=TimeBox.run):
        state.box = self
        return run(self, *arguments)

    state, bench.server.chat = SimpleNamespace(now=0), chat
    module = "patternbench.runner.time_box"
    monkeypatch.setattr(f"{module}.time", SimpleNamespace(monotonic=lambda: state.now))
    monkeypatch.setattr("patternbench.runner.scheduler.asyncio", SimpleNamespace(timeout=seen))
    monkeypatch.setattr(TimeBox, "run", run)
    # Episodes are timed by the real clock, so all of this one's time looks like warming up.
    monkeypatch.setattr(f"{module}.SLOW_WARM_UP_S", 1e9)


def pays(monkeypatch, at_once):
    async def measured(*_):
        return at_once

    monkeypatch.setattr(LoadedModels, "best_concurrency", measured)


def questions(name, count):
    rows = ({"id": f"q{n}", "question": "What is 40 plus 2?", "answer": "42"} for n in range(count))
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def test_arms_meet_the_same_tasks_of_every_suite_and_the_same_command_adds_more(bench, clock):
    suites = [questions("a.jsonl", 40), questions("b.jsonl", 8), questions("c.jsonl", 20)]
    settings = QUICK | {"suites": suites, "tools": bench.suite / "tools.py", "out": None}
    counts, folders = [], set()
    for _ in range(2):
        bench.run(time="200s", **settings)
        assert bench.result.problem is None
        folders.add(bench.result.folder)
        runs = load_runs(bench.result.folder)
        direct, react = (own for _, own in runs.episodes.groupby("pattern")[["suite", "task"]])
        assert sorted(direct.values.tolist()) == sorted(react.values.tolist())
        by_suite = Counter(direct["suite"])
        assert len(by_suite) == 3
        assert max(by_suite.values()) - min(by_suite.values()) <= 1
        assert not runs.missing
        counts.append(len(direct))
    assert (counts, len(folders)) == ([6, 13], 1)
    assert len(list(read_episodes(bench.result.folder))) == len(bench.records())
    assert "Right so far: direct 13/13, react 13/13." in bench.console.export_text()


def test_the_report_is_written_on_the_way_and_at_the_end(bench, clock, monkeypatch):
    written = []
    for module in ("run", "results"):
        monkeypatch.setattr(
            sys.modules[f"patternbench.cli.{module}"],
            "write",
            lambda findings, *_: (
                written.append(findings.runs.tasks) or SimpleNamespace(code=[], notes=[])
            ),
        )
    bench.tasks(40)
    words = [*bench.command("-p", "react", "--time", "10m")[3:], "--reuse-worker", "--no-checkup"]
    done = CliRunner().invoke(cli, words, catch_exceptions=False)
    assert done.exit_code == 0
    # A task takes 20 s.
    assert 0 < written[0] <= 15
    assert written == sorted(set(written))
    assert len(written) > 2


def test_where_warming_up_is_slow_each_step_keeps_to_one_suite(bench, clock, monkeypatch):
    monkeypatch.setattr("patternbench.runner.time_box.SLOW_WARM_UP_S", 1)
    suites = [questions("a.jsonl", 6), questions("b.jsonl", 6)]
    records = bench.run(time="1h", suites=suites, patterns="direct", reuse_worker=True)
    assert "".join(record.suite for record in records) == "a" + "b" * 5 + "a" * 5 + "b"


def test_a_box_that_no_task_fits_is_incomplete(bench, clock):
    bench.run(time="15s", **QUICK)
    assert "before every arm had met one task" in bench.result.problem


def test_a_box_that_runs_every_task_is_a_finished_run(bench):
    bench.tasks(2)
    bench.run(time="1h", out=None, **QUICK)
    first = bench.result.folder
    assert load_runs(first).manifests[0].finished
    bench.run(time="1h", out=None, **QUICK)
    assert bench.result.folder != first


def test_a_plain_run_fills_in_the_rest(bench, clock):
    bench.tasks(5)
    bench.run(time="70s", out=None, **QUICK)
    boxed = bench.result.folder
    assert len(bench.run(competent, out=None, **QUICK)) == 10
    assert [plan.time_boxed for plan in load_runs(boxed).manifests[0].plans] == [False]


@pytest.mark.parametrize(("given", "levels"), [({}, {1, 4}), ({"concurrency": 1}, {1})])
def test_only_tasks_that_every_arm_ran_alone_are_timed(bench, clock, monkeypatch, given, levels):
    pays(monkeypatch, 4)
    bench.tasks(8)
    records = bench.run(time="400s", **QUICK | given)
    assert {record.concurrency for record in records} == levels
    assert len({(record.task, record.concurrency) for record in records}) == 8
    episodes = load_runs(bench.out).episodes
    assert episodes["timed"].tolist() == (episodes["concurrency"] == 1).tolist()


def test_choose_runs_side_by_side_after_its_first_block(bench, monkeypatch):
    pays(monkeypatch, 4)
    bench.tasks(14)
    bench.server.models["twin:latest"] = ["completion", "tools"]
    words = ["choose", *bench.command("-p", "direct", "-m", "twin", "--tolerance", "0")[4:]]
    words += ["--reuse-worker", "--no-checkup", "--out", "run"]
    assert CliRunner().invoke(cli, words, catch_exceptions=False).exit_code == 0
    assert Counter(record.concurrency for record in read_episodes(bench.out)) == {1: 20, 4: 8}


def test_a_time_out_counts_only_if_it_happens_alone(bench):
    bench.tasks(2)
    first = threading.Semaphore(2)

    def queues_at_first(body):
        if first.acquire(blocking=False):
            bench.server.closing.wait()
        return reply("42")

    records = bench.run(queues_at_first, patterns="direct", concurrency=2, timeout=1.5)
    assert [(r.correct, r.flags, r.alone_and_warm) for r in records] == [
        (True, [RERUN_ALONE], False)
    ] * 2
    assert [record.failure for record in read_episodes(bench.out)] == [QUEUED, QUEUED, None, None]
    assert "run again alone" in bench.console.export_text()


def test_time_outs_that_recur_alone_are_scored_and_do_not_stop_the_run(bench):
    bench.tasks(3)
    hangs = lambda body: bench.server.closing.wait()  # noqa: E731
    records = bench.run(hangs, patterns="direct", concurrency=3, timeout=0.3, reuse_worker=True)
    assert [(record.outcome, record.correct) for record in records] == [("timeout", False)] * 3
    assert bench.result.problem is None


def test_lost_episodes_are_retried_only_after_new_tasks_have_been_added(bench, clock):
    bench.tasks(40)
    chat = bench.server.chat
    lost = lambda body: (400, "no") if len(bench.server.requests) in (1, 3) else chat(body)  # noqa: E731
    settings = {"time": "60s", "patterns": "direct", "reuse_worker": True}
    before = len(bench.run(lost, **settings))
    assert "2 episodes were lost" in bench.result.problem
    bench.run(chat, time="200s", patterns="direct", reuse_worker=True)
    assert bench.result.problem is None
    later = [record.task for record in read_episodes(bench.out)]
    assert later[before] not in later[:before]


def test_a_report_that_cannot_be_written_does_not_end_the_run(bench, clock):
    bench.tasks(30)
    Path("reports").write_text("a file")
    words = [*bench.command("-p", "react", "--time", "6m")[3:], "--reuse-worker", "--no-checkup"]
    said = CliRunner().invoke(cli, words).output
    assert "Time is up" in said.partition("the report was not renewed")[2]


class VirtualTime(asyncio.SelectorEventLoop):
    """A loop whose clock jumps to the next timer."""

    now = 0

    def __init__(self):
        super().__init__()
        select = self._selector.select

        def jump(timeout):
            self.now += timeout or 0
            return select(0)

        self._selector.select = jump

    def time(self):
        return self.now


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("slots", "slowdown", "best"),
    [(1, 0, 1), (2, 0.03, 2), (8, 0.03, 8), (64, 0.01, 16), (8, 1, 1)],
)
def test_the_concurrency_that_pays_is_found(monkeypatch, slots, slowdown, best, seed):
    rng, free, busy = random.Random(seed), asyncio.Semaphore(slots), []
    step_s = rng.choice([0.05, 0.3, 4])

    async def backend(request, _):
        async with free:
            busy.append(request)
            await asyncio.sleep(0)
            await asyncio.sleep(step_s * (1 + slowdown * (len(busy) - 1)) * rng.uniform(0.97, 1.03))
            busy.remove(request)
        return Reply(content="1, 2", output_tokens=request.max_tokens)

    with asyncio.Runner(loop_factory=VirtualTime) as runner:
        monkeypatch.setattr(
            throughput, "time", SimpleNamespace(perf_counter=runner.get_loop().time)
        )
        assert runner.run(throughput.best_concurrency(backend)) == best


def test_a_server_that_refuses_the_measurement_gets_one_at_a_time(bench, clock):
    bench.tasks(6)
    assert {record.concurrency for record in bench.run(time="200s", **QUICK)} == {1}
    assert len(bench.server.counts) == 1


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("1h30m", 5400), (" 20 MIN", 1200), ("auto", "auto")]
)
def test_times(tmp_path, monkeypatch, text, seconds):
    monkeypatch.chdir(tmp_path)
    assert load_settings(time=text).time == seconds


@pytest.mark.parametrize("text", ["30", 30, "0s", "-5m", "soon"])
def test_a_time_needs_a_unit(text):
    with pytest.raises(InputError, match="time: give a time with its unit"):
        load_settings(time=text)


@pytest.mark.parametrize(("size_vram", "box"), [(0, "0:15:00"), (1000, "0:30:00")])
def test_only_size_vram_shows_that_the_gpu_is_used(bench, monkeypatch, size_vram, box):
    monkeypatch.setattr(hardware, "gpus", lambda: ["A GPU, 24576 MiB"])
    bench.server.registry = {model: [{"status": "success"}] for model in GPU_MODELS}
    bench.server.ps = {"size_vram": size_vram}
    bench.run(script("42"), patterns="direct", models=[], time="auto", checkup=True)
    said = bench.console.export_text()
    assert f"Running for {box}" in said
    assert read_manifest(bench.out).models[GPU_MODELS[0]].gpu_share == size_vram / 1000
    assert bench.server.pulls == (GPU_MODELS if size_vram else GPU_MODELS[:1])
    warnings = re.findall(r"(?s)running on the CPU.*?install.*?a check-up", said)
    assert len(warnings) == said.count("running on the CPU") == (not size_vram)
