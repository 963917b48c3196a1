"""Guard accuracy in CI: store a baseline, and hold later runs to it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from patternbench.analysis.load import load_runs
from patternbench.gate.baseline import make_baseline, read_baseline
from patternbench.gate.judge import judge
from patternbench.gate.output import write_file
from patternbench.gate.verdict import Verdict
from patternbench.settings import load_settings

__all__ = ["Verdict", "gate", "write_baseline"]

Folders = str | Path | Iterable[str | Path]


def write_baseline(run: Folders, out: str | Path) -> None:
    """Raises IncompleteError unless every planned episode has a verdict."""
    baseline = make_baseline(load_runs(run))
    write_file(Path(out), baseline.model_dump_json(indent=2) + "\n")


def gate(
    run: Folders, baseline: str | Path, *, config: str | Path | None = None, **rules: Any
) -> Verdict:
    """The keywords are those of `[gate]` in `bench.toml`, and override it."""
    given = {name: value for name, value in rules.items() if value is not None}
    settings = load_settings(config, gate=given)
    return judge(load_runs(run), read_baseline(Path(baseline)), settings.gate)
