"""A real Ray cluster of two nodes on loopback, each with a fake Ollama of its own."""

import socket
import sys
from tempfile import TemporaryDirectory

import pytest
from bench import competent
from fake_ollama import FakeOllama

from patternbench.errors import InputError
from patternbench.records.store import read_episodes, read_manifest

DIES_ONCE = """
import os, pathlib, signal, imported_here
from patternbench import load_pattern

react = load_pattern("react")

async def solve(question, episode):
    imported_here.calls.append(1)
    assert len(imported_here.calls) == 1
    answer = await react.solve(question, episode)
    with open("ran", "a") as log:
        log.write("x")
    if len(pathlib.Path("ran").read_text()) >= 4 and not os.path.exists("killed"):
        pathlib.Path("killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return answer
"""


@pytest.fixture
def cluster(bench, monkeypatch):
    with socket.socket() as closed, FakeOllama(competent) as other, TemporaryDirectory() as folder:
        closed.bind(("127.0.0.1", 0))
        environment = {
            # The way that Ray keeps to loopback on macOS and Windows.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_TMPDIR": folder,
            "HOME": folder,
            # Even with reporting off, Ray asks clouds' metadata addresses where it is.
            # A proxy that refuses keeps those requests on this machine.
            "http_proxy": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "https_proxy": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "no_proxy": "127.0.0.1,localhost",
        }
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        from ray.cluster_utils import Cluster

        nodes = Cluster()
        try:
            for server in (bench.server, other):
                monkeypatch.setenv("OLLAMA_HOST", server.url)
                nodes.add_node(num_cpus=1, include_dashboard=False, object_store_memory=80 * 2**20)
            assert nodes.address.startswith("127.0.0.1:")
            yield nodes.address, other
        finally:
            nodes.shutdown()


def test_episodes_on_nodes_are_as_here_and_a_killed_worker_costs_one(bench, cluster):
    address, other = cluster
    bench.tasks(12)
    (bench.folder / "imported_here.py").write_text("calls = []")
    chosen = {"patterns": [bench.pattern(DIES_ONCE), "rewoo"]}
    first = bench.run(ray=address, hosts=None, **chosen)
    assert {record.failure for record in first} == {None, "machine"}
    assert "imported_here" not in sys.modules
    assert list(read_manifest(bench.out).files["pattern mine"]) == ["imported_here.py"]
    records = sorted(bench.run(ray=address, hosts=None, **chosen), key=lambda record: record.key)
    assert sum(record.correct is True for record in read_episodes(bench.out)) == 24
    assert (len(records), bench.result.problem) == (24, None)
    assert len(bench.server.requests) + len(other.requests) > 2 * 24
    assert {r.host.rpartition(":")[2] for r in records} == {str(bench.server.port), str(other.port)}

    here = sorted(bench.run(out="here", **chosen), key=lambda record: record.key)
    # Each host's first episode is flagged as cold.
    times = dict.fromkeys(["host", "latency_s", "waiting_s", "flags"], True)
    times["steps"] = {"__all__": {"start_s", "duration_s"}}
    assert [r.model_dump(exclude=times) for r in records] == [
        r.model_dump(exclude=times) for r in here
    ]


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"ray": "auto", "models": None}, "needs models"), ({"ray": "local"}, "ray start --head")],
)
def test_what_ray_needs(bench, settings, words):
    with pytest.raises(InputError, match=words):
        bench.run(**settings)
