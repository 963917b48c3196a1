"""Write a report's files."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from patternbench.analysis.load import Runs
from patternbench.analysis.summary import summarise
from patternbench.errors import IncompleteError, InputError
from patternbench.report import text
from patternbench.report.charts import draw_charts
from patternbench.report.style import chart_style


def write_report(runs: Runs, out: Path) -> list[Path]:
    """Write `summary.json` and each chart as PNG and SVG, and return their paths."""
    if runs.episodes.empty:
        raise IncompleteError(f"{', '.join(map(str, runs.paths))}: no episodes to report yet")
    try:
        out.mkdir(parents=True, exist_ok=True)
        return list(_write(runs, out))
    except OSError as error:
        raise InputError(f"{out}: cannot write the report here: {error.strerror}") from error


def _write(runs: Runs, out: Path) -> Iterator[Path]:
    arms = summarise(runs)
    summary = {"arms": [asdict(arm) for arm in arms]}
    path = out / "summary.json"
    path.write_text(json.dumps(summary, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    yield path

    with chart_style(text.plain("".join(arm.label + arm.model for arm in arms))):
        for stem, axes in draw_charts(runs, arms):
            figure = axes.get_figure(root=True)
            assert figure is not None
            for path in (out / f"{stem}.png", out / f"{stem}.svg"):
                # With no date in them, the same runs give the same files.
                figure.savefig(
                    path, dpi=160, bbox_inches="tight", pad_inches=0.25, metadata={"Date": None}
                )
                yield path
