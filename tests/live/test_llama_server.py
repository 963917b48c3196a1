"""A real llama-server from conda-forge, on a GGUF file that we write."""

import asyncio
import json
import re
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
import rattler
from rich.console import Console

import patternbench
from patternbench.base.watchdog import stop_children, watched
from patternbench.episode.schemas import in_key_order
from patternbench.records.settings import Settings
from patternbench.records.store import read_episodes, read_manifest
from patternbench.servers.cache import cache
from patternbench.servers.checkup import SHAPE
from patternbench.servers.ollama.convert import write_gguf
from patternbench.servers.ollama.models import download

pytestmark = pytest.mark.live

PROTOCOLS = ["native", "json", "text"]


async def install(prefix):
    gateway = rattler.Gateway(cache_dir=cache() / "conda/index")
    machine = rattler.VirtualPackage.detect()
    packages = await rattler.solve(
        ["conda-forge"], ["llama.cpp >=9222 cpu*"], gateway=gateway, virtual_packages=machine
    )
    await rattler.install(
        packages, prefix, cache_dir=cache() / "conda/packages", show_progress=False
    )


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    prefix, model = cache() / "llama.cpp", tmp_path_factory.mktemp("gguf") / "tiny.gguf"
    if not (prefix / "bin/llama-server").exists():
        asyncio.run(install(prefix))
    write_gguf(download("HuggingFaceTB/SmolLM2-135M-Instruct", Console())[0].parent, model)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [prefix / "bin/llama-server", "-m", model, "--alias", "tiny", "--port", port]
    command += ["--ctx-size", 1024, "--parallel", 1]
    with subprocess.Popen(watched(list(map(str, command)))) as server:
        try:
            while not responds(f"http://127.0.0.1:{port}/health"):
                assert server.poll() is None
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            stop_children(server.pid)


def responds(url):
    with suppress(httpx.HTTPError):
        return httpx.get(url, trust_env=False).is_success
    return False


@pytest.fixture(scope="module")
def folder(host, tmp_path_factory):
    small = {"options": {"num_predict": 32}, "budget": {"model_calls": 2, "repairs": 0}}
    given = {"suites": Path(__file__).with_name("sums"), "out": tmp_path_factory.mktemp("llama")}
    return patternbench.run(hosts=host, protocols=PROTOCOLS, **given, **small)


def test_every_arm_has_a_verdict_and_the_servers_counts(folder):
    records = list(read_episodes(folder))
    arms = [(pattern, protocol) for pattern in Settings().patterns for protocol in PROTOCOLS]
    assert sorted((r.pattern, r.protocol) for r in records) == sorted(arms)
    assert [r.error for r in records if r.correct is None or r.outcome == "pattern_error"] == []
    for step in (step for record in records for step in record.steps if step.kind == "model"):
        assert step.error or (step.input_tokens > 20 and step.output_tokens and step.prefill_s)


def test_the_checkup_finds_that_the_models_own_template_has_no_tools(folder):
    manifest = read_manifest(folder)
    found = manifest.checkups["tiny"]
    assert (found.tools_in_prompt, found.schema_binds, found.overflow_refused) == (
        False,
        True,
        True,
    )
    assert (manifest.server.kind, manifest.models["tiny"].context_size) == ("openai", 1024)
    assert "protocol native" in manifest.warnings[0]


def test_the_converted_model_knows_a_fact(host):
    with patternbench.agent("direct", model="tiny", host=host, config={"checkup": False}) as agent:
        assert "Paris" in agent.invoke("What is the capital of France?")


STEPS = {"type": "array", "items": {"anyOf": [SHAPE]}, "minItems": 1, "maxItems": 1}
NESTED = {"type": "object", "properties": {"y": STEPS, "b": {"enum": [1]}}, "required": ["y", "b"]}


@pytest.mark.parametrize(("schema", "keys"), [(NESTED, "byaz"), (in_key_order(NESTED), "yzab")])
def test_keys_keep_their_order_though_they_are_sorted_as_ollama_does(host, schema, keys):
    shape = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
    body = {"messages": [{"role": "user", "content": "Hi"}], "response_format": shape}
    body = json.dumps(body | {"temperature": 0, "max_tokens": 80}, sort_keys=True)
    reply = httpx.post(f"{host}/chat/completions", content=body, timeout=300, trust_env=False)
    assert re.findall(r'"(\w)":', reply.json()["choices"][0]["message"]["content"]) == list(keys)
