"""A real Ray cluster of two nodes on loopback, each with a fake Ollama of its own."""

import socket
from tempfile import TemporaryDirectory

import pytest
from bench import competent
from fake_ollama import FakeOllama

from patternbench.errors import InputError
from patternbench.records.settings import load_settings
from patternbench.records.store import read_episodes
from patternbench.servers import ServerLost

DIES_ONCE = """
import os, pathlib, signal
from patternbench import load_pattern

react = load_pattern("react")

async def solve(question, episode):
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


def test_a_killed_worker_loses_no_episode_and_doubles_none(bench, cluster):
    address, other = cluster
    bench.tasks(12)
    chosen = {"patterns": [bench.pattern(DIES_ONCE), "rewoo"]}
    bench.run(ray=address, hosts=None, **chosen)
    records = sorted(read_episodes(bench.out), key=lambda record: record.key)
    assert (bench.folder / "killed").exists()
    assert (len(records), bench.result.problem) == (24, None)
    assert len(bench.server.requests) + len(other.requests) > 2 * 24
    assert {r.host.rpartition(":")[2] for r in records} == {str(bench.server.port), str(other.port)}

    here = sorted(bench.run(out="here", **chosen), key=lambda record: record.key)
    times = {"host": True, "latency_s": True, "waiting_s": True}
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


def test_a_node_sends_back_the_time_outs_that_a_hung_server_caused(bench, monkeypatch):
    from patternbench.executors.ray import JobSpec, NodeEvents, NodeRunner

    def hang(body):
        bench.server.closing.wait()
        return competent(body)

    bench.tasks(3)
    keys = [record.key for record in bench.run(competent, timeout=1)]
    bench.server.chat = hang
    monkeypatch.chdir(bench.folder)
    monkeypatch.setattr("ray.util.get_node_ip_address", lambda: "127.0.0.1")
    chosen = {"suites": bench.suite, "patterns": "react", "models": "fake", "timeout": 1}
    node = NodeRunner(JobSpec(load_settings(hosts=bench.server.url, **chosen), bench.folder))
    written = NodeEvents()
    for key in keys[:2]:
        node.run(key).send_to(written)
    last = node.run(keys[2])
    with pytest.raises(ServerLost, match="3 episodes in a row"):
        last.send_to(written)
    latest = {record.key: record.outcome for record in written.records}
    assert latest == dict.fromkeys(keys, "server_error")
