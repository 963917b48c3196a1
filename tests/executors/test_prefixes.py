import shutil
import time

import pytest
from bench import competent

from patternbench.records.episode import COLD
from patternbench.servers.ollama import OllamaServer

EXAMPLE = """
[[examples]]
question = "What is 1 plus 2?"
answer = "3"
calls = [{ thought = "Add.", tool = "add", arguments = { a = 1, b = 2 }, result = "3" }]
"""
OWN = """
from uuid import uuid4

async def solve(question, episode):
    return (await episode.model.ainvoke([("system", {system}), ("user", question)])).text
"""


@pytest.mark.parametrize("protocol", ["native", "text"])
def test_each_roles_fixed_prompt_is_read_once_before_its_first_call(bench, protocol):
    bench.server.version = "0.33.0"
    with (bench.suite / "suite.toml").open("a") as file:
        file.write(EXAMPLE)
    bench.tasks(2)
    records = bench.run(patterns=["plan-execute", "rewoo"], protocols=protocol, reuse_worker=True)
    assert all(record.correct and record.alone_and_warm for record in records)
    assert sum(record.model_calls for record in records) == len(bench.server.requests)
    firsts = {}
    for body in bench.server.requests:
        firsts.setdefault(body["messages"][0]["content"], body)
    assert len(firsts) == 5
    for warm_up, first in zip(bench.server.prefixes, firsts.values(), strict=True):
        assert warm_up["messages"][:-1] == first["messages"][:-1]
        assert warm_up.get("tools") == first.get("tools")
        assert warm_up["options"]["num_ctx"] == first["options"]["num_ctx"]
        assert warm_up["options"]["num_predict"] == 1
        assert "40" not in str(warm_up["messages"])


def test_where_roles_evict_each_other_only_the_first_is_warmed(bench):
    bench.tasks(2)
    bench.run(patterns="rewoo", reuse_worker=True)
    systems = [body["messages"][0]["content"][:8] for body in bench.server.prefixes]
    assert systems == ["Plan eve"] * 2


def test_a_slow_warm_up_is_not_on_the_clock(bench, monkeypatch):
    def slow(name, body, generate=bench.server._generate):
        if len(body["messages"]) > 1 and body["messages"][-1]["content"] == "Hi":
            time.sleep(2.5)
        return generate(name, body)

    monkeypatch.setattr(bench.server, "_generate", slow)
    assert bench.one(patterns="direct", timeout=2).correct


@pytest.mark.parametrize(("system", "warm_ups"), [('"Be brief."', 1), ("uuid4().hex", 0)])
def test_a_users_prompt_is_warmed_only_once_it_is_seen_to_be_fixed(
    bench, monkeypatch, system, warm_ups
):
    monkeypatch.setattr(OllamaServer, "tune", lambda *_: None)
    bench.tasks(2)
    own = bench.pattern(OWN.format(system=system))
    first, second = bench.run(competent, patterns=own)
    assert (first.flags, second.flags, bench.server.prefixes) == ([COLD], [], [])
    other = shutil.copytree(bench.suite, bench.folder / "other")
    records = bench.run(patterns=own, suites=[bench.suite, other], out="both")
    assert len(bench.server.prefixes) == warm_ups
    assert sum(COLD in record.flags for record in records) == 2 - warm_ups
