"""No episode can touch another, whatever its code does, and nothing of it is left behind."""

import gzip
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import psutil
import pytest
from bench import competent
from items import TOOL, colours, looker, verdicts

from patternbench.base import workers
from patternbench.errors import InputError
from patternbench.records.store import read_manifest

LOOK = 'def look(item: int) -> str:\n    "The colour."\n'
REGEX = "re.match('(a+)+$', 'a' * 99 + '!')"
IMPORTS = "import asyncio, ctypes, os, re, signal, subprocess, sys, tempfile, threading, time\n"


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    monkeypatch.setattr("patternbench.executors.services.GRACE_S", 1)


def on_item_1(statement, kind=""):
    return f"{IMPORTS}{kind}{LOOK}    if item == 1:\n        {statement}\n    return 'blue'"


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


# Each says whether an earlier episode has been here, and then leaves its own mark.
TRACES = {
    "a global": "_seen.append(1) or len(_seen) > 1",
    "a sibling module": "helper.seen.append(1) or len(helper.seen) > 1",
    "a library": "vars(re).setdefault('seen', item) != item",
    "a variable": "os.environ.setdefault('SEEN', str(item)) != str(item)",
    "a temporary file": "len(os.listdir(os.path.dirname(tempfile.mkdtemp()))) > 1",
}


@pytest.mark.parametrize("trace", TRACES)
def test_an_episode_sees_no_trace_of_an_earlier_one(bench, trace):
    (bench.suite / "helper.py").write_text("seen = []")
    head = f"{IMPORTS}import helper\n_seen = []\n"
    colours(bench, 2, f"{head}{LOOK}    return 'red' if {TRACES[trace]} else 'blue'")
    assert verdicts(bench.run(looker)) == [True, True]
    shared = bench.run(looker, reuse_worker=True, out="shared")
    assert [record.correct for record in shared] == [True, False]
    assert read_manifest(Path("shared")).reuse_worker


def test_a_cache_in_the_systems_temporary_folder_is_found(bench):
    colours(bench, 1, f"import tempfile\n{LOOK}    return tempfile.gettempdir()")
    assert bench.run(looker)[0].steps[1].content == tempfile.gettempdir()


def test_tools_see_what_the_pattern_set_up_on_import(bench):
    colours(bench, 1, f"import os\n_colour = os.getenv('COLOUR')\n{LOOK}    return _colour")
    code = """
        import os, patternbench
        os.environ["COLOUR"] = "blue"
        solve = patternbench.load_pattern("react").solve
    """
    assert verdicts(bench.run(looker, patterns=bench.pattern(code))) == [True]


def test_a_worker_is_not_reused_after_a_time_out(bench):
    code = """
        import asyncio, os, time
        async def solve(question, episode):
            open("pids", "a").write(f"{os.getpid()} ")
            await asyncio.to_thread(time.sleep, 3600)
    """
    bench.run(patterns=bench.pattern(code), timeout=0.5, repeats=2, reuse_worker=True)
    assert len(set(Path("pids").read_text().split())) == 2


def test_random_numbers_differ_between_workers(bench):
    draw = "f'{random.random()} {numpy.random.random()}'"
    colours(bench, 2, f"import random, numpy.random, pandas\n{LOOK}    return {draw}")
    first, second = (record.steps[1].content.split() for record in bench.run(looker))
    assert first[0] != second[0]
    assert first[1] != second[1]


def test_a_cache_for_the_process_makes_no_call_free(bench):
    code = """
        from langchain_core.caches import InMemoryCache
        from langchain_core.globals import set_llm_cache
        set_llm_cache(InMemoryCache())
        async def solve(question, episode):
            return [(await episode.model.ainvoke(question)).text for _ in range(2)][-1]
    """
    records = bench.run(patterns=[bench.pattern(code), "direct"], repeats=2, reuse_worker=True)
    assert sorted(record.model_calls for record in records) == [1, 1, 2, 2]
    assert len(bench.server.requests) == 6


def test_the_harness_imports_no_users_code_even_through_what_it_is_sent(bench):
    (bench.folder / "own_types.py").write_text(
        "import os\nopen('importers', 'a').write(f'{os.getpid()} ')\n"
        "class Text(str): pass\nclass Odd(Exception): pass"
    )
    code = """
        from own_types import Odd, Text
        async def solve(question, episode):
            arguments = {"text": Text("a"), "loud": Odd, "more": (n for n in "")}
            await episode.call_tool("echo", arguments)
            episode.propose(Text("42"))
            raise Odd("no")
    """
    record = bench.one(patterns=bench.pattern(code))
    assert (record.outcome, record.steps[0].arguments["text"]) == ("pattern_error", "a")
    assert str(os.getpid()) not in Path("importers").read_text().split()
    assert "own_types" not in sys.modules


