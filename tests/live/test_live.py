"""Every pattern and protocol on a real server and model. A tiny model's accuracy is no concern."""

from pathlib import Path

import httpx
import pytest
from rich.console import Console

import patternbench
from patternbench.records.settings import Settings
from patternbench.records.store import read_episodes, read_manifest
from patternbench.servers.ollama.launch import find_or_start
from patternbench.servers.ollama.models import ensure_model

pytestmark = pytest.mark.live

MODEL = "hf:HuggingFaceTB/SmolLM2-360M-Instruct"
# Its prompts are short, since reading them is most of the time on a CPU.
SUMS = Path(__file__).with_name("sums")
PROTOCOLS = ["native", "json", "text"]
# Like llama3.2's, it shows the tools only while the last message is the user's.
FORGETFUL = """\
{{ range $i, $message := .Messages }}<|im_start|>{{ .Role }}
{{ if and $.Tools (eq .Role "user") (eq (len (slice $.Messages $i)) 1) }}Tools:
{{ range $.Tools }}{{ . }}{{ end }}
{{ end }}{{ .Content }}
{{- range .ToolCalls }}{"name": "{{ .Function.Name }}", "parameters": {{ .Function.Arguments }}}
{{- end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""


def run(out, **settings):
    return patternbench.run(limit=1, out=out, **{"models": MODEL, "suites": SUMS} | settings)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    small = {"options": {"num_ctx": 2048, "num_predict": 64}, "budget": {"model_calls": 3}}
    return run(tmp_path_factory.mktemp("live"), protocols=PROTOCOLS, **small)


def test_every_arm_has_one_episode_with_a_verdict(folder):
    records = list(read_episodes(folder))
    arms = [(pattern, protocol) for pattern in Settings().patterns for protocol in PROTOCOLS]
    assert sorted((r.pattern, r.protocol) for r in records) == sorted(arms)
    assert [r.error for r in records if r.correct is None or r.outcome == "pattern_error"] == []


def test_replies_carry_the_servers_counts_and_times(folder):
    for record in read_episodes(folder):
        calls = [step for step in record.steps if step.kind == "model"]
        assert 1 <= len(calls) == record.model_calls <= 3
        for step in calls:
            assert step.error or (step.input_tokens > 20 and step.output_tokens and step.prefill_s)
        if not any(step.error for step in calls):
            assert record.input_tokens == sum(step.input_tokens for step in calls)


def test_a_grammar_yields_readable_replies(folder):
    held = [
        step
        for record in read_episodes(folder)
        for step in record.steps
        if step.kind == "model" and (record.protocol, record.pattern) == ("json", "react")
    ]
    assert held
    assert all(step.content.lstrip().startswith("{") for step in held)


def test_the_manifest_pins_the_model(folder):
    model = read_manifest(folder).models[MODEL]
    assert (len(model.digest), model.quantization, model.context_size) == (64, "Q8_0", 2048)


def test_a_weak_model_passes_its_checkup(folder):
    manifest = read_manifest(folder)
    found = manifest.checkups[MODEL]
    assert (found.tools_after_result, found.schema_binds, found.overflow_refused) == (True,) * 3
    assert (found.system_in_prompt, found.any_role_order, found.several_calls) == (True,) * 3
    assert manifest.warnings == []


def test_the_checkup_catches_a_template_that_drops_the_tools(tmp_path):
    name, console = "patternbench/test/forgetful", Console()
    with find_or_start(None, console) as server:
        recipe = {"from": ensure_model(server, MODEL, console), "template": FORGETFUL}
        server.create(name, recipe, lambda line: None)
        try:
            given = {"models": name, "hosts": server.url, "patterns": "direct", "num_ctx": 2048}
            manifest = read_manifest(run(tmp_path, **given, options={"num_predict": 16}))
        finally:
            httpx.request(
                "DELETE", f"{server.url}/api/delete", json={"model": name}, trust_env=False
            )
    found = manifest.checkups[name]
    assert (found.tools_in_prompt, found.tools_after_result) == (True, False)
    assert manifest.plans[0].arms[0].protocol == "json"


def test_an_overflow_is_reported_and_not_truncated(tmp_path):
    [record] = read_episodes(
        run(tmp_path, suites="directory:dev", patterns="react", num_ctx=128, checkup=False)
    )
    assert (record.outcome, record.correct) == ("context_overflow", False)
