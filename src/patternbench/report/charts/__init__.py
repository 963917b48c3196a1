"""Which charts a report has, and the caption of each."""

from collections.abc import Iterator

from matplotlib.axes import Axes

from patternbench.analysis import Findings
from patternbench.analysis.arms import shared_names
from patternbench.report import text
from patternbench.report.answer import answer
from patternbench.report.charts import bars, grids, tradeoff
from patternbench.report.notes import latency_caveat, same_tasks, timing_notes

# Every chart that a report may have. One with nothing to show is left out.
STEMS = (
    *("accuracy", "accuracy-vs-tokens", "accuracy-vs-latency", "shapes", "suites", "pairs"),
    *("latency", "latency-distribution", "latency-split", "tokens", "tokens-by-role"),
    *("tool-calls", "budget-tokens", "budget-seconds", "failures"),
    *("accuracy-by-length", "tokens-by-length"),
)


def users_text(findings: Findings) -> str:
    """Return all the names that the charts will show."""
    tables = findings.shapes.tasks, findings.suites.tasks, findings.breakdown.tokens_by_role
    names = [arm.label + arm.model for arm in findings.arms]
    return text.plain("".join([*names, *(str(name) for table in tables for name in table)]))


def draw_charts(findings: Findings) -> Iterator[tuple[str, Axes]]:
    """Yield each chart with its file's stem. It may be shared alone, so it has its caveats."""
    runs, arms, found = findings.runs, findings.arms, findings.breakdown
    # An arm that only lost a few episodes is kept off the frontier, which is still drawn.
    comparable = same_tasks(runs, [arm for arm in arms if arm.contends])
    caption = _caption(findings, comparable)
    bounded = any(arm.tokens_lower_bound for arm in arms)
    bound_note = "≥ A lower bound: some calls have no full token count."
    counted = [*caption, bound_note] if bounded else caption
    uneven = latency_caveat(runs)
    timed = [*caption, *timing_notes(runs), *filter(None, [uneven])]

    if graded := any(arm.graded for arm in arms) or runs.gradable is runs:
        yield "accuracy", bars.accuracy(arms, caption)
        pick = _pick(findings)
        yield "accuracy-vs-tokens", tradeoff.against_tokens(arms, caption, comparable, pick)
        yield (
            "accuracy-vs-latency",
            tradeoff.against_latency(arms, timed, comparable and not uneven, pick),
        )
    if graded and not findings.shapes.tasks.empty:
        yield "shapes", grids.slices("Accuracy by kind of task", arms, caption, findings.shapes)
    if graded and len(findings.suites.tasks.columns) > 1:
        yield "suites", grids.slices("Accuracy by suite", arms, caption, findings.suites)
    if len((lengths := findings.lengths).tasks.columns) > 1:
        also = ["Columns may differ in suite and budget too."]
        if graded:
            yield "accuracy-by-length", grids.accuracy_by_length(arms, also + caption, lengths)
        yield "tokens-by-length", grids.tokens_by_length(arms, also + counted, lengths)
    if findings.comparisons:
        unsure = ["Unsure answers are left out."] if any(arm.unsure for arm in arms) else []
        yield "pairs", grids.pairs(arms, unsure + caption, findings.comparisons)

    yield "latency", bars.latency(arms, timed)
    yield "latency-distribution", bars.latency_spread(arms, timed, runs.episodes)
    totals = found.seconds.sum(axis=1, min_count=1)
    seconds = [f"{text.amount(total)} s" if total == total else "no data" for total in totals]
    measure = "Mean seconds per episode"
    yield (
        "latency-split",
        bars.parts("Where the time goes", measure, arms, timed, found.seconds, seconds),
    )
    yield "tokens", bars.tokens(arms, counted)
    if not found.tokens_by_role.empty:
        tokens = [text.tokens(arm.tokens_mean, arm.tokens_lower_bound) for arm in arms]
        measure = "Mean tokens per episode, input and output"
        yield (
            "tokens-by-role",
            bars.parts("Tokens by role", measure, arms, counted, found.tokens_by_role, tokens),
        )
    yield "tool-calls", bars.tool_calls(arms, caption)

    if not found.under_tokens.empty:
        unknown = ["An episode whose tokens are unknown fits under no cap."] if bounded else []
        yield (
            "budget-tokens",
            tradeoff.under_caps(
                "tokens", arms, unknown + caption, found.under_tokens, found.under_tokens_high
            ),
        )
    if not found.under_seconds.empty:
        yield (
            "budget-seconds",
            tradeoff.under_caps(
                "seconds", arms, timed, found.under_seconds, found.under_seconds_high
            ),
        )
    if not found.causes.empty:
        yield "failures", grids.causes(arms, caption, found.causes)


def _pick(findings: Findings) -> tradeoff.Pick | None:
    ship, confidence = findings.recommendation.ship, answer(findings).confidence
    return tradeoff.Pick(ship.label, confidence.level.lower()) if ship and confidence else None


def _caption(findings: Findings, comparable: bool) -> list[str]:
    arms = findings.arms
    fewest, most = min(arm.tasks for arm in arms), max(arm.tasks for arm in arms)
    tasks = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
    tasks = tasks if most else f"{findings.runs.tasks:,}"
    facts = [f"Tasks: {tasks}", text.plain(shared_names(findings.runs.arms))]
    caption = ["; ".join(filter(None, facts)) + "."]
    names = findings.runs.model_names
    if len(names) > 1 and (full := [model for model, name in names.items() if name != model]):
        caption.append(text.plain(f"Models: {text.listed(full, 6)}."))
    if not all(arm.complete for arm in arms):
        caption.append("* Incomplete: some episodes have no verdict.")
    if any(arm.dropped for arm in arms):
        caption.append("† Stopped early, so measured on fewer tasks.")
    if partial := [text.name(arm) for arm in arms if arm.partial]:
        caption.append(f"{text.listed(partial)} cannot run some of the tasks.")
    if not comparable:
        caption.append("The arms ran different tasks, so they do not compare directly.")
    return caption
