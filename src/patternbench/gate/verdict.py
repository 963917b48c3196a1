"""The gate's result, as text, JUnit XML and Markdown."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from patternbench.errors import InputError
from patternbench.report import text
from patternbench.report.text import escape

# `open` is a check that could not be decided.
Status = Literal["passed", "failed", "open", "skipped"]
MOST_NAMED = 20

ELEMENTS = {"failed": "failure", "open": "error", "skipped": "skipped"}


class Check(NamedTuple):
    # An arm's label, or `run` for a check on the whole.
    subject: str
    name: str
    status: Status
    message: str


@dataclass(frozen=True)
class ArmChange:
    label: str
    # The accuracy with unsure answers as wrong.
    before: float
    after: float
    # Tasks, as SUITE/ID, that did worse and better than in the baseline.
    broke: list[str]
    fixed: list[str]
    p_adjusted: float
    # None when even a drop to nothing would seldom be significant.
    detectable_drop: float | None
    # The accuracy with unsure answers as right, and how many there are.
    before_high: float
    after_high: float
    unsure_before: int
    unsure_after: int

    @property
    def fall(self) -> float:
        return max(self.before - self.after, self.before_high - self.after_high)

    @property
    def movement(self) -> str:
        before = _accuracy_range(self.before, self.before_high, self.unsure_before)
        return f"{before} to {_accuracy_range(self.after, self.after_high, self.unsure_after)}"


def _accuracy_range(low: float, high: float, unsure: int) -> str:
    return f"{100 * low:.1f}-{high:.1%} ({unsure:,} unsure)" if unsure else f"{low:.1%}"


@dataclass(frozen=True)
class Verdict:
    checks: list[Check]
    arms: list[ArmChange] = field(default_factory=list)
    # What the results depend on and has changed, and the arms and tasks that are new.
    changes: list[str] = field(default_factory=list)
    additions: list[str] = field(default_factory=list)
    replayed: bool = False
    # What may have distorted the run's accuracy.
    warnings: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        found = {check.status for check in self.checks}
        whole = all(check.status != "open" for check in self.checks if check.subject == "run")
        return 1 if whole and "failed" in found else 3 if "open" in found else 0

    @property
    def passed(self) -> bool:
        return self.exit_code == 0

    @property
    def may_be_worse(self) -> bool:
        """Whether a check failed, even on part of the baseline, or left a fall undecided."""
        fell = {arm.label for arm in self.arms if arm.fall > 0}
        return any(
            check.status == "failed" or (check.status == "open" and check.subject in fell)
            for check in self.checks
        )

    @property
    def headline(self) -> str:
        if self.passed and not self.replayed and not any(a.detectable_drop for a in self.arms):
            return "Passed, but these tasks would seldom show a drop in accuracy"
        return {0: "Passed", 1: "Failed: a regression", 3: "No verdict"}[self.exit_code]

    def sections(self) -> dict[str, list[str]]:
        """Return the headings and their lines, for any output format."""

        def checks(status: Status) -> list[str]:
            return [f"{c.subject}: {c.message}" for c in self.checks if c.status == status]

        replay_note = "It checks code. A changed prompt or model needs a live run."
        found = {
            "Failed": checks("failed"),
            "Undecided": checks("open"),
            "Not checked": checks("skipped"),
            "Warnings": self.warnings,
            "Accuracy": [self._accuracy(arm) for arm in self.arms],
            "Tasks that flipped": list(self._flips()),
            "Changed since the baseline": self.changes,
            "New, and not gated": self.additions,
            "This was a replay": [replay_note] if self.replayed else [],
        }
        return {heading: lines for heading, lines in found.items() if lines}

    def _accuracy(self, arm: ArmChange) -> str:
        if self.replayed and arm.before_high:
            reach = "any one task that broke would be caught"
        elif arm.detectable_drop is None:
            reach = "too few independent tasks were right to catch a drop reliably"
        else:
            reach = f"could have caught a drop of about {text.points(arm.detectable_drop)}"
        return f"{arm.label}: {arm.movement}; {reach}"

    def _flips(self) -> Iterator[str]:
        for arm in self.arms:
            for way, tasks in (("worse", arm.broke), ("better", arm.fixed)):
                if tasks:
                    yield f"{arm.label}, {len(tasks):,} {way}: {text.listed(tasks, MOST_NAMED)}"

    def __str__(self) -> str:
        lines = [self.headline]
        for heading, found in self.sections().items():
            lines += [
                "",
                heading,
                *(f"  {text.block(line)}".replace("\n", "\n    ") for line in found),
            ]
        return "\n".join(lines)


def junit(verdict: Verdict) -> str:
    found = Counter(check.status for check in verdict.checks)
    counts = {
        "name": "patternbench",
        "tests": str(len(verdict.checks)),
        "failures": str(found["failed"]),
        "errors": str(found["open"]),
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, skipped=str(found["skipped"]))
    broke = {arm.label: arm.broke for arm in verdict.arms}
    for check in verdict.checks:
        names = {"classname": text.plain(check.subject), "name": text.plain(check.name)}
        case = ElementTree.SubElement(suite, "testcase", names)
        if check.status != "passed":
            detail = ElementTree.SubElement(case, ELEMENTS[check.status])
            detail.set("message", text.plain(check.message))
            tasks = broke.get(check.subject, []) if check.name == "accuracy" else []
            detail.text = text.block("\n".join([check.message, *tasks]))
    ElementTree.SubElement(suite, "system-out").text = str(verdict)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def markdown(verdict: Verdict) -> str:
    lines = [f"## patternbench gate. {verdict.headline}"]
    for heading, found in verdict.sections().items():
        lines += ["", f"**{heading}**", ""]
        lines += [f"- {'<br>'.join(map(escape, line.splitlines()))}" for line in found]
    return "\n".join(lines) + "\n"


def write_file(path: Path, content: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8", newline="\n")
    except OSError as error:
        raise InputError(f"{path}: cannot write: {error.strerror}") from error
