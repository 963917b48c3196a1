"""Write a report's folder: the charts, the page with its traces, `report.md` and the exports."""

import base64
import gc
import hashlib
import re
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from patternbench.analysis import Findings
from patternbench.errors import IncompleteError, InputError
from patternbench.report import exports, text
from patternbench.report.advice import details
from patternbench.report.answer import answer
from patternbench.report.charts import STEMS, draw_charts, users_text
from patternbench.report.charts.style import chart_style, save
from patternbench.report.page import failure_grid, page_data
from patternbench.report.snippet import NO_SNIPPET, Snippet
from patternbench.report.tables import STANDINGS, facts, tables
from patternbench.report.text import escape

FORMATS = ("png", "svg")
# The page has them as one script, in this order.
SCRIPTS = ("base", "figures", "views", "trace", "main")


def write_report(findings: Findings, out: Path, snippet: Snippet = NO_SNIPPET) -> list[Path]:
    runs = findings.runs
    if runs.episodes.empty:
        problem = next(iter(runs.time_boxes.values()), "no episodes to report yet")
        raise IncompleteError(f"{', '.join(map(str, runs.paths))}: {problem}")
    try:
        out.mkdir(parents=True, exist_ok=True)
        # A browser may be reading the last report, so each file is replaced whole.
        with TemporaryDirectory(dir=out, prefix=".draft-") as draft:
            drafts = list(_write(findings, Path(draft), snippet))
            written = [path.replace(out / path.name) for path in drafts]
        # A chart of an earlier report would look like part of this one.
        for path in {out / f"{stem}.{kind}" for stem in STEMS for kind in FORMATS} - {*written}:
            path.unlink(missing_ok=True)
        return written
    except OSError as error:
        raise InputError(f"{out}: cannot write the report here: {error.strerror}") from error


def _write(findings: Findings, out: Path, snippet: Snippet) -> Iterator[Path]:
    summary, episodes = out / "summary.json", out / "episodes.csv"
    summary.write_text(exports.to_json(exports.summary(findings)), encoding="utf-8")
    exports.write_episodes(findings, episodes)
    yield from (summary, episodes)

    titles = {}
    with chart_style(users_text(findings)):
        for stem, axes in draw_charts(findings):
            titles[stem] = axes.get_title("left")
            paths = [out / f"{stem}.{kind}" for kind in FORMATS]
            save(axes, paths)
            yield from paths
            gc.collect()  # A figure is a cycle of references, and its pixels are large.
    yield from write_documents(findings, titles, out, snippet)


def write_documents(
    findings: Findings, charts: dict[str, str], out: Path, snippet: Snippet = NO_SNIPPET
) -> list[Path]:
    """Write the page and `report.md`. `charts` has the titles of those in `out`, by file stem."""
    runs = findings.runs
    given = answer(findings)
    reasons, notes = details(findings, given)
    words = {
        "warnings": given.warnings,
        "next_step": given.next_step,
        "reasons": reasons,
        "notes": notes,
        "snippet_notes": [*snippet.notes, *snippet.details],
    }
    shared = {name: list(map(text.plain, sentences)) for name, sentences in words.items()} | {
        "facts": facts(findings),
        "headline": text.plain(given.headline),
        "confidence": given.confidence,
        "gains": text.plain(given.tuning),
        "snippet": snippet.code,
        "tables": tables(findings),
        "charts": charts,
    }
    scripts = files(__package__) / "templates" / "scripts"
    script = "".join((scripts / f"{name}.js").read_text(encoding="utf-8") for name in SCRIPTS)
    data = page_data(findings)
    page = {
        "standings": STANDINGS,
        "failures": failure_grid(findings),
        "pictures": {stem: _base64((out / f"{stem}.svg").read_bytes()) for stem in charts},
        "script": script,
        "script_hash": _base64(hashlib.sha256(script.encode()).digest()),
        "data": data,
        "traces": len(data["traces"]),
        "episodes": len(runs.episodes),
    }
    return [
        _render("index.html", shared | page, out, autoescape=True),
        _render("report.md", shared, out, finalize=_as_markdown),
    ]


def _as_markdown(value: object) -> str:
    """Escape a value, unless the template has marked it `safe`, as in a code block."""
    return str(value) if hasattr(value, "__html__") else escape(str(value))


def _render(name: str, fields: dict[str, Any], out: Path, **escaping: Any) -> Path:
    environment = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        **escaping,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    rendered = environment.get_template(name).render(fields)
    (out / name).write_text(re.sub(r"\n\n\n+", "\n\n", rendered) + "\n", "utf-8", newline="\n")
    return out / name


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
