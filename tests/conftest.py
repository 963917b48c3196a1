import signal

import pytest
from bench import Bench, competent
from fake_ollama import FakeOllama

# A shell's background job ignores Ctrl-C, and so would every process that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in ("episode.model", "servers.ollama"):
        monkeypatch.setattr(f"patternbench.{module}.BACK_OFF_S", (0, 0, 0))
    with FakeOllama(competent) as server:
        yield Bench(tmp_path, server)
