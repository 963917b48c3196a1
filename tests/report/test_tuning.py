"""Runs whose servers were tuned differently, in one report."""

import pytest
from made_runs import episode, write_run

from patternbench import load_runs
from patternbench.analysis import Findings
from patternbench.records.episode import ModelStep
from patternbench.records.manifest import ServerInfo
from patternbench.report.charts import draw_charts
from patternbench.report.notes import notes

TUNED = {"OLLAMA_NEW_ENGINE": "1", "OLLAMA_NUM_PARALLEL": "4", "OLLAMA_MULTIUSER_CACHE": "1"}


def run(path, model, tuning, prefill=1, version="0.24.0"):
    steps = [ModelStep(role="agent", prefill_s=prefill, decode_s=2)]
    records = [episode(model=model, steps=steps, latency_s=prefill + 2)]
    return write_run(path, records, server=ServerInfo(version=version, tuning=tuning))


@pytest.mark.parametrize("other", [TUNED, {}])
def test_latency_has_a_frontier_only_under_the_same_tuning(tmp_path, other):
    found = Findings(load_runs(run(tmp_path / "a", "a", TUNED), run(tmp_path / "b", "b", other)))
    axes = next(axes for stem, axes in draw_charts(found) if stem == "accuracy-vs-latency")
    assert any(line.get_gid() == "frontier" for line in axes.lines) == (other == TUNED)
    assert any("different tuning" in note for note in notes(found)) == (other != TUNED)
    assert [arm.label for arm in found.arms] == ["react · a", "react · b"]


@pytest.mark.parametrize(
    ("change", "labels"),
    [
        ({"OLLAMA_NUM_PARALLEL": "2"}, ["react"]),
        ({"OLLAMA_NEW_ENGINE": "0"}, ["react (engine default)", "react (engine new)"]),
        ({"OLLAMA_KV_CACHE_TYPE": "q4_0"}, ["react (KV cache default)", "react (KV cache q4_0)"]),
    ],
)
def test_tuning_that_changes_answers_is_not_pooled(tmp_path, change, labels):
    runs = load_runs(run(tmp_path / "a", "m", TUNED), run(tmp_path / "b", "m", TUNED | change))
    assert runs.arms["arm"].tolist() == labels


@pytest.mark.parametrize(
    ("tuning", "said"),
    [
        ({}, "in b. The server dropped"),
        (TUNED | {"OLLAMA_NUM_PARALLEL": "1"}, "in b. The server dropped"),
        (None, "in b. With one slot"),
    ],
)
def test_slow_prompts_get_their_own_runs_share_and_cause(tmp_path, tuning, said):
    runs = load_runs(run(tmp_path / "a", "a", TUNED), run(tmp_path / "b", "b", tuning, 8))
    [note] = (note for note in notes(Findings(runs)) if "Reading prompts" in note)
    assert note.startswith(f"Reading prompts took 80% of model time {said}")


def test_a_server_that_keeps_prompts_is_not_blamed(tmp_path):
    found = Findings(load_runs(run(tmp_path, "m", {}, 8, "0.30.1")))
    assert "80% of model time. More tasks" in " ".join(notes(found))
