"""Faults of the machine, the server and the project's files never end as a wrong answer."""

import asyncio
import errno
import json
import os
import pty
import random
import signal
import subprocess
import sys
import threading
import time
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
from bench import call
from fake_ollama import FakeOllama, reply
from items import TOOL, colours, item_of, looker, verdicts

from patternbench import load_runs
from patternbench.analysis import Findings
from patternbench.episode.meter import Meter
from patternbench.errors import IncompleteError, InputError
from patternbench.executors import services
from patternbench.executors.session import _ServicesLink
from patternbench.gate import write_baseline
from patternbench.records.episode import ToolStep
from patternbench.records.manifest import Budget
from patternbench.records.store import RunWriter, read_episodes, read_manifest
from patternbench.report.answer import answer
from patternbench.tools.sql import Database, limits

SLOW = "select count(*) from range(100000000000) where range % 7 = 3"


def command(*words, **streams):
    return subprocess.run([sys.executable, "-m", "patternbench", *map(str, words)], **streams)


def test_a_lost_terminal_fails_no_tool(bench):
    colours(bench, 6, TOOL.replace("    return", "    print(item, flush=True)\n    return"))
    master, terminal = pty.openpty()

    def model(body):
        if len(bench.server.requests) == 3:
            os.close(master)
        return looker(body)

    bench.server.chat = model
    flags = ["-p", "react", "--out", "out", "--no-checkup"]
    assert subprocess.run(bench.command(*flags), stdout=terminal, stderr=terminal).returncode == 0
    assert verdicts(read_episodes(Path("out"))) == [True] * 6


def test_a_closed_or_full_stdout_is_no_regression(bench):
    colours(bench, 6)
    bench.run(looker)
    write_baseline(bench.out, "baseline.json")
    gate = ["gate", bench.out, "--baseline", "baseline.json", "--junit", "gate.xml"]
    reader, writer = os.pipe()
    os.close(reader)
    assert command(*gate, stdout=writer).returncode == 0
    Path("gate.xml").unlink()
    with open("/dev/full", "w") as full:  # noqa: PTH123
        result = command(*gate, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, Path("gate.xml").exists()) == (3, True)
    assert result.stderr == "Error: cannot write to stdout: No space left on device\n"


def test_a_pause_is_not_a_time_out(bench):
    def model(body):
        if len(bench.server.requests) == 1:
            process.send_signal(signal.SIGSTOP)
            time.sleep(4)
            process.send_signal(signal.SIGCONT)
        return looker(body)

    colours(bench, 1)
    bench.server.chat = model
    flags = ["-p", "react", "--out", "out", "--timeout", "3", "--no-checkup"]
    with subprocess.Popen(bench.command(*flags), stderr=subprocess.DEVNULL) as process:
        assert process.wait() == 0
    [record] = read_episodes(Path("out"))
    assert (record.correct, record.flags) == (True, ["paused"])


@pytest.mark.parametrize(
    ("gap_s", "cpu_s", "is_pause"), [(30, 0.05, True), (1.5, 0, False), (8, 0.4, False)]
)
def test_a_busy_machine_is_not_a_pause(monkeypatch, gap_s, cpu_s, is_pause):
    clock = SimpleNamespace(perf_counter=lambda: 0, process_time=lambda: 0)
    monkeypatch.setattr(services, "time", clock)
    spec = SimpleNamespace(new_meter=lambda: Meter(Budget()), budget=Budget())
    harness = services.Services(spec, print, None, {}, bool)
    clock.perf_counter, clock.process_time = lambda: gap_s, lambda: cpu_s
    _, paused_s = asyncio.run(harness.serve("heartbeat", 1))
    assert round(paused_s) == gap_s * is_pause


def test_a_tools_work_during_a_pause_of_the_harness_stays_on_the_clock():
    async def ask(*call):
        meter.pause_clock(-100)
        return None, next(paused)

    meter, paused = Meter(Budget()), count(100, 100)
    link = _ServicesLink(ask, meter)
    asyncio.run(link.heartbeat())
    assert round(meter.elapsed(), -2) == 100
    asyncio.run(link.ask("call_model"))
    assert (round(meter.elapsed(), -2), meter.flags) == (100, {"paused"})


