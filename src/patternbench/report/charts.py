"""Which charts a report has, and what stands under each."""

from collections.abc import Iterator

from matplotlib.axes import Axes

from patternbench.analysis.arms import shared_names
from patternbench.analysis.load import Runs
from patternbench.analysis.summary import ArmSummary
from patternbench.report import bars, text, tradeoff
from patternbench.report.notes import same_tasks


def draw_charts(runs: Runs, arms: list[ArmSummary]) -> Iterator[tuple[str, Axes]]:
    """Each chart with its file's stem. A chart travels alone, so it carries its own caveats."""
    fewest, most = min(arm.tasks for arm in arms), max(arm.tasks for arm in arms)
    tasks = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
    facts = [f"Tasks per arm: {tasks}", text.plain(shared_names(runs.arms))]
    caption = ["; ".join(filter(None, facts)) + "."]
    if not all(arm.complete for arm in arms):
        caption.append("* Incomplete: some episodes have no verdict.")
    # An arm that merely lost a few episodes is kept off the frontier, and does not spoil it.
    comparable = same_tasks(runs, [arm for arm in arms if arm.complete])
    if not comparable:
        caption.append("The arms ran different tasks, so they do not compare directly.")
    bounded = any(arm.tokens_lower_bound for arm in arms)
    bound = ["≥ A lower bound: some calls have no token count."] if bounded else []

    yield "accuracy", bars.accuracy(arms, caption)
    yield "latency", bars.latency(arms, caption)
    yield "tool-calls", bars.tool_calls(arms, caption)
    yield "tokens", bars.tokens(arms, caption + bound)
    yield "accuracy-vs-tokens", tradeoff.against_tokens(arms, caption, comparable)
    yield "accuracy-vs-latency", tradeoff.against_latency(arms, caption, comparable)
