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


def section(title):
    page = (ROOT / "docs/measurements.md").read_text("utf-8")
    return page.split(f"\n## {title}\n")[1].split("\n## ")[0]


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
    rows = re.findall(r"^\| `([a-z-]+)` \|((?: \d+ \|)+)$", section("The study"), re.MULTILINE)
    right = findings.runs.episodes.groupby(["pattern", "suite"])["correct"].sum().unstack()
    right = right.assign(all=right.sum(axis="columns")).T.to_dict("list")
    assert {name: [*map(int, re.findall(r"\d+", counts))] for name, counts in rows} == right


def test_the_page_gives_the_second_models_figures(findings):
    episodes = load_runs(STUDY / "smollm3").episodes
    first = findings.runs.episodes.query("suite == 'directory'")
    assert set(episodes["task_hash"]) == set(first["task_hash"])
    for name, own in episodes.groupby("pattern"):
        seconds = own["latency_s"].median()
        tokens = (own["input_tokens"] + own["output_tokens"]).mean()
        row = f"| `{name}` | {own['correct'].sum()} | {seconds:.0f} | {tokens:,.0f} |"
        assert row in section("A second model")


def test_the_page_counts_the_tuned_answers(findings):
    row = r"^\| `([a-z-]+)` \| `(\w+)` \| .* \| (\d+) \| (\d+) \|$"
    stored = set()
    for file in (STUDY / "tuned").glob("*.toml"):
        untuned = findings.runs.episodes.query("suite == @file.stem")
        tuned = load_runs(file.with_suffix("")).episodes
        assert set(tuned["task_hash"]) == set(untuned["task_hash"])
        before, after = (one.groupby("pattern")["correct"].sum() for one in (untuned, tuned))
        for name, variant in load_settings(file).variants.items():
            stored.add((variant.pattern, file.stem, str(before[variant.pattern]), str(after[name])))
    assert stored
    assert set(re.findall(row, section("Tuning"), re.MULTILINE)) == stored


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
