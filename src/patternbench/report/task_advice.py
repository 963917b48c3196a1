"""What the tasks showed, in sentences: which could not separate the agents, and which did."""

from collections.abc import Iterator

from patternbench.analysis import Findings
from patternbench.analysis.difficulty import Extreme
from patternbench.analysis.runner_up import Kind, RunnerUp
from patternbench.report import text

HARD_SUITE = "pitfalls"
LONGEST_NAME = 40


def difficulty_advice(findings: Findings) -> Iterator[str]:
    found = findings.recommendation
    if found.too_easy:
        has_it = (findings.runs.episodes["suite"] == HARD_SUITE).any()
        example = "" if has_it else f", such as the built-in suite `{HARD_SUITE}`"
        yield f"{_too('easy', found.too_easy)}: add harder ones{example}."
    if found.too_hard:
        example = " (--tag easy)" if any(one.has_easier_tasks for one in found.too_hard) else ""
        yield f"{_too('hard', found.too_hard)}: try easier ones{example} or a larger model."


def _too(level: str, found: list[Extreme]) -> str:
    suites = sorted(suite for one in found for suite in one.suites)
    subject = "Taken together, the" if len(suites) > len(found) else "The"
    return (
        f"{subject} {sum(one.tasks for one in found):,} tasks of {text.listed(suites, 8)} are too "
        f"{level} to separate the agents, which got {sum(one.right for one in found):,} of "
        f"{sum(one.episodes for one in found):,} episodes right"
    )


def runner_up_advice(findings: Findings) -> Iterator[str]:
    found = findings.recommendation.runner_up
    if not found or not found.tasks:
        return
    tasks = text.counted(found.tasks, "task")
    result = f"won {found.wins:,} and lost {found.losses:,} of {tasks}"
    if not found.wins and not found.losses:
        result = f"tied on {'all ' if found.tasks > 1 else ''}{tasks}"
    yield f"Against the runner-up, {found.label}, the pick {result}{_meaning(findings, found)}."

    wins = [(kind.wins, kind) for kind in found.won_on]
    losses = [(kind.losses, kind) for kind in found.lost_on]
    sides = [_among(name, kinds) for name, kinds in (("wins", wins), ("losses", losses)) if kinds]
    if sides:
        yield f"Perhaps by chance, {'; '.join(sides)}."


def _meaning(findings: Findings, found: RunnerUp) -> str:
    if found.decided_by_cost:
        return ": cost alone put it ahead"
    ship = findings.recommendation.ship
    if not ship or not ship.behind_at_most or found.wins <= found.losses:
        return ""
    pair = {ship.label, found.label}
    is_resolved = any(one.resolved for one in findings.comparisons if {one.a, one.b} == pair)
    return "" if is_resolved else ", a lead that is not proven"


def _among(side: str, kinds: list[tuple[int, Kind]]) -> str:
    (count, first), *others = kinds
    phrases = [f"{count:,} of its {side} were among the {first.tasks:,} tasks {_named(first)}"]
    phrases += [f"{count:,} among the {kind.tasks:,} {_named(kind)}" for count, kind in others]
    return text.listed(phrases)


def _named(kind: Kind) -> str:
    name = kind.name if len(kind.name) <= LONGEST_NAME else f"{kind.name[:LONGEST_NAME]}…"
    return f'tagged "{name}"' if kind.source == "tag" else f"of the suite {name}"