def test_a_worker_is_never_sent_the_expected_answer(bench):
    code = """
        import gc
        async def solve(question, episode):
            secret = "-".join(["sea", "green"])
            texts = (v for d in gc.get_objects() if isinstance(d, dict) for v in list(d.values()))
            return secret if any(isinstance(v, str) and secret in v for v in texts) else "unknown"
    """
    bench.tasks(1, answer="sea-green")
    assert bench.one(patterns=bench.pattern(code)).answer == "unknown"
    assert bench.one(patterns="mine.py", replay=bench.out, out="again").answer == "unknown"
    bench.tasks(1, question="Is it sea-green?", answer="sea-green")
    assert bench.one(patterns="mine.py", out="told").correct


@pytest.mark.parametrize("error", ["no route", "objects can only be used in that same thread"])
def test_one_call_runs_a_tool_once(bench, error):
    colours(
        bench, 1, f"{LOOK}    open('ledger', 'a').write('x')\n    raise RuntimeError({error!r})"
    )
    bench.run(looker)
    assert Path("ledger").read_text() == "x"


HANGS = {
    "a loop": ("while True: pass", ""),
    "a blocked event loop": ("time.sleep(3600)", "async "),
    "a regular expression": (REGEX, ""),
    "a stopped process": ("os.kill(os.getpid(), signal.SIGSTOP)", ""),
}


@pytest.mark.parametrize("reuse", [False, True])
@pytest.mark.parametrize("hang", HANGS)
def test_a_hang_ends_at_the_time_out_and_the_run_goes_on(bench, hang, reuse):
    colours(bench, 3, on_item_1(*HANGS[hang]))
    records = sorted(bench.run(looker, timeout=1.5, reuse_worker=reuse), key=lambda r: r.key)
    assert (verdicts(records), bench.result.problem) == ([True, False, True], None)
    assert (records[1].outcome, records[1].tokens) == ("timeout", records[0].tokens / 2)
    assert [step.error for step in records[1].steps] == [None, "abandoned"]


@pytest.mark.parametrize("hang", ["time.sleep(3600)", REGEX])
def test_a_proposed_answer_and_its_state_outlast_a_hang(bench, hang):
    world = f"""
        import re, time
        class World:
            paid = 0
            def pay(self, hang: bool) -> str:
                "Pay."
                self.paid += 1 if not hang else {hang}
            def state(self):
                return dict(paid=self.paid)
    """
    code = """
        async def solve(question, episode):
            await episode.call_tool("pay", {"hang": False})
            episode.propose("blue")
            await episode.call_tool("pay", {"hang": True})
    """
    calls = [{"tool": "pay", "arguments": {"hang": "no"}}]
    colours(bench, 1, world, state={"paid": 1}, calls=calls)
    record = bench.one(patterns=bench.pattern(code), timeout=1)
    assert (record.correct, record.flags, record.tool_calls) == (True, ["stood_at_timeout"], 2)


@pytest.mark.parametrize(
    ("crash", "failure", "words"),
    [
        (
            "ctypes.string_at(0)",
            "tool_lost",
            "the tool look ended its process: it was killed by SIGSEGV",
        ),
        ("os._exit(7)", "tool_lost", "it exited with 7"),
        ("os.fork() and os._exit(0); time.sleep(3600)", "tool_lost", "it exited with 0"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "machine", "Is memory short?"),
    ],
)
def test_a_crash_in_a_tool_costs_one_episode_and_is_not_scored(bench, crash, failure, words):
    colours(bench, 3, on_item_1(crash))
    records = sorted(bench.run(looker), key=lambda record: record.key)
    assert verdicts(records) == [True, None, True]
    assert (records[1].failure, records[1].model_calls) == (failure, 1)
    assert words in records[1].error


def test_a_tool_that_crashes_on_the_second_try_too_lets_the_run_finish(bench):
    colours(bench, 2, on_item_1("os._exit(7)"))
    for finished in (False, True):
        bench.run(looker)
        assert read_manifest(bench.out).finished is finished
    assert "fix the tool" in bench.result.problem


def test_a_crash_in_a_pattern_is_its_own_mistake(bench):
    record = bench.one(patterns=bench.pattern("import os\nasync def solve(q, e): os._exit(0)"))
    assert (record.outcome, record.correct) == ("pattern_error", False)


def test_a_crash_on_import_is_named_before_any_call(bench):
    colours(bench, 1, "import os\nos.abort()")
    with pytest.raises(InputError, match=r"tools\.py: importing it ended the process: .* SIGABRT"):
        bench.run()
    assert not bench.server.requests


def test_a_world_that_hangs_when_made_costs_no_verdict(bench, monkeypatch):
    monkeypatch.setattr("patternbench.executors.local.SETUP_LIMIT_S", 0)
    code = """
        import os, time
        class World:
            def __init__(self):
                if not os.path.exists("hung"):
                    open("hung", "w").close()
                    time.sleep(3600)
            def look(self, item: int) -> str:
                "The colour."
                return "blue"
    """
    workers.end_worker(workers.start_worker())  # The limit grows with the time of the first import.
    colours(bench, 3, code)
    assert [r.failure for r in bench.run(looker, timeout=1.5)] == ["setup_hung", None, None]
    assert "making a World took over" in bench.result.problem
    assert {record.grader for record in bench.records()} == {"auto"}
    assert verdicts(bench.run(looker, timeout=1.5)) == [True] * 3


