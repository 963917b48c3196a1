"""Several episodes at once, several hosts, and shards."""

import threading
import time
from dataclasses import asdict

import pytest
from bench import competent
from fake_ollama import FakeOllama

from patternbench import load_runs
from patternbench.analysis import Findings
from patternbench.errors import IncompleteError, InputError
from patternbench.gate import write_baseline
from patternbench.records.store import read_episodes
from patternbench.report.notes import notes


def meeting(count):
    """A model whose first `count` calls return only once they are all under way."""
    barrier, calls = threading.Barrier(count), iter(range(10**6))

    def chat(body):
        if next(calls) < count:
            barrier.wait(60)
        return competent(body)

    return chat


def test_concurrency(bench):
    bench.tasks(9)
    records = bench.run(meeting(4), concurrency=4)
    assert [(r.correct, r.concurrency, r.input_tokens) for r in records] == [(True, 4, 200)] * 9
    assert len(bench.server.warmups) == 1
    assert any("Contended" in note for note in notes(Findings(load_runs(bench.out))))


def test_waiting_is_recorded_apart(bench):
    record = bench.one(patterns="direct")
    served = sum(getattr(record.steps[0], f"{part}_s") for part in ("load", "prefill", "decode"))
    assert record.waiting_s == pytest.approx(max(0, record.steps[0].duration_s - served))
    [slow] = bench.run(lambda b: time.sleep(0.05) or competent(b), patterns="direct", out="slow")
    assert slow.waiting_s == pytest.approx(slow.steps[0].duration_s - served)


@pytest.fixture
def other(bench):
    with FakeOllama(competent) as server:
        server.both = [bench.server.url, server.url]
        yield server


def test_each_task_keeps_to_one_host(bench, other):
    bench.tasks(7)
    other.chat = bench.server.chat = meeting(2)
    for server in (bench.server, other):
        server.models["second:latest"] = ["completion", "tools"]
    bench.run(hosts=other.both, models=["fake", "second"], patterns=["react", "direct"], repeats=2)
    records = bench.run(hosts=other.both[::-1], patterns="rewoo")
    assert len(records) == 7 * 9
    assert len({(record.task, record.host) for record in records}) == 7
    assert {f"http://{record.host}" for record in records} == set(other.both)


@pytest.mark.parametrize(("tasks", "concurrency"), [(2, 1), (12, 1), (12, 3)])
def test_the_loss_of_a_host(bench, other, tasks, concurrency):
    bench.tasks(tasks)
    other.chat = lambda body: other.__exit__()
    records = bench.run(hosts=other.both, concurrency=concurrency)
    assert ([record.correct for record in records], bench.result.problem) == ([True] * tasks, None)
    assert f"going on without 127.0.0.1:{other.port}" in bench.console.export_text()
    assert sum(record.correct is True for record in read_episodes(bench.out)) == tasks
    assert len(bench.run(hosts=other.both[::-1], patterns="direct")) == 2 * tasks


def test_a_host_that_dies_between_models_mixes_none_up(bench, other):
    bench.tasks(2)
    for server in (bench.server, other):
        server.models["second:latest"] = ["completion", "tools"]
    other.chat, answer = lambda body: (404, "gone"), other.answer
    other.answer = lambda path, body: (
        (500, "x") if body.get("keep_alive") == 0 else answer(path, body)
    )
    records = bench.run(hosts=other.both, models=["fake", "second"], patterns="direct")
    asked = sorted(body["model"] for body in bench.server.requests)
    assert sorted(r.model for r in records if r.correct) == asked == ["fake", "second", "second"]


def test_the_loss_of_every_host(bench, other):
    bench.tasks(8)
    for server in (bench.server, other):
        server.chat = lambda body, server=server: server.__exit__()
    bench.run(hosts=other.both)
    assert "same command continues" in bench.result.problem


def test_hosts_must_hold_the_same_model(bench, other):
    entry = other._entry
    other._entry = lambda name: entry(name) | {"digest": "other"}
    with pytest.raises(InputError, match="not the same model on every host"):
        bench.run(hosts=other.both)


def test_shards_add_up_to_the_whole(bench):
    bench.tasks(5)
    chosen = {"patterns": ["react", "direct"], "temperature": 1}

    def by_seed(body):
        return competent(body) | {"eval_count": 1 + body["options"]["seed"] % 50}

    bench.run(by_seed, **chosen)
    sizes = [len(bench.run(shard=f"{n}/6", out=f"s{n}", **chosen)) for n in range(1, 7)]
    assert sizes == [2, 2, 2, 2, 2, 0]
    whole, parts = (Findings(load_runs(r)) for r in (bench.out, [f"s{n}" for n in range(1, 7)]))
    untimed = dict.fromkeys(["latency_p50_s", "latency_p95_s", "model_s_mean"])
    assert [asdict(a) | untimed for a in parts.arms] == [asdict(a) | untimed for a in whole.arms]
    assert parts.comparisons == whole.comparisons
    with pytest.raises(IncompleteError, match="4 of its shards are absent: 2/6, 4/6, 5/6, 6/6"):
        write_baseline(["s1", "s3"], "base.json")


@pytest.mark.parametrize("shard", ["0/4", "5/4", "2", "a/b"])
def test_a_shard_that_is_not_one(bench, shard):
    with pytest.raises(InputError, match="I from 1 to N"):
        bench.run(shard=shard)