def test_the_clock_stops_only_while_every_step_waits(monkeypatch):
    now = [1.0]
    monkeypatch.setattr(
        "patternbench.episode.meter.time", SimpleNamespace(perf_counter=lambda: now[0])
    )
    meter = Meter(Budget())
    with meter.measure(ToolStep(tool="a")), meter.excluding_time():
        now[0] += 100
        with meter.measure(ToolStep(tool="b")):
            now[0] += 2
        now[0] += 100
    now[0] += 1
    assert meter.elapsed() == 3


def test_a_reload_of_the_data_is_off_the_clock(bench, monkeypatch):
    Path("d.csv").write_text("a\n1\n2\n")
    monkeypatch.setattr(limits, "SECONDS", 0.5)
    load, loads, queries = Database._start_worker, count(), count()
    monkeypatch.setattr(
        Database, "_start_worker", lambda self: time.sleep(4 if next(loads) else 0) or load(self)
    )

    def model(body):
        if body["messages"][-1]["role"] == "tool":
            return reply("blue" if body["messages"][-1]["content"] == "3" else "unknown")
        os.utime("d.csv")
        return call("sql", query="select sum(a) from d" if next(queries) else SLOW)

    colours(bench, 4)
    records = bench.run(model, data="d.csv", timeout=3, concurrency=2)
    assert sorted(verdicts(records)) == [False, True, True, True]
    assert {record.outcome for record in records} == {"answered"}


def test_data_that_changed_before_its_reload_stops_the_run(bench, monkeypatch):
    Path("d.csv").write_text("a\n1\n")
    monkeypatch.setattr(limits, "SECONDS", 0.2)
    queries = count()

    def model(body):
        Path("d.csv").write_text("a\n22\n")
        return call("sql", query="FROM d" if next(queries) else SLOW)

    colours(bench, 3)
    [record] = bench.run(model, data="d.csv")
    assert (record.correct, record.failure) == (None, "changed")
    assert "d.csv changed during the run" in bench.result.problem


def test_time_outs_on_a_slower_host_are_the_first_warning(bench):
    colours(bench, 4)
    with FakeOllama(lambda body: time.sleep(0.8) or looker(body)) as slow:
        bench.run(
            looker, patterns=["direct", "react"], hosts=[bench.server.url, slow.url], timeout=1.4
        )
    first = answer(Findings(load_runs(bench.out))).warnings[0]
    assert first.startswith("Time-outs may decide this ranking: react")
    assert f"on the slower host 127.0.0.1:{slow.port}" in first


@pytest.mark.parametrize("change", ["digest", "version"])
def test_a_new_model_or_server_stops_the_run(bench, change):
    def model(body):
        if len(bench.server.requests) == 3:
            setattr(bench.server, change, "9.9.9")
        return reply("red" if getattr(bench.server, change) == "9.9.9" else "blue")

    colours(bench, 6)
    assert [r.correct for r in bench.run(model, patterns="direct")] == [True, True, None]
    assert "is now 9.9.9" in bench.result.problem
    with pytest.raises(InputError, match="cannot be continued"):
        bench.run(patterns="direct")


def test_changed_libraries_are_named(bench):
    bench.run()
    path = bench.out / "manifest.json"
    stored = json.loads(path.read_text())
    stored["libraries"]["langgraph"] = "0.2.0"
    path.write_text(json.dumps(stored))
    bench.run(repeats=2)
    assert "in place of 0.2.0" in bench.console.export_text()
    assert "langgraph" in read_manifest(bench.out).warnings[0]


@pytest.mark.parametrize("line", ["options.num_ctx = 32768", "seed = 3", "limit = 1"])
def test_deleting_a_setting_is_a_change_to_a_replay(bench, line):
    Path("bench.toml").write_text(line)
    bench.run()
    assert verdicts(bench.run(replay=bench.out, out="again")) == [True]
    for delete in (lambda path: path.write_text(""), Path.unlink):
        delete(Path("bench.toml"))
        with pytest.raises(IncompleteError, match=line.split()[0].removeprefix("options.")):
            bench.run(replay=bench.out, out="again")