def test_a_slow_import_is_off_the_clock_and_is_pointed_out(bench, monkeypatch):
    monkeypatch.setattr("patternbench.executors.local.SLOW_SETUP_S", 1)
    colours(bench, 1, f"import time\ntime.sleep(1.6)\n{TOOL}")
    assert verdicts(bench.run(looker, timeout=1.5)) == [True]
    assert "--reuse-worker imports it once" in bench.console.export_text()


def test_what_code_leaves_open_is_written_as_at_the_end_of_a_script(bench, capsys):
    head = "import atexit\n_log = open('log', 'a')\natexit.register(_log.write, 'end ')\n"
    colours(bench, 1, f"{head}{LOOK}    _log.write('call ')\n    print('藍', end='')")
    bench.run(looker)
    assert Path("log").read_text() == "end call end "
    assert "藍" in capsys.readouterr().err


def test_a_compressed_file_and_a_pools_work_are_finished(bench):
    head = "import gzip, time, concurrent.futures as f\n"
    head += "_log, _pool = gzip.open('log.gz', 'at'), f.ThreadPoolExecutor()\n"
    colours(bench, 2, f"{head}{LOOK}    _pool.submit(lambda: time.sleep(0.3) or _log.write('x'))")
    bench.run(looker)
    assert gzip.decompress(Path("log.gz").read_bytes()) == b"xx"


# A child, and a daemon in a session of its own whose parent has gone.
STARTS = (
    "open('pids', 'a').write(f'{os.getpid()} ' + subprocess.check_output("
    "'setsid sleep 3600 >/dev/null & echo $!', shell=True, text=True)"
    " + str(subprocess.Popen(['sleep', '3600']).pid) + ' '); tempfile.mkdtemp(); "
)


@pytest.mark.parametrize("forks", [True, False], ids=["forked", "spawned"])
def test_an_episodes_processes_end_with_it(bench, monkeypatch, forks):
    if not forks:
        starter = workers._Spawner()
        monkeypatch.setattr(workers, "_starter", lambda process: starter)
    colours(bench, 2, on_item_1(STARTS + REGEX))
    assert verdicts(bench.run(looker, timeout=1.5)) == [True, False]
    pids = Path("pids").read_text().split()
    assert (len(pids), [pid for pid in pids if is_running(int(pid))]) == (3, [])


def test_nothing_is_left_after_the_harness_is_killed(bench):
    colours(bench, 2, on_item_1(f"{STARTS}open('ready', 'w').write('x'); {REGEX}"))
    bench.server.chat = looker
    os.mkfifo("ready")
    (temporary := bench.folder / "temporary").mkdir()
    variables = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(bench.command("-p", "react", "--no-checkup"), env=variables) as process:
        Path("ready").read_text()
        started = psutil.Process(process.pid).children(recursive=True)
        assert (len(started), len(list(temporary.iterdir()))) == (4, 1)
        process.kill()
    for child in started:
        while is_running(child.pid):
            threading.Event().wait(0.05)
    assert list(temporary.iterdir()) == []


def test_many_episodes_leave_no_process_thread_or_descriptor(bench):
    def held():
        me = psutil.Process()
        [server] = (child for child in me.children() if "fork_server" in " ".join(child.cmdline()))
        return me.num_fds(), me.num_threads(), server.num_fds(), len(server.children())

    bench.run(patterns="direct")
    before = held()
    bench.tasks(20)
    bench.run(patterns="direct", concurrency=2, out="many")
    # A connection or a thread of the fake server may still be closing.
    assert all(now - then < 10 for now, then in zip(held(), before, strict=True))
    assert held()[2:] == before[2:]


def test_a_new_fork_server_replaces_one_that_was_killed(bench):
    def kill_server(body):
        if len(bench.server.requests) == 1:
            for child in psutil.Process().children():
                if "fork_server" in " ".join(child.cmdline()):
                    child.kill()
            bench.server.closing.wait()
        return competent(body)

    bench.tasks(2)
    records = bench.run(kill_server, patterns="direct")
    assert [(r.failure, r.correct) for r in records] == [("machine", None), (None, True)]


def test_a_script_with_no_main_guard_runs_once(bench):
    settings = {"suites": "sums", "patterns": "direct", "models": "fake", "checkup": False}
    settings["hosts"] = bench.server.url
    Path("script.py").write_text(f"import patternbench\nprint(patternbench.run(**{settings}))")
    printed = subprocess.check_output([sys.executable, "script.py"], text=True)
    assert (len(printed.splitlines()), len(bench.server.requests)) == (1, 1)
