"""What is published of the study is what its stored run gives."""

import gzip
import json
import re
import shutil
from pathlib import Path

import pytest

from patternbench import load_runs
from patternbench.analysis import Findings
from patternbench.analysis.breakdown import SHAPES
from patternbench.report import exports
from patternbench.report.advice import advise
from patternbench.settings import load_settings

ROOT = Path(__file__).parents[1]
STUDY = ROOT / "runs/study"


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    run = tmp_path_factory.mktemp("study")
    shutil.copy(STUDY / "manifest.json", run)
    (run / "episodes.jsonl").write_bytes(
        gzip.decompress((STUDY / "episodes.jsonl.gz").read_bytes())
    )
    return Findings(load_runs(run))


def rounded(text):
    """The last digits of a float vary with the machine."""
    return json.loads(text, parse_float=lambda number: float(f"{float(number):.6g}"))


def test_the_report_is_current(findings):
    published = (ROOT / "reports/study/summary.json").read_text("utf-8")
    rebuilt = exports.to_json(exports.summary(findings))
    assert rounded(published) == rounded(rebuilt), "run `make study-report`"


def test_the_readme_quotes_the_recommendation(findings):
    quoted = " ".join(re.findall(r"^> (.*)", (ROOT / "README.md").read_text("utf-8"), re.MULTILINE))
    assert quoted
    assert " ".join(advise(findings)).startswith(quoted)


def test_it_has_sixty_tasks_of_every_shape(findings):
    assert findings.runs.tasks >= 60
    assert set(SHAPES) <= set(findings.runs.episodes["tags"].explode())


def test_the_run_is_whole_and_its_settings_repeat_it(findings):
    settings, [manifest] = load_settings(STUDY / "bench.toml"), findings.runs.manifests
    episodes = findings.runs.episodes
    assert not findings.runs.missing
    assert set(episodes["pattern"]) == set(settings.patterns)
    assert set(episodes["suite"]) == set(settings.suites)
    assert set(episodes["model"]) == set(settings.models)
    assert set(episodes.groupby(["arm", "suite"]).size()) == {settings.limit}
    for name in ("seed", "options", "budget"):
        assert getattr(manifest, name) == getattr(settings, name)