def test_every_command_names_an_absent_shard(bench):
    from click.testing import CliRunner

    from patternbench.cli import cli

    colours(bench, 2)
    bench.run(looker)
    write_baseline(bench.out, "b.json")
    [record] = bench.run(shard="1/2", out="s1")
    for words in (
        ["recommend", "s1"],
        ["recommend", "s1", "--json"],
        ["show", "s1", record.task],
        ["rescore", "s1"],
        ["gate", "s1", "--baseline", "b.json"],
        ["baseline", "s1", "--out", "c.json"],
    ):
        result = CliRunner().invoke(cli, words)
        assert "shard 2/2 is absent" in f"{result.output} {result.exception}"


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


ODD = {
    "surrogate": (reply("It is blue. \ud83d"), True),
    "negative": (reply("blue", eval_count=-5, eval_duration=-1), True),
    "huge count": (reply("blue", prompt_eval_count=10**30), True),
    "nan": (call("look", item=float("nan")), False),
    "deep": (call("look", item=nested(300)), False),
    "endless": (reply("x" * 1_100_000), False),
    "null": ((200, None), None),
    "no message": ({"done": True, "message": None}, None),
    "call of no shape": ({"done": True, "message": {"role": "assistant", "tool_calls": [1]}}, None),
}


@pytest.mark.parametrize("name", ODD)
def test_one_odd_reply_costs_one_episode(bench, name):
    odd, verdict = ODD[name]
    colours(bench, 3)
    records = bench.run(lambda body: odd if item_of(body) == 1 else looker(body))
    assert verdicts(records) == [True, verdict, True]
    assert len(Findings(load_runs(bench.out)).breakdown.episode_causes) == 3


FAULTY_TOOL = """
    import os
    from pathlib import Path
    def look(item: int) -> str:
        "The colour."
        for fault in Path().glob("fault-*"):
            fault.unlink(missing_ok=True)
            if not (code := int(fault.name[6:])):
                os.abort()
            raise OSError(code, os.strerror(code))
        if item % 5 == 3:
            raise ValueError("no such item")
        return Path("colour.txt").read_text()
"""


@pytest.mark.parametrize("seed", range(8))
def test_outside_faults_never_change_a_verdict(bench, monkeypatch, seed):
    rng, server = random.Random(seed), bench.server
    colours(bench, 10, FAULTY_TOOL)
    settings = {"patterns": ["direct", "react"], "concurrency": rng.choice([1, 3])}
    settings |= {"files": "colour.txt", "reuse_worker": seed > 1}
    append, full_disk, failing = RunWriter.append, threading.Event(), []

    def write(self, record):
        if full_disk.is_set():
            raise OSError(errno.ENOSPC, "No space left on device")
        append(self, record)

    def repair():
        server.digest, server.version = None, "0.24.0"
        Path("colour.txt").write_text("blue")
        full_disk.clear()
        failing.clear()

    faults = [
        lambda: setattr(server, "digest", "other"),
        lambda: setattr(server, "version", "0.31.0"),
        lambda: Path("colour.txt").write_text("green"),
        lambda: Path(f"fault-{rng.choice([0, errno.EMFILE, errno.ENOSPC])}").touch(),
        lambda: failing.extend([(503, "server busy")] * rng.randint(1, 15)),
        lambda: failing.extend([(500, "llama runner process has terminated")] * rng.randint(1, 9)),
        lambda: failing.extend([(200, None)] * 5),
        full_disk.set,
    ]
    planned = {}

    def model(body):
        planned.pop(len(server.requests), lambda: None)()
        if failing:
            return failing.pop()
        changed = server.digest or server.version != "0.24.0"
        return reply("red") if changed or item_of(body) % 4 == 2 else looker(body)

    monkeypatch.setattr(RunWriter, "append", write)
    repair()
    undisturbed = verdicts(bench.run(model, out="undisturbed", **settings))
    assert set(undisturbed) == {True, False}
    bench.run(limit=2, **settings)
    start = len(server.requests) + 1
    planned |= {start + place: rng.choice(faults) for place in rng.sample(range(20), 5)}
    problems = []
    for _ in range(12):
        repair()
        records = bench.run(**settings)
        if not bench.result.problem:
            break
        problems.append(bench.result.problem)
    assert problems
    assert verdicts(records) == undisturbed
