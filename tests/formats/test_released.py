"""What users stored with a release opens whole. The samples beside this file are never edited."""

import json
import tomllib
from contextlib import closing
from pathlib import Path

import pytest

from patternbench import load_runs, run
from patternbench.errors import IncompleteError
from patternbench.gate import gate
from patternbench.gate.baseline import read_baseline
from patternbench.records.settings import load_settings
from patternbench.records.store import read_episodes, read_manifest
from patternbench.records.task import Task
from patternbench.runner.rescore import rescore
from patternbench.suite import find_suite
from patternbench.tuning import history
from patternbench.tuning.split import TUNED_ON, question_key

VERSIONS = sorted(Path(__file__).parent.glob("[0-9]*"))


def holds(loaded, stored):
    """Whether all that was stored is there, beside any fields that were added since."""
    if isinstance(stored, dict):
        return all(key in loaded and holds(loaded[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(loaded) == len(stored) and all(map(holds, loaded, stored))
    return loaded == stored


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def sample(request):
    return request.param


@pytest.fixture
def runs(sample):
    found = [path.parent for path in sample.glob("*/manifest.json")]
    assert found
    return found


def test_a_run_opens_whole(runs):
    for folder in runs:
        stored = json.loads((folder / "manifest.json").read_bytes())
        assert holds(read_manifest(folder).model_dump(mode="json"), stored)
        episodes = lines(folder / "episodes.jsonl")
        assert holds([record.model_dump(mode="json") for record in read_episodes(folder)], episodes)
        assert load_runs(folder).episodes["correct"].tolist() == [e["correct"] for e in episodes]


def test_a_suite_opens_whole_and_keeps_its_hashes(sample):
    with closing(find_suite(str(sample / "suite"))) as suite:
        assert [task.answer for task in suite.tasks] == ["2.00", "120"]
        assert holds(suite.tasks[0].model_dump(), lines(sample / "suite/tasks.jsonl")[0])
        assert list(suite.suite_tools.specs) == ["quote", "sql"]
        # A hash that moved would cut a user's suite off from their runs and baselines.
        assert suite.info().model_dump() == json.loads((sample / "suite.json").read_bytes())


def test_settings_open_whole(sample):
    stored = tomllib.loads((sample / "bench.toml").read_text(encoding="utf-8"))
    stored |= {"suites": [str(sample / "suite")], "out": str(sample / stored["out"])}
    assert holds(
        load_settings(sample / "bench.toml").model_dump(mode="json", by_alias=True), stored
    )


def test_the_tables_of_settings_open_whole(sample):
    stored = tomllib.loads((sample / "shop.toml").read_text(encoding="utf-8"))
    assert holds(load_settings(sample / "shop.toml").model_dump(mode="json", by_alias=True), stored)


def test_a_suite_with_state_keeps_its_hashes(sample):
    with closing(find_suite(str(sample / "shop"))) as suite:
        assert holds(suite.tasks[0].model_dump(), lines(sample / "shop/tasks.jsonl")[0])
        assert suite.info() == read_manifest(sample / "shop-run").suites["shop"]


def test_a_baseline_opens_whole_and_passes_its_own_run(sample):
    path = sample / "shop-baseline.json"
    assert holds(read_baseline(path).model_dump(mode="json"), json.loads(path.read_bytes()))
    verdict = gate(sample / "shop-run", path, config=sample / "shop.toml")
    assert (verdict.passed, verdict.changes, len(verdict.arms)) == (True, [], 2)


def test_a_recording_whose_requests_have_changed_asks_to_be_recorded_again(sample, tmp_path):
    folder = sample / "regress"
    with pytest.raises(IncompleteError, match="run `patternbench record` again"):
        run(config=folder / "bench.toml", replay=folder / "run", out=tmp_path / "replay")


def test_a_real_models_run_is_gated_alike_before_and_after_a_rescore(sample, tmp_path):
    folder = sample / "regress"
    for stored in (folder / "run", rescore(folder / "run", out=tmp_path / "rescored").folder):
        verdict = gate(stored, folder / "baseline.json", config=folder / "bench.toml")
        assert str(verdict).count("50.0% to 50.0%") >= 3
        assert (verdict.changes, len(verdict.arms)) == ([], 4)


def test_a_run_keeps_its_verdicts_in_a_rescore_with_its_own_suite(sample, tmp_path):
    again = rescore(sample / "hotel-run", [str(sample / "hotel")], out=tmp_path / "rescored")
    assert (again.episodes, again.flips) == (len(lines(sample / "hotel-run/episodes.jsonl")), [])


def test_a_holdouts_history_still_names_its_questions(sample, monkeypatch):
    monkeypatch.setattr(history, "FILE", sample / "holdout.json")
    asked = ["What is 40 plus 2?", "台北分店的销售额是多少？"]
    keys = [question_key(Task(id="t", question=question, answer="1")) for question in asked]
    assert history.read_history() == dict(zip(keys, [2, TUNED_ON], strict=True))
