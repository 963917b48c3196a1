"""Write a report's files."""

import gc
from collections.abc import Iterator
from pathlib import Path

from patternbench.analysis.findings import Findings
from patternbench.errors import IncompleteError, InputError
from patternbench.report import exports
from patternbench.report.charts import STEMS, draw_charts, users_text
from patternbench.report.charts.style import chart_style, save
from patternbench.report.documents import write_documents

FORMATS = ("png", "svg")


def write_report(findings: Findings, out: Path) -> list[Path]:
    runs = findings.runs
    if runs.episodes.empty:
        raise IncompleteError(f"{', '.join(map(str, runs.paths))}: no episodes to report yet")
    try:
        out.mkdir(parents=True, exist_ok=True)
        return list(_write(findings, out))
    except OSError as error:
        raise InputError(f"{out}: cannot write the report here: {error.strerror}") from error


def _write(findings: Findings, out: Path) -> Iterator[Path]:
    summary, episodes = out / "summary.json", out / "episodes.csv"
    summary.write_text(exports.to_json(exports.summary(findings)), encoding="utf-8")
    exports.write_episodes(findings, episodes)
    yield from (summary, episodes)

    titles = {}
    with chart_style(users_text(findings)):
        for stem, axes in draw_charts(findings):
            titles[stem] = axes.get_title("left")
            for kind in FORMATS:
                save(axes, out / f"{stem}.{kind}")
                yield out / f"{stem}.{kind}"
            gc.collect()  # A figure is a cycle of references, and its pixels are large.
    # A chart of an earlier report would pass for one of this.
    for stem in set(STEMS) - set(titles):
        for kind in FORMATS:
            (out / f"{stem}.{kind}").unlink(missing_ok=True)
    yield from write_documents(findings, titles, out)
