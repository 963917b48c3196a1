import gc
import os
import signal

import pytest
from bench import Bench, competent
from fake_ollama import FakeOllama

# A shell's background job ignores Ctrl-C, and so would every process that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)
# As the command does, since collecting garbage would take a fifth of the time.
gc.set_threshold(50_000)


def pytest_xdist_auto_num_workers():
    # One more than the cores, since many tests wait for a deadline.
    return os.cpu_count() + 1


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in ("episode.model", "servers.ollama"):
        monkeypatch.setattr(f"patternbench.{module}.BACK_OFF_S", (0, 0, 0))
    with FakeOllama(competent) as server:
        yield Bench(tmp_path, server)
