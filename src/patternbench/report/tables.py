"""The tables of the terminal, the page and `report.md`, as text."""

from collections.abc import Iterator
from dataclasses import dataclass

from patternbench.analysis import Findings
from patternbench.analysis.arms import shared_names
from patternbench.analysis.comparisons import Comparison
from patternbench.analysis.recommendation import Recommendation
from patternbench.analysis.summary import ArmSummary
from patternbench.records.manifest import Budget, Options
from patternbench.report import text
from patternbench.report.gains import finding, holdout_notes, what_changed
from patternbench.report.notes import timing_notes

MOST_PAIRS = 45
MOST_TRIES = 5
PICKED, OPEN, RULED_OUT = "SHIP THIS", "not ruled out", "ruled out"
OUTSIDE, UNRANKED = "outside limits", "not ranked"
STANDINGS = {
    PICKED: "the best balance of accuracy and cost",
    OPEN: "could still be the most accurate",
    RULED_OUT: "shown not to be the most accurate",
    OUTSIDE: "misses a limit that you set",
    UNRANKED: "cannot be shipped, or has too few results",
}


@dataclass(frozen=True)
class Table:
    headers: list[str]
    rows: list[list[str]]
    note: str = ""
    # How many columns hold words. The rest hold figures.
    words: int = 1
    # The row of the arm to ship.
    pick: int | None = None


def facts(findings: Findings) -> str:
    runs = findings.runs
    sizes = f"{text.counted(len(findings.arms), 'arm')} on {text.counted(runs.tasks, 'task')}"
    replayed = "replayed" if runs.has_replay else ""
    return text.plain(", ".join(filter(None, [sizes, shared_names(runs.arms), replayed])))


def by_score(findings: Findings) -> list[ArmSummary]:
    """Return the ranked arms by score, and then the others by accuracy."""
    ship = findings.recommendation.ship
    ranks = {label: rank for rank, label in enumerate(ship.scores if ship else [])}
    return sorted(findings.arms, key=lambda a: (ranks.get(a.label, len(ranks)), -(a.accuracy or 0)))


def standings(findings: Findings) -> Table:
    found = findings.recommendation
    arms = by_score(findings) if len(findings.runs.episodes) else []
    headers = ["arm", "standing", "tasks", "right", "likely", "median s", "tool calls", "tokens"]
    if found.cost == "money":
        headers.append(text.plain(findings.prices.currency))
    rows = [
        [
            *(text.plain(arm.short_name), _standing(arm, found), _tasks(arm)),
            *(text.scored(arm), f"{text.interval(arm)}%" if text.interval(arm) else text.NOTHING),
            *map(text.amount, (arm.latency_p50_s, arm.tool_calls_mean)),
            text.tokens(arm.tokens_mean, arm.tokens_lower_bound),
            text.money(arm.money_mean, arm.money_lower_bound),
        ][: len(headers)]
        for arm in arms
    ]
    note = "An arm is a pattern on a model. Likely: the 95% interval. Costs are for one task."
    episodes = findings.runs.episodes
    if (episodes["timed"] & (episodes["concurrency"] > 1)).any():
        note += " Times are those of a shared server."
    if any(arm.unsure for arm in arms):
        note += " Right is a range where the grader was unsure of some answers."
    if any(arm.tokens_lower_bound for arm in arms):
        note += " ≥ Some tokens were not counted."
    if not all(arm.complete for arm in arms):
        note += " * Some have no verdict."
    if any(arm.dropped for arm in arms):
        note += " † Stopped early."
    return Table(headers, rows, note, words=2, pick=0 if found.ship else None)


def _standing(arm: ArmSummary, found: Recommendation) -> str:
    if arm.label in found.outside_limits:
        return OUTSIDE
    if not (ship := found.ship):
        return text.NOTHING
    if arm.label == ship.label:
        return PICKED
    if arm.label in ship.ruled_out:
        return RULED_OUT
    return OPEN if arm.label in ship.open else UNRANKED


def _tasks(arm: ArmSummary) -> str:
    return f"{arm.tasks:,}{'' if arm.complete else '*'}{'†' if arm.dropped else ''}"


