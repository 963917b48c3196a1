"""The committed recording of the starter model, and the examples that users copy."""

import runpy
import shutil
from pathlib import Path

import pytest

import patternbench
from patternbench.errors import IncompleteError
from patternbench.gate import gate

ROOT = Path(__file__).parents[2]
REGRESS = ROOT / "tests" / "regress"


def test_breaking_label_substitution_turns_the_gate_red(tmp_path):
    rewoo = Path(shutil.copy(ROOT / "patterns" / "rewoo.py", tmp_path))
    rewoo.write_text(rewoo.read_text().replace("evidence[label[0]]", "label[0]"))
    config, out = REGRESS / "bench.toml", tmp_path / "run"
    with pytest.raises(IncompleteError, match=r"(?s)In rewoo .*\n\+.*#E1"):
        patternbench.run(config=config, replay=REGRESS / "run", out=out, patterns=rewoo)
    verdict = gate(out, REGRESS / "baseline.json", config=config)
    assert not verdict.passed
    assert "pattern rewoo: rewoo.py changed" in verdict.changes


def test_the_pytest_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(REGRESS / "bench.toml", ".")
    shutil.copytree(REGRESS / "run", "ci/recording")
    baseline = Path(shutil.copy(REGRESS / "baseline.json", "ci"))
    example = runpy.run_path(ROOT / "examples" / "test_agent.py")
    example["test_the_agent_has_not_regressed"](tmp_path / "first")
    baseline.write_text(baseline.read_text().replace('"0/1"', '"1/1"'))
    with pytest.raises(AssertionError, match="a replay has no noise"):
        example["test_the_agent_has_not_regressed"](tmp_path / "second")
