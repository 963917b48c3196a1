import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import fake_ollama
import psutil
import pytest
from fake_ollama import FakeOllama

from patternbench.errors import IncompleteError, InputError
from patternbench.job.connect import open_server
from patternbench.records.manifest import Options
from patternbench.servers.ollama import launch
from patternbench.servers.ollama.launch import find_or_start, find_server

PROGRAM = f"""#!{sys.executable}
import json, os, subprocess, sys, time
sys.path.insert(0, {str(Path(fake_ollama.__file__).parent)!r})
from fake_ollama import FakeOllama
runner = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
with open(sys.argv[0] + ".json", "w") as file:
    settings = {{k: v for k, v in os.environ.items() if k.startswith("OLLAMA_")}}
    json.dump({{"pids": [os.getppid(), os.getpid(), runner.pid], "env": settings}}, file)
fake = FakeOllama(port=int(os.environ["OLLAMA_HOST"].rpartition(":")[2]))
fake.facts = {{"general.architecture": os.environ.get("ARCHITECTURE", "llama")}}
with fake:
    time.sleep(120)
"""

HARNESS = """
import sys, time
from patternbench.servers.ollama.launch import private_server
with private_server(sys.argv[1]) as server:
    try:
        print("ready", flush=True)
        time.sleep(120)
    except KeyboardInterrupt:
        time.sleep(0.3)
        print(server.responds())
"""


@pytest.fixture
def program(tmp_path, monkeypatch):
    path = tmp_path / "ollama"
    path.write_text(PROGRAM)
    path.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    return path


def started(program):
    return json.loads(program.with_suffix(".json").read_text())


def survivors(program):
    def alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    for _ in range(600):
        if not (left := list(filter(alive, started(program)["pids"]))):
            break
        time.sleep(0.05)
    return left


def test_the_flag_beats_the_variable_which_beats_a_local_server(monkeypatch):
    assert find_server(None) is None
    with FakeOllama() as flag, FakeOllama() as variable, FakeOllama() as local:
        monkeypatch.setattr(launch, "LOCAL", local.url)
        assert find_server(None).url == local.url
        monkeypatch.setenv("OLLAMA_HOST", f"0.0.0.0:{variable.port}")
        assert find_server(None).url == variable.url
        assert find_server(flag.url).url == flag.url
        assert find_server(flag.url).info().tuning is None


def test_a_named_host_is_never_swapped(monkeypatch, console, dead_url):
    with FakeOllama() as local:
        monkeypatch.setattr(launch, "LOCAL", local.url)
        with pytest.raises(IncompleteError, match=dead_url), find_or_start(dead_url, console):
            pass
        monkeypatch.setenv("OLLAMA_HOST", dead_url)
        with pytest.raises(IncompleteError, match=dead_url), find_or_start(None, console):
            pass
        monkeypatch.setenv("OLLAMA_HOST", "box:port")
        with pytest.raises(InputError, match="OLLAMA_HOST"):
            find_server(None)


@pytest.mark.parametrize(("architecture", "engine"), [("llama", "1"), ("smollm3", None)])
def test_a_private_server_is_tuned_where_safe_and_stops_with_its_runners(
    program, console, monkeypatch, architecture, engine
):
    monkeypatch.setenv("ARCHITECTURE", architecture)
    with open_server(None, console) as private:
        private.fetch("fake")
        private.tune([["fake"]], Options(), 1)
        tuning = private.identify().tuning
    environment = started(program)["env"]
    assert tuning.get("OLLAMA_NEW_ENGINE") == environment.get("OLLAMA_MULTIUSER_CACHE") == engine
    assert tuning.items() <= environment.items()
    assert environment["OLLAMA_MODELS"] == str(launch.model_store())
    assert environment["OLLAMA_NO_CLOUD"] == "1"
    assert survivors(program) == []


def test_a_crashed_server_leaves_no_runner(program, console):
    with find_or_start(None, console):
        os.kill(started(program)["pids"][1], signal.SIGKILL)
    assert survivors(program) == []


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_the_server_ends_after_the_harness_however_that_ends(program, name):
    harness = subprocess.Popen(
        [sys.executable, "-c", HARNESS, program],
        stdout=subprocess.PIPE,
        start_new_session=True,
        # A shell ignores SIGINT in its background jobs.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert harness.stdout.readline() == b"ready\n"
    os.killpg(harness.pid, getattr(signal, name))
    assert harness.communicate()[0] == (b"True\n" if name == "SIGINT" else b"")
    assert survivors(program) == []


def test_a_server_that_cannot_start_is_quoted(program, console):
    program.write_text("#!/bin/sh\necho 'Error: bad driver' >&2\nexit 1\n")
    with pytest.raises(IncompleteError, match="bad driver"), find_or_start(None, console):
        pass


def test_a_failed_installation_is_not_trusted(monkeypatch, tmp_path, console):
    async def fail(prefix, console):
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin/ollama").touch(0o755)
        raise RuntimeError("connection lost")

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(launch, "_install", fail)
    with pytest.raises(IncompleteError, match="connection lost"):
        launch.ensure_program(console)
    assert launch.find_program() is None