def tables(findings: Findings) -> dict[str, Table]:
    """Return the tables that have rows."""
    return {name: table for name, table in _tables(findings) if table.rows}


def _tables(findings: Findings) -> Iterator[tuple[str, Table]]:
    yield "standings", standings(findings)
    yield "tuning", _tuning(findings)
    yield "results", _results(findings)
    yield "repeats", _repeats(findings.arms)
    yield "pairs", _pairs(findings)
    yield "cost", _cost(findings.arms, text.plain(findings.prices.currency))
    yield "failures", _failures(findings)
    yield "judge", _judge(findings)
    yield "conditions", _conditions(findings)
    yield "credits", _credits(findings)


def _episodes(arm: ArmSummary) -> str:
    planned = max(arm.graded + arm.missing, arm.episodes)
    return f"{arm.graded:,}" if arm.complete else f"{arm.graded:,}/{planned:,}"


def _results(findings: Findings) -> Table:
    headers = ["arm", "episodes", "accuracy (95% CI)", "strict", "p50 s", "p95 s"]
    rows = [
        [
            *(text.name(arm), _episodes(arm), text.accuracy(arm), text.share(arm.strict_accuracy)),
            *map(text.amount, (arm.latency_p50_s, arm.latency_p95_s)),
            *map(text.amount, (arm.model_calls_mean, arm.tool_calls_mean)),
            text.tokens(arm.tokens_mean, arm.tokens_lower_bound),
        ]
        for arm in by_score(findings)
    ]
    note = (
        "An episode is one arm's try at one task. Strict: the answer alone, with nothing around "
        "it. p50 and p95 are latency. Calls and tokens are means."
    )
    note = " ".join([note, *timing_notes(findings.runs)])
    return Table([*headers, "model calls", "tool calls", "tokens"], rows, note)


def _tuning(findings: Findings) -> Table:
    rows = [
        [
            *(text.plain(gain.search.pattern), finding(gain), what_changed(gain)),
            *(text.scored(arm) for arm in (gain.before, gain.after)),
            *(text.tokens(a.tokens_mean, a.tokens_lower_bound) for a in (gain.before, gain.after)),
        ]
        for gain in findings.gains
    ]
    headers = ["pattern", "finding", "what changed", "untuned", "tuned"]
    note = " ".join(holdout_notes(findings))
    return Table([*headers, "tokens untuned", "tokens tuned"], rows, note, words=3)


def _repeats(arms: list[ArmSummary]) -> Table:
    most = max(len(arm.pass_hat_k) for arm in arms)
    tries = sorted({*range(2, min(most, MOST_TRIES)), most} - {0, 1})
    rows = [
        [
            text.name(arm),
            *(text.share_range(arm.pass_at_k.get(k), arm.pass_at_k_high.get(k)) for k in tries),
            *(text.share_range(arm.pass_hat_k.get(k), arm.pass_hat_k_high.get(k)) for k in tries),
        ]
        for arm in arms
        if tries
    ]
    note = "The chance that any of k tries is right (pass@k), and that all are (pass^k)."
    return Table(["arm", *(f"pass{sign}{k}" for sign in "@^" for k in tries)], rows, note)


def _pairs(findings: Findings) -> Table:
    found, best = findings.comparisons, findings.recommendation.ship or findings.recommendation.best
    note = (
        "Gaps are in points, each with an interval of its own. p is two-sided, after Holm's "
        "correction over all pairs, which is stricter than the recommendation needs to be."
    )
    if len(found) > MOST_PAIRS:
        found = [pair for pair in found if best and best.label in (pair.a, pair.b)]
        note += " These are the pick's pairs; summary.json has them all."
    headers = ["ahead", "behind", "finding", "tasks", "won-lost", "gap (95% CI)", "p"]
    return Table(
        [*headers, "detectable gap", "more tasks"],
        [_pair(findings, pair) for pair in found],
        note,
        3,
    )


