import gc
import os
import signal
from uuid import uuid4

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


@pytest.fixture(autouse=True)
def own_cache(request, tmp_path_factory, monkeypatch):
    """Keep check-ups out of the developer's cache. Live tests want its models."""
    if not request.node.get_closest_marker("live"):
        folder = tmp_path_factory.getbasetemp() / "caches" / uuid4().hex
        monkeypatch.setenv("PATTERNBENCH_CACHE", str(folder))


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("patternbench.servers.chat.BACK_OFF_S", (0, 0, 0))
    with FakeOllama(competent) as server:
        yield Bench(tmp_path, server)
