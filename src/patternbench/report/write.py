"""Write a report's folder: the charts, the page with its traces, `report.md` and the exports."""

import base64
import gc
import hashlib
import re
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from patternbench.analysis import Findings
from patternbench.analysis.arms import shared_names
from patternbench.analysis.statistics import TASK
from patternbench.errors import IncompleteError, InputError
from patternbench.records.episode import EpisodeRecord
from patternbench.report import exports, text
from patternbench.report.advice import advise, notes
from patternbench.report.charts import STEMS, draw_charts, users_text
from patternbench.report.charts.style import chart_style, colour, save
from patternbench.report.snippet import snippet
from patternbench.report.tables import tables
from patternbench.report.text import escape
from patternbench.report.traces import Line, describe_step, ending, totals

FORMATS = ("png", "svg")

MOST_TRACES = 1500
MOST_STEPS = 100
CHARS_PER_TRACE = 10_000
CHARS_PER_FIELD = 1500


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
            paths = [out / f"{stem}.{kind}" for kind in FORMATS]
            save(axes, paths)
            yield from paths
            gc.collect()  # A figure is a cycle of references, and its pixels are large.
    # A chart of an earlier report would look like part of this one.
    for stem in set(STEMS) - set(titles):
        for kind in FORMATS:
            (out / f"{stem}.{kind}").unlink(missing_ok=True)
    yield from write_documents(findings, titles, out)


def write_documents(findings: Findings, charts: dict[str, str], out: Path) -> list[Path]:
    """Write the page and `report.md`. `charts` has the titles of those in `out`, by file stem."""
    runs = findings.runs
    sizes = (len(findings.arms), "arm"), (runs.tasks, "task"), (len(runs.episodes), "episode")
    facts = [", ".join(text.counted(*size) for size in sizes), shared_names(runs.arms)]
    shared = {
        "facts": text.plain("; ".join(filter(None, facts))),
        "advice": list(map(text.plain, advise(findings))),
        "snippet": snippet(findings),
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


def gallery(findings: Findings) -> list[dict[str, Any]]:
    """Return each task with its episodes, in the order of the arms."""
    chosen = _choose(findings.runs.episodes)
    places = {arm.label: place for place, arm in enumerate(findings.arms)}
    tasks: dict[tuple[str, ...], dict[str, Any]] = {}
    for row, record in findings.runs.records(chosen):
        task = tasks.setdefault(
            (record.suite, record.task, str(chosen.at[row, "task_hash"])),
            {
                "suite": _cut(record.suite),
                "id": _cut(record.task),
                "questions": [_cut(said) for said in [record.question, *record.follow_ups]],
                "expected": _cut(record.expected),
                "tags": [_cut(tag) for tag in record.tags],
                "episodes": [],
            },
        )
        task["episodes"].append(
            {
                "arm": places[str(chosen.at[row, "arm"])],
                "repeat": record.repeat,
                "verdict": findings.breakdown.episode_causes[row] or "right",
                "totals": totals(record),
                "ending": _cut(ending(record)),
                "steps": _steps(record),
            }
        )
    for task in tasks.values():
        task["episodes"].sort(key=lambda episode: (episode["arm"], episode["repeat"]))
    return [tasks[key] for key in sorted(tasks)]


def _choose(episodes: pd.DataFrame) -> pd.DataFrame:
    """Choose whole tasks, first those on which the arms disagree most. Repeats come last."""
    right = episodes["correct"].fillna(False).astype(float)
    by_task = right.groupby([episodes[name] for name in TASK])
    order = pd.DataFrame(
        {
            "repeat": episodes["repeat"],
            "agreement": (by_task.transform("mean") - 0.49).abs(),
            "task": by_task.ngroup(),
        }
    ).sort_values(["repeat", "agreement", "task"], kind="stable")
    ends = order.assign(place=range(len(order))).groupby(["repeat", "task"])["place"]
    whole = order.index[ends.transform("max") < MOST_TRACES]
    return episodes.loc[whole if len(whole) else order.index[:MOST_TRACES]]


def _steps(record: EpisodeRecord) -> list[Line]:
    lines = [describe_step(step) for step in record.steps[:MOST_STEPS]]
    share = CHARS_PER_TRACE // max(1, len(lines))
    lines = [Line(kind, _cut(head, 100), _cut(body, share)) for kind, head, body in lines]
    if more := len(record.steps) - len(lines):
        lines.append(Line("problem", f"{more:,} more steps", ""))
    return lines


def _cut(said: str, most: int = CHARS_PER_FIELD) -> str:
    rest = f"… [{len(said) - most:,} more characters]" if len(said) > most else ""
    return text.block(said[:most]) + rest
