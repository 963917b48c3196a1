"""Why an episode failed, read from its steps."""

import json
from collections import Counter

from patternbench.records.episode import EpisodeRecord, ModelStep, ToolStep

# The same call with the same result this often is a loop.
LOOP = 3
BY_NAME = {
    "forbidden_call": "forbidden call",
    "wrong_state": "wrong final state",
    "unresolved_label": "unresolved label",
    "invalid_plan": "invalid plan",
    "loop": "loop",
}
BY_OUTCOME = {
    "server_error": "server error",
    "grader_error": "grader error",
    "pattern_error": "pattern error",
    "context_overflow": "overflow",
}


def cause(record: EpisodeRecord) -> str | None:
    """The first cause that fits, or None for a right answer."""
    if record.correct:
        return None
    if named := BY_OUTCOME.get(record.outcome) or BY_NAME.get(record.failure or ""):
        return named
    if any(attempt.correct for attempt in record.attempts):
        return "right answer made wrong"
    tools = [step for step in record.steps if isinstance(step, ToolStep)]
    if record.outcome != "answered" and _went_in_circles(tools):
        return "loop"
    if record.outcome in ("budget_exceeded", "timeout"):
        return "out of budget"
    if record.outcome == "invalid_output":
        roles = [step.role for step in record.steps if isinstance(step, ModelStep)]
        return "invalid plan" if roles and roles[-1].endswith("planner") else "unusable reply"
    if _never_mended(tools):
        return "bad arguments"
    if record.tool_calls == 0 and record.reference_calls != 0:
        return "never used a tool"
    return "wrong answer"


def _went_in_circles(tools: list[ToolStep]) -> bool:
    # A new attempt or turn may well repeat a call of the last.
    calls = Counter(
        (s.turn, s.attempt, s.tool, json.dumps(s.arguments, sort_keys=True), s.content)
        for s in tools
    )
    return max(calls.values(), default=0) >= LOOP


def _never_mended(tools: list[ToolStep]) -> bool:
    """Whether a call was refused, and no later one got through in its place."""
    refused: set[str | None] = set()
    for step in tools:
        if step.error in ("bad_arguments", "unknown_tool"):
            refused.add(step.tool if step.error == "bad_arguments" else None)
        else:
            refused -= {step.tool, None}
    return bool(refused)
