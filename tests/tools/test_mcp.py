import getpass
import shlex
import shutil
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import pytest
from bench import call, competent, script

from patternbench.errors import InputError
from patternbench.tools.mcp import McpServer

SHOP = Path(__file__).with_name("mcp_shop.py")
STDIO = shlex.join([sys.executable, str(SHOP), "--key=s3cret"])


@pytest.fixture
def bench(bench, monkeypatch):
    (bench.suite / "tools.py").unlink()
    monkeypatch.setenv("SHOP_TOKEN", "s3cret")
    return bench


@contextmanager
def serving(kind, path):
    with subprocess.Popen([sys.executable, SHOP, kind], stdout=subprocess.PIPE) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/{path}#token-env=SHOP_TOKEN"
        finally:
            process.kill()


def first(reply):
    """A model that gives this reply once, and is competent from then on."""
    queue = [reply]
    return lambda body: queue.pop() if queue else competent(body)


def check_calls(bench, spec):
    calls = [
        call("add", a=40, b="2"),
        call("cities", config="高雄"),
        call("add", a="many", b=2),
        call("misbehave", how="refuse"),
    ]
    record = bench.one(*calls, "42", mcp=spec, out="calls")
    steps = [step for step in record.steps if step.kind == "tool"]
    assert [step.error for step in steps] == [None, None, "tool_error", "tool_error"]
    assert [step.content for step in steps[:2]] == ["42", '["台北", "高雄"]']
    assert "no such way" in steps[3].content
    assert record.correct
    stored = "".join(path.read_text("utf-8") for path in Path("calls").glob("*.json*"))
    assert "MCP server 1" in stored
    for private in ("s3cret", str(SHOP.parent), str(Path.home()), f"/{getpass.getuser()}/"):
        assert private not in stored


def test_stdio(bench):
    check_calls(bench, STDIO)


def test_sse(bench):
    with serving("sse", "sse") as url:
        check_calls(bench, url)


def test_http_and_its_failures(bench):
    with serving("http", "mcp") as url:
        check_calls(bench, url)
        with pytest.raises(InputError, match=r"HTTP 401\. To send a token"):
            McpServer(url.partition("#")[0], Path())

        def outage(body):
            Path("outage").touch()
            return competent(body)

        [record] = bench.run(outage, mcp=url)
        assert (record.outcome, record.correct) == ("server_error", None)
        Path("outage").unlink()

        bench.tasks(3)
        records = bench.run(script(call("misbehave", how="die")), mcp=url)
        assert [record.outcome for record in records] == ["server_error"] * 3
        assert sorted(record.failure for record in records) == [*["setup_failed"] * 2, "tool_lost"]
        assert "could not connect" in "".join(record.error for record in records)
        assert "were lost" in bench.result.problem


def test_a_death_is_not_scored_and_is_retried(bench):
    bench.tasks(2)
    lost, after = bench.run(first(call("misbehave", how="die")), mcp=STDIO)
    assert (lost.outcome, lost.failure, lost.correct) == ("server_error", "tool_lost", None)
    assert after.steps[1].content == "42"
    assert [record.correct for record in bench.run(mcp=STDIO)] == [True, True]


def test_a_hang_costs_one_episode_and_leaves_no_process(bench):
    bench.tasks(2)
    hung, after = bench.run(first(call("misbehave", how="hang")), mcp=STDIO, timeout=2)
    assert hung.outcome == "timeout"
    assert after.steps[1].content == "42"
    pid = int(Path("hung").read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


COUNTER = """
from mcp.server.mcpserver import MCPServer
server, calls = MCPServer("counter"), []
@server.tool()
def count() -> int:
    "Count."
    calls.append(1)
    return len(calls)
server.run()
"""


@pytest.mark.parametrize(("reuse", "counts"), [(False, ["1", "1"]), (True, ["1", "2"])])
def test_each_episode_has_a_new_server_unless_workers_are_reused(bench, reuse, counts):
    Path("counter.py").write_text(COUNTER)
    bench.tasks(2)
    chat = script(call("count"), "42", call("count"), "42")
    records = bench.run(chat, mcp=shlex.join([sys.executable, "counter.py"]), reuse_worker=reuse)
    assert [record.steps[1].content for record in records] == counts


def test_a_server_that_outlives_an_episode_is_started_again_once_it_has_died(bench):
    bench.tasks(2)
    records = bench.run(first(call("misbehave", how="die")), mcp=STDIO, reuse_worker=True)
    assert [record.correct for record in records] == [None, True]


def test_the_hash_follows_the_script_and_not_its_place(tmp_path):
    def hashed(name, extra):
        with Path(shutil.copy(SHOP, tmp_path / name)).open("a") as file:
            file.write(extra)
        with closing(
            McpServer(shlex.join([sys.executable, str(tmp_path / name)]), Path())
        ) as server:
            return server.hash

    assert hashed("a.py", "") == hashed("b.py", "") != hashed("a.py", "# edited\n")
    hashes = set()
    for rate in "12":
        (tmp_path / "rates.py").write_text(f"RATE = {rate}")
        hashes.add(hashed("a.py", "import rates\n"))
    assert len(hashes) == 2


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("", "give a command or a URL"),
        ("server 'open", "no closing quotation"),
        ("KEY=s3cret server", "no shell"),
        ("./absent s3cret", "absent: No such file"),
        (shlex.join([sys.executable, "-c", "1/0", "s3cret"]), "ZeroDivisionError"),
    ],
)
def test_a_server_that_cannot_start_is_explained(spec, message):
    with pytest.raises(InputError, match=message) as caught:
        McpServer(spec, Path())
    assert "s3cret" not in str(caught.value)


def test_a_silent_server_is_given_up(monkeypatch):
    monkeypatch.setattr("patternbench.tools.mcp.START_S", 0.2)
    with pytest.raises(InputError, match="no answer within"):
        McpServer(shlex.join([sys.executable, "-c", "import sys; sys.stdin.read()"]), Path())


def test_a_run_is_not_continued_with_other_arguments_to_its_server(bench):
    bench.tasks(1)
    bench.run(script("42"), patterns="direct", mcp=[f"{STDIO} --shop=north"])
    with pytest.raises(InputError, match="--mcp changed"):
        bench.run(script("42"), patterns="direct", mcp=[f"{STDIO} --shop=south"])
