import io
import socket

import pytest
from rich.console import Console

from patternbench.servers.ollama import launch, tuning


@pytest.fixture
def dead_url():
    """A port of our own on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path, dead_url):
    """Keep tests away from the developer's own Ollama and cache."""
    monkeypatch.setattr(launch, "LOCAL", dead_url)
    monkeypatch.setenv("PATTERNBENCH_CACHE", str(tmp_path / "cache"))
    for name in ("OLLAMA_HOST", *tuning.TUNABLE):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def console():
    return Console(file=io.StringIO(), width=200)
