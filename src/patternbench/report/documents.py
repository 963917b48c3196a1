"""`index.html` and `report.md`."""

import base64
import hashlib
import re
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from patternbench.analysis.arms import shared_names
from patternbench.analysis.findings import Findings
from patternbench.report import text
from patternbench.report.advice import advise
from patternbench.report.charts.style import colour
from patternbench.report.gallery import MOST_TRACES, gallery
from patternbench.report.markdown import escape
from patternbench.report.notes import notes
from patternbench.report.tables import tables


def write_documents(findings: Findings, charts: dict[str, str], out: Path) -> list[Path]:
    """`charts` has the title of each chart that is in `out`, by its file's stem."""
    runs = findings.runs
    sizes = (len(findings.arms), "arm"), (runs.tasks, "task"), (len(runs.episodes), "episode")
    facts = [", ".join(text.counted(*size) for size in sizes), shared_names(runs.arms)]
    shared = {
        "facts": text.plain("; ".join(filter(None, facts))),
        "advice": list(map(text.plain, advise(findings))),
        "notes": list(map(text.plain, notes(findings))),
        "tables": tables(findings),
        "charts": charts,
    }
    script = files(__package__).joinpath("templates/page.js").read_text(encoding="utf-8")
    tasks = gallery(findings)
    page = {
        "verdict": findings.recommendation.verdict,
        "pictures": {stem: _base64((out / f"{stem}.svg").read_bytes()) for stem in charts},
        "script": script,
        "script_hash": _base64(hashlib.sha256(script.encode()).digest()),
        "arms": [{"name": text.name(a), "colour": colour(a.pattern)} for a in findings.arms],
        "tasks": tasks,
        "traces": sum(len(task["episodes"]) for task in tasks),
        "episodes": len(runs.episodes),
        "most_traces": MOST_TRACES,
    }
    return [
        _render("index.html", shared | page, out, autoescape=True),
        _render("report.md", shared, out, finalize=lambda value: escape(str(value))),
    ]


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
