"""Save the pick of some runs as an `agent.toml`, and say how to use it."""

import json
from pathlib import Path

from patternbench.analysis import Findings
from patternbench.deploy.measured import Source, describe_arm, is_own
from patternbench.errors import naming
from patternbench.records.agent_file import AGENT_FILE, may_replace, write_agent_file
from patternbench.records.episode import Arm
from patternbench.records.setups import stored_path
from patternbench.report.snippet import Snippet


def ship(findings: Findings, file: Path | None) -> Snippet:
    """Write `file`, if one is given and the pick can be built."""
    pick, runs = findings.recommendation.ship, findings.runs
    if pick is None:
        return Snippet()
    arm, own = Arm(pick.pattern, pick.model, pick.protocol), runs.episodes["arm"] == pick.label
    suites = runs.episodes[own].groupby("run")["suite"].unique()
    sources = [
        Source(run, manifest, list(suites[str(run)]))
        for run, manifest in zip(runs.paths, runs.manifests, strict=True)
        if str(run) in suites
    ]
    if is_own(arm, sources[-1].manifest):
        return Snippet([f"The pick is your own agent: use it as it is. It needs no {AGENT_FILE}."])
    agent = describe_arm(arm, sources, file.parent if file else Path())
    save = f"`patternbench recommend --save {AGENT_FILE}`, on the same runs,"
    if file:
        write_agent_file(agent, file)
    if gaps := agent.gaps():
        where = f"{stored_path(file)} has" if file else f"{save} writes"
        start = f"{where} the pick's settings, but agent() refuses them until you supply these:"
        note = "agent() cannot rebuild it from these runs alone. The details say what is missing."
        return Snippet([note], details=[start, *gaps])
    if file:
        return Snippet(arguments=[f"config={_quoted(stored_path(file))}"])
    chosen = [f"{name}={_quoted(value)}" for name, value in arm._asdict().items()]
    arguments = [f"config={_quoted(stored_path(sources[-1].run))}", *chosen]
    return Snippet([], arguments, [f"{save} writes the pick to a file that you can commit."])


def ship_with_report(findings: Findings, out: Path) -> Snippet:
    file = out / AGENT_FILE
    if not may_replace(file):
        found = ship(findings, None)
        kept = f"{stored_path(file)} is not from this report: it has been edited, so it is kept."
        return found._replace(notes=[kept, *found.notes])
    if file.exists():  # It would look like this report's pick, even if there is none.
        with naming(file):
            file.unlink()
    return ship(findings, file)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