def _pair(findings: Findings, found: Comparison) -> list[str]:
    ahead, behind = (found.a, found.b) if found.difference >= 0 else (found.b, found.a)
    won, lost = (found.wins, found.losses)[:: 1 if ahead == found.a else -1]
    (gap, high), (_, low) = found.lead(ahead), found.lead(behind)
    return [
        *(text.plain(findings.runs.shorten(label)) for label in (ahead, behind)),
        "resolved" if found.resolved else "unresolved",
        f"{found.tasks:,}",
        f"{won:,}-{lost:,}",
        f"{100 * gap:z.1f} ({-100 * low:z.0f} to {100 * high:z.0f})",
        "<0.001" if found.p_adjusted < 0.001 else f"{found.p_adjusted:.3f}",
        text.points(found.detectable_gap) if found.detectable_gap else "none",
        f"{text.roughly(found.more_tasks):,}" if found.more_tasks else text.NOTHING,
    ]


def _cost(arms: list[ArmSummary], currency: str) -> Table:
    priced = any(arm.money_mean is not None for arm in arms)
    units = ["input tokens", "output tokens"]
    if priced:
        units.append(currency)

    def cells(arm: ArmSummary, per: str) -> list[str]:
        return [
            text.tokens(getattr(arm, f"input_tokens_{per}"), arm.input_tokens_lower_bound),
            text.tokens(getattr(arm, f"output_tokens_{per}"), arm.output_tokens_lower_bound),
            text.money(getattr(arm, f"money_{per}"), arm.money_lower_bound),
        ][: len(units)]

    headers = [f"{unit} per {what}" for what in ("episode", "right answer") for unit in units]
    rows = [[text.name(arm), *cells(arm, "mean"), *cells(arm, "per_correct")] for arm in arms]
    note = "The cost of a right answer includes the failures."
    if any(arm.unsure for arm in arms):
        note += " It takes an arm's unsure answers to be right as often as its others."
    return Table(["arm", *headers], rows, note)


def _failures(findings: Findings) -> Table:
    rows = []
    for arm, (_, counts) in zip(findings.arms, findings.breakdown.causes.iterrows(), strict=True):
        common = counts[counts > 0].sort_values(ascending=False, kind="stable")
        if len(common):
            rows.append([text.name(arm), ", ".join(f"{c}: {n:,}" for c, n in common.items())])
    return Table(["arm", "episodes that failed, by cause"], rows, words=2)


def _judge(findings: Findings) -> Table:
    rows = [
        [
            text.plain(findings.runs.shorten(str(label))),
            f"{seen.right_rejected:,} of {seen.right_rejected + seen.right_accepted:,}",
            f"{seen.wrong_accepted:,} of {seen.wrong_accepted + seen.wrong_rejected:,}",
        ]
        for label, seen in findings.breakdown.judge.iterrows()
    ]
    note = "Each attempt that a pattern judged for itself, against the grader's verdict."
    return Table(["arm", "right answers rejected", "wrong answers accepted"], rows, note)


def _conditions(findings: Findings) -> Table:
    rows = []
    for path, manifest in zip(findings.runs.paths, findings.runs.manifests, strict=True):
        machine = manifest.hardware
        models = [
            f"{name} ({model.quantization}, {model.digest.removeprefix('sha256:')[:12]})"
            for name, model in manifest.models.items()
        ]
        settings = {"seed": manifest.seed} | dict(manifest.options) | dict(manifest.budget)
        default = dict(Options()) | dict(Budget())
        for suite, info in manifest.suites.items():
            used = {n: v for n, v in info.defaults.items() if settings.get(n) == default.get(n)}
            settings |= {f"{suite}'s {name}": value for name, value in used.items()}
        settings |= manifest.server.tuning or {}
        cells = [
            f"{path.resolve().name}, {manifest.created[:10]}",
            f"{', '.join(models)} on {manifest.server}",
            ", ".join([f"{machine.cpu} ({machine.cores} cores)", *machine.gpus]),
            ", ".join(f"{name} {value}" for name, value in settings.items()),
        ]
        rows.append(list(map(text.plain, cells)))
    return Table(["run", "models", "harness's machine", "settings"], rows, words=4)


def _credits(findings: Findings) -> Table:
    suites = (entry for manifest in findings.runs.manifests for entry in manifest.suites.items())
    rows = {(name, s.credit, s.licence) for name, s in suites if s.credit or s.licence}
    return Table(
        ["suite", "credit", "licence"], [[*map(text.plain, r)] for r in sorted(rows)], "", 3
    )
