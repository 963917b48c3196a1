"""What is published of the study is what its stored runs give."""

import json
import re
from pathlib import Path

import pytest

from patternbench import load_runs
from patternbench.analysis import Findings
from patternbench.records.settings import load_settings
from patternbench.report import exports
from patternbench.report.advice import advise

ROOT = Path(__file__).parents[1]
STUDY = ROOT / "runs/study"


@pytest.fixture(scope="module")
def findings():
    return Findings(load_runs(STUDY / "smollm2"))


def rounded(text):
    """The last digits of a float vary with the machine."""
    return json.loads(text, parse_float=lambda number: float(f"{float(number):.6g}"))


def test_the_report_is_current(monkeypatch):
    monkeypatch.chdir(ROOT)  # A warning names the run as `make study-report` does.
    findings = Findings(load_runs("runs/study/smollm2"))
    published = (ROOT / "reports/study/summary.json").read_text("utf-8")
    rebuilt = exports.to_json(exports.summary(findings))
    assert rounded(published) == rounded(rebuilt), "run `make study-report`"


def test_the_readme_quotes_the_recommendation(findings):
    quoted = " ".join(re.findall(r"^> (.*)", (ROOT / "README.md").read_text("utf-8"), re.MULTILINE))
    assert quoted
    assert " ".join(advise(findings)).startswith(quoted)


def test_the_page_counts_the_right_answers(findings):
    page = (ROOT / "docs/measurements.md").read_text("utf-8")
    rows = re.findall(r"^\| `([a-z-]+)` \|((?: \d+ \|)+)$", page.split("\n## ")[1], re.MULTILINE)
    right = findings.runs.episodes.groupby(["pattern", "suite"])["correct"].sum().unstack()
    right = right.assign(all=right.sum(axis="columns")).T.to_dict("list")
    assert {name: [*map(int, re.findall(r"\d+", counts))] for name, counts in rows} == right


def test_the_page_counts_the_tuned_answers(findings):
    page = (ROOT / "docs/measurements.md").read_text("utf-8").split("\n## ")[2]
    rows = re.findall(r"^\| `([a-z-]+)` \| .* \| (\d+) \| (\d+) \|$", page, re.MULTILINE)
    untuned = findings.runs.episodes.query("suite == 'travel'")
    tuned = load_runs(STUDY / "tuned/travel").episodes
    assert set(tuned["task_hash"]) == set(untuned["task_hash"])
    before, after = (one.groupby("pattern")["correct"].sum() for one in (untuned, tuned))
    assert [f"{name}-tuned" for name, _, _ in rows] == list(after.index)
    for name, *counts in rows:
        assert [*map(int, counts)] == [before[name], after[f"{name}-tuned"]]


def test_the_settings_repeat_the_run(findings):
    settings, episodes = load_settings(STUDY / "bench.toml"), findings.runs.episodes
    assert not findings.runs.missing
    assert set(episodes["pattern"]) == set(settings.patterns)
    assert set(episodes["model"]) == set(settings.models)
    sizes = dict.fromkeys(settings.suites, settings.limit)
    for _, arm in episodes.groupby("arm"):
        assert arm.groupby("suite").size().to_dict() == sizes
    for manifest in findings.runs.manifests:
        for name in ("seed", "options", "budget"):
            assert getattr(manifest, name) == getattr(settings, name)
