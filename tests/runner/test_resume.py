"""Whatever stops a run, the same command continues it, and every episode counts once."""

import json
import resource
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from bench import call, competent, script
from fake_ollama import FakeOllama

import patternbench
from patternbench.errors import IncompleteError, InputError
from patternbench.records.store import open_run, read_episodes, read_manifest


def tasks_on_disk(run):
    return sorted(record.task for record in read_episodes(run))


@pytest.mark.parametrize(("how", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_signal_loses_only_the_episode_under_way(bench, how, code):
    bench.tasks(5)
    third_episode = threading.Event()

    def stall(body):
        if len(bench.server.requests) == 3:
            third_episode.set()
            bench.server.closing.wait()
        return competent(body)

    bench.server.chat = stall
    command = bench.command("-p", "direct")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert third_episode.wait(120)
        process.send_signal(how)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == code
    [run] = Path("runs").iterdir()
    assert len(tasks_on_disk(run)) == 2

    again = subprocess.run(command, capture_output=True, text=True, check=True)
    assert tasks_on_disk(run) == ["t0", "t1", "t2", "t3", "t4"]
    assert "100%" in again.stdout
    assert "left" in again.stderr


def test_a_full_disk(bench):
    bench.tasks(12)
    command = bench.command("-p", "react", "--out", "run")

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    full = subprocess.run(command, capture_output=True, text=True, preexec_fn=small_disk)
    assert (full.returncode, "Traceback" in full.stderr) == (3, False)
    assert "cannot write" in full.stderr
    assert 0 < len(tasks_on_disk(bench.out)) < 12
    bench.run(checkup=True)
    assert len(tasks_on_disk(bench.out)) == 12


def test_a_hung_tool_does_not_block_the_exit(bench):
    (bench.suite / "tools.py").write_text(
        "import asyncio, time\n"
        "async def nap() -> str:\n"
        "    'Sleep.'\n"
        "    await asyncio.to_thread(time.sleep, 3600)\n"
    )
    bench.server.chat = script(call("nap"))
    subprocess.run(bench.command("-p", "react", "--timeout", "2"), check=True, timeout=120)


@pytest.mark.parametrize(("cut", "requests"), [(1, 0), (40, 2)])
def test_a_torn_last_line(bench, cut, requests):
    bench.tasks(3, question="四十加二？")
    bench.run()
    log = bench.out / "episodes.jsonl"
    log.write_bytes(log.read_bytes()[:-cut])
    bench.server.requests.clear()
    bench.run()
    assert len(bench.server.requests) == requests
    assert len([json.loads(line) for line in log.read_bytes().splitlines()]) == 3


def test_a_damaged_line_is_named_and_nothing_is_touched(bench):
    bench.tasks(2)
    bench.run()
    log = bench.out / "episodes.jsonl"
    log.write_bytes(damaged := b"{oops" + log.read_bytes())
    with pytest.raises(InputError, match=r"episodes.jsonl, line 1: not valid JSON"):
        bench.run()
    assert log.read_bytes() == damaged


def test_a_server_restart(bench):
    bench.tasks(5)

    def die(body):
        if len(bench.server.requests) == 3:
            bench.server.__exit__()
        return competent(body)

    records = bench.run(die, patterns="direct")
    assert [record.outcome for record in records] == ["answered", "answered", "server_error"]
    assert "same command continues" in bench.result.problem
    with FakeOllama(competent, port=bench.server.port) as bench.server:
        records = bench.run(patterns="direct")
        assert len(bench.server.requests) == 3
    assert [record.correct for record in records] == [True] * 5


def test_only_server_errors_are_retried(bench):
    bench.tasks(3)
    bench.run(script("wrong", (400, "exceeds the context length"), (404, "gone")))
    outcomes = [record.outcome for record in bench.run(competent)]
    assert outcomes == ["answered", "context_overflow", "answered"]
    assert [record.correct for record in bench.records()] == [False, False, True]


def test_two_processes_cannot_write_one_run(bench):
    with open_run(bench.out):
        second = subprocess.run(bench.command("--out", "run"), capture_output=True, text=True)
    assert second.returncode == 2
    assert "another process is writing" in second.stderr


def test_a_run_grows_by_arms_tasks_and_repeats(bench):
    bench.tasks(4)
    bench.run(limit=2)
    bench.run(patterns=["react", "rewoo"], repeats=2)
    assert len(tasks_on_disk(bench.out)) == len(read_manifest(bench.out).planned()) == 16


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda bench: {"temperature": 0.5}, "temperature was 0.0 and is now 0.5"),
        (lambda bench: {"timeout": 5}, "budget timeout was 600.0 and is now 5.0"),
        (lambda bench: {"seed": 1}, "seed was 0 and is now 1"),
        (lambda bench: bench.tasks(1, answer="43"), "task t0 of suite sums"),
        (lambda bench: setattr(bench.server, "version", "0.31.0"), "Ollama version was 0.24.0"),
    ],
)
def test_a_change_that_would_alter_results_is_refused(bench, change, words):
    bench.run()
    with pytest.raises(InputError, match=words):
        bench.run(**change(bench) or {})


def test_a_pattern_is_pinned_with_the_files_that_it_builds_on(bench):
    base = bench.pattern("async def solve(question, episode): return '42'", "base")
    mine = bench.pattern(f"import patternbench\nsolve = patternbench.load_pattern({base!r}).solve")
    bench.run(patterns=mine)
    bench.pattern("async def solve(question, episode): return '43'", "base")
    with pytest.raises(InputError, match=r"pattern mine: base.py changed"):
        bench.run(patterns=mine)


def test_the_manifest_holds_no_secret_or_path(bench):
    bench.run(hosts=bench.server.url.replace("//", "//ann:hunter2@"))
    stored = "".join(path.read_text() for path in bench.out.iterdir())
    assert "hunter2" not in stored + bench.console.export_text()
    assert str(bench.folder) not in stored


def test_arms_take_turns_to_go_first(bench):
    bench.tasks(30)
    records = bench.run(patterns=["direct", "react", "rewoo"], reuse_worker=True)
    assert [record.pattern for record in records[::30]] == ["direct", "react", "rewoo"]


def test_the_python_api(bench):
    settings = {"suites": [bench.suite], "models": "fake", "hosts": bench.server.url}
    run = patternbench.run(**settings, patterns="react")
    assert patternbench.load_runs(run).episodes.correct.tolist() == [True]
    bench.server.chat = script((404, "gone"))
    with pytest.raises(IncompleteError, match="lost to server errors"):
        patternbench.run(**settings, patterns="direct")


def test_episodes_that_always_fail_do_not_hold_up_the_rest(bench):
    bench.tasks(4)

    def no_grammar(body):
        return (500, "runner died") if body.get("format") else competent(body)

    for _ in range(2):
        records = bench.run(no_grammar, patterns=["rewoo", "react"])
    assert [r.correct for r in records if r.pattern == "react"] == [True] * 4


def test_another_programs_manifest_is_not_overwritten(bench):
    bench.out.mkdir()
    (bench.out / "manifest.json").write_text('{"mine": 1}')
    with pytest.raises(InputError, match=r"manifest\.json"):
        bench.run()
    assert (bench.out / "manifest.json").read_text() == '{"mine": 1}'


def test_a_run_of_an_earlier_revision_is_not_continued(bench):
    bench.run()
    stored = json.loads((bench.out / "manifest.json").read_bytes())
    del stored["revision"]
    (bench.out / "manifest.json").write_text(json.dumps(stored))
    with pytest.raises(InputError, match=r"revision of requests was 1 .* give a new --out"):
        bench.run()
