"""Every pattern and protocol on a real server and model. A tiny model's accuracy is no concern."""

import pytest

import patternbench
from patternbench.records.store import read_episodes, read_manifest
from patternbench.settings import Settings

pytestmark = pytest.mark.live

MODEL = "hf:HuggingFaceTB/SmolLM2-360M-Instruct"
PROTOCOLS = ["native", "json", "text"]


def run(out, **settings):
    return patternbench.run(suites="directory:dev", models=MODEL, limit=1, out=out, **settings)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    small = {"options": {"num_ctx": 2048, "num_predict": 128}, "budget": {"model_calls": 5}}
    return run(tmp_path_factory.mktemp("live"), protocols=PROTOCOLS, **small)


def test_every_arm_has_one_episode_with_a_verdict(folder):
    records = list(read_episodes(folder))
    arms = [(pattern, protocol) for pattern in Settings().patterns for protocol in PROTOCOLS]
    assert sorted((r.pattern, r.protocol) for r in records) == sorted(arms)
    assert [r.error for r in records if r.correct is None or r.outcome == "pattern_error"] == []


def test_replies_carry_the_servers_counts_and_times(folder):
    for record in read_episodes(folder):
        calls = [step for step in record.steps if step.kind == "model"]
        assert 1 <= len(calls) == record.model_calls <= 5
        for step in calls:
            assert step.error or (step.input_tokens > 50 and step.output_tokens and step.prefill_s)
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


def test_an_overflow_is_reported_and_not_truncated(tmp_path):
    [record] = read_episodes(run(tmp_path, patterns="react", options={"num_ctx": 128}))
    assert (record.outcome, record.correct) == ("context_overflow", False)
