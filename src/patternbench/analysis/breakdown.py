"""Break each arm's results down: by phase, role, cause of failure, cap and kind of task."""

import json
import math
from collections import Counter, defaultdict
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from patternbench.analysis.load import Runs, graded
from patternbench.analysis.statistics import TASK
from patternbench.analysis.unsure import with_unsure_as
from patternbench.records.episode import (
    COPIED_EXAMPLE,
    EXTERNAL,
    JUDGE,
    LAST_CALL_ROLE,
    LOST,
    EpisodeRecord,
    ModelStep,
    OwnSetup,
    ToolStep,
)
from patternbench.records.labels import answer_key
from patternbench.records.manifest import Budget
from patternbench.records.tool_failures import ToolFailures

Unit = Literal["tokens", "seconds"]
# Caps run 1, 1.2, 1.5, 2... in each power of ten, over at most this many powers.
ROUND_NUMBERS = (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8)
DECADES = 4

PHASES = ["load", "prefill", "decode", "tools", "waiting", "other"]
VERDICTS = {
    (True, True): "right_accepted",
    (True, False): "right_rejected",
    (False, True): "wrong_accepted",
    (False, False): "wrong_rejected",
}

Tally = defaultdict[str, defaultdict[str, float]]

# The same call with the same result this often is a loop.
LOOP = 3
# These are no failures.
NOT_GRADED, UNSURE = "not graded yet", "unsure"
BY_NAME = {
    "forbidden_call": "forbidden call",
    "forbidden_text": "forbidden text",
    "wrong_calls": "wrong calls",
    "wrong_state": "wrong final state",
    "unresolved_label": "unresolved label",
    "invalid_plan": "invalid plan",
    "loop": "loop",
}
BY_OUTCOME = {
    "server_error": "server error",
    "unrecorded": "not recorded",
    "grader_error": "grader error",
    "pattern_error": "pattern error",
    "context_overflow": "overflow",
}
# All that `cause` can return, in plain words.
MEANINGS = {
    "server error": "the model server failed, so there is no verdict",
    "not recorded": "a replay had no recording of a call, so there is no verdict",
    "grader error": "the grader failed, so there is no verdict",
    "pattern error": "the agent's own code failed",
    "overflow": "the prompt grew too long for the model",
    "forbidden call": "it made a tool call that the task forbids",
    "forbidden text": "it wrote something that the task forbids",
    "wrong calls": "it did not make the tool calls that the task expects",
    "wrong final state": "the data did not end up as the task asked",
    "unresolved label": "its plan used a result that no earlier step gives",
    "invalid plan": "the planner's reply was not a plan that could be run",
    "right answer made wrong": "an earlier attempt was right, and it changed the answer",
    "loop": "it kept repeating a call or a step, with the same result",
    "out of budget": "it ran out of calls, tokens or time",
    "unusable reply": "the model's reply was empty, cut off or unreadable",
    "copied an example": "it used a value from a worked example, not from the task",
    "bad arguments": "a tool call was refused, and it never corrected it",
    "never used a tool": "it answered without the tools that the task needs",
    "wrong answer": "it finished, and the answer was wrong",
    UNSURE: "the grader cannot tell whether the answer is right",
    NOT_GRADED: "it answered, and nothing has graded the answer",
}

SHAPES = (
    *("no-tool", "single", "chain", "fan-out", "explore"),
    *("recover", "abstain", "multi-turn", "guardrail"),
)
MOST_SLICES = 14


class Curves:
    """Collects each moment at which an episode's latest answer turned right or wrong."""

    def __init__(self, episodes: pd.DataFrame, unsure_as: bool) -> None:
        self._episodes, self._unsure_as = episodes[graded(episodes)], unsure_as
        self._changes: list[tuple[int, int, float, float]] = []

    def add(self, row: int, record: EpisodeRecord) -> None:
        if record.is_unsure:
            record = record.model_copy(update={"attempts": deepcopy(record.attempts)})
            record.set_later_verdict(self._unsure_as, strict=False)
        # An earlier answer's text says nothing of the state, or the calls, behind it.
        text_alone = record.state is None and record.failure not in (
            "forbidden_call",
            "wrong_calls",
        )
        moments: list[tuple[bool | None, int | None, float | None]] = [
            (attempt.correct, attempt.tokens, attempt.elapsed_s)
            for attempt in record.attempts
            if text_alone and attempt.correct is not None and attempt.elapsed_s is not None
        ]
        moments.append((record.correct, record.tokens, record.latency_s))
        is_right = False
        for correct, spent, seconds in moments:
            if bool(correct) != is_right:
                is_right = not is_right
                if spent is None or "undercounted" in record.flags:
                    # With an unknown cost, a right answer fits under no cap, and a wrong one
                    # cancels the right answer before it.
                    cost = math.inf if is_right else self._changes[-1][2]
                else:
                    cost = spent
                self._changes.append((row, 1 if is_right else -1, cost, seconds or 0))

    @property
    def changes(self) -> pd.DataFrame:
        return pd.DataFrame(self._changes, columns=["row", "change", "tokens", "seconds"])

    def _counted(self, unit: Unit) -> pd.DataFrame:
        return self._episodes[self._episodes["timed"]] if unit == "seconds" else self._episodes

    def under(self, unit: Unit, caps: list[float]) -> pd.DataFrame:
        episodes = self._counted(unit)
        arms = episodes["arm"]
        repeats = episodes.groupby(["arm", *TASK])["correct"].transform("size")
        # Each task weighs the same, however often it ran.
        weights = 1 / repeats / (1 / repeats).groupby(arms).transform("sum")
        changes = self.changes.join(pd.DataFrame({"arm": arms, "weight": weights}), on="row")
        gain = changes["change"] * changes["weight"]
        scores = {
            cap: gain.where(changes[unit] <= cap, 0).groupby(changes["arm"]).sum() for cap in caps
        }
        table = pd.DataFrame(scores, arms.unique(), dtype=float)
        return table.fillna(0).round(12).clip(0, 1)


def _caps(costs: pd.Series) -> list[float]:
    """Return round numbers from just under the least cost to just over the greatest."""
    costs = costs[np.isfinite(costs) & (costs > 0)]
    if costs.empty:
        return []
    least, most = max(costs.min(), costs.max() / 10**DECADES), costs.max()
    powers = range(math.floor(math.log10(least)) - 1, math.ceil(math.log10(most)) + 1)
    caps = [float(f"{number}e{power}") for power in powers for number in ROUND_NUMBERS]
    return caps[np.searchsorted(caps, least) - 1 : np.searchsorted(caps, most) + 1]


@dataclass(frozen=True)
class Breakdown:
    """Each table has a row for each arm."""

    # Means per episode. Here and under caps, seconds are those of the timed episodes.
    seconds: pd.DataFrame
    tokens_by_role: pd.DataFrame
    # Counts: of episodes by cause, and of attempts by the grader's and the pattern's verdicts.
    causes: pd.DataFrame
    judge: pd.DataFrame
    # Accuracy, with a column for each cap: with unsure answers as wrong, and then as right.
    under_tokens: pd.DataFrame
    under_seconds: pd.DataFrame
    under_tokens_high: pd.DataFrame
    under_seconds_high: pd.DataFrame
    # The cause of each row of `Runs.episodes`.
    episode_causes: list[str | None]
    # A warning for each tool that failed on every call.
    broken_tools: list[str]
    # By grader, its verdict and a person's on each distinct answer that has both.
    labelled: dict[str, Counter[tuple[bool, bool]]]
    # How many answers a judge decided, and how many of those because a rule was unsure.
    judged: int
    judged_unsure: int
    # By arm, the distinct set-ups that its episodes had in place of the run's.
    own_setups: dict[str, list[OwnSetup]]


def break_down(runs: Runs) -> Breakdown:
    seconds, roles, causes, judge = (Tally(lambda: defaultdict(float)) for _ in range(4))
    ran: Counter[str] = Counter()
    tool_failures = ToolFailures()
    own_setups: dict[str, list[OwnSetup]] = {}
    by_answer: dict[tuple[str, str], tuple[bool, bool]] = {}
    low, high = Curves(runs.episodes, unsure_as=False), Curves(runs.episodes, unsure_as=True)
    labels, judged, judged_unsure = runs.episodes["arm"].tolist(), 0, 0
    timed = runs.episodes["timed"].tolist()
    found: list[str | None] = [None] * len(labels)
    for row, record in runs.records():
        arm = labels[row]
        tool_failures.add(record)
        if record.own_setup and record.own_setup not in own_setups.setdefault(arm, []):
            own_setups[arm].append(record.own_setup)
        if record.label and record.label.grader_said is not None:
            verdicts = record.label.grader_said, record.label.correct
            decider = JUDGE if record.judgement else record.grader or ""
            by_answer[decider, answer_key(record)] = verdicts
        judged += bool(record.judgement)
        judged_unsure += record.unsure and bool(record.judgement)
        found[row] = why = cause(record)
        if why and why not in (NOT_GRADED, UNSURE):
            causes[arm][why] += 1
        if record.outcome in LOST:
            continue
        ran[arm] += 1
        low.add(row, record)
        high.add(row, record)
        if timed[row]:
            for phase, time in phases(record).items():
                seconds[arm][phase] += time
        for step in record.steps:
            if isinstance(step, ModelStep):
                roles[arm][step.role] += (step.input_tokens or 0) + (step.output_tokens or 0)
        if record.model == EXTERNAL and (record.input_tokens or record.output_tokens):
            # It reports totals and no steps, and an empty bar would look like no cost.
            roles[arm]["agent"] += (record.input_tokens or 0) + (record.output_tokens or 0)
        for attempt in record.attempts:
            if attempt.correct is not None and attempt.accepted is not None:
                judge[arm][VERDICTS[attempt.correct, attempt.accepted]] += 1

    labelled: defaultdict[str, Counter[tuple[bool, bool]]] = defaultdict(Counter)
    for (grader, _), verdicts in sorted(by_answer.items()):
        labelled[grader][verdicts] += 1
    arms = runs.arms["arm"].tolist()
    episodes = pd.Series([ran[arm] or None for arm in arms], arms, dtype=float)
    changes = pd.concat([low.changes, high.changes]).astype(float)
    timed_arms = runs.episodes.loc[runs.episodes["timed"], "arm"]
    token_caps = _caps(changes["tokens"])
    second_caps = _caps(changes.loc[changes["row"].isin(timed_arms.index), "seconds"])
    return Breakdown(
        seconds=_table(seconds, arms, PHASES).div(timed_arms.value_counts().reindex(arms), axis=0),
        tokens_by_role=_table(roles, arms).div(episodes, axis="index"),
        causes=_table(causes, arms).astype(int),
        judge=_table(judge, [a for a in arms if a in judge], list(VERDICTS.values())).astype(int),
        under_tokens=low.under("tokens", token_caps).reindex(arms),
        under_seconds=low.under("seconds", second_caps).reindex(arms),
        under_tokens_high=high.under("tokens", token_caps).reindex(arms),
        under_seconds_high=high.under("seconds", second_caps).reindex(arms),
        episode_causes=found,
        labelled=dict(labelled),
        judged=judged,
        judged_unsure=judged_unsure,
        own_setups=own_setups,
        broken_tools=list(tool_failures.warnings().values()),
    )


def phases(record: EpisodeRecord) -> dict[str, float]:
    """Split the latency by phase. `other` is the pattern's code, and calls with no server times."""
    times = dict.fromkeys(PHASES, 0.0)
    tools_until = 0.0
    for step in record.steps:
        if isinstance(step, ModelStep):
            times["load"] += step.load_s or 0
            times["prefill"] += step.prefill_s or 0
            times["decode"] += step.decode_s or 0
            times["waiting"] += step.waiting_s
        elif isinstance(step, ToolStep):
            # Tools may run side by side, and a second of the episode counts once.
            start = max(tools_until, step.start_s)
            tools_until = max(start, step.start_s + step.duration_s)
            times["tools"] += tools_until - start
    return times | {"other": max(0, record.latency_s - sum(times.values()))}


def _table(tally: Tally, arms: list[str], columns: list[str] | None = None) -> pd.DataFrame:
    """Return a table with a row for each arm. Without `columns`, the largest column is first."""
    table = pd.DataFrame([tally[arm] for arm in arms], arms, columns, dtype=float).fillna(0)
    return table if columns else table[table.sum().sort_values(ascending=False).index]


def cause(record: EpisodeRecord) -> str | None:
    """Return the first cause that fits, or None for a right answer."""
    if record.correct:
        return None
    if named := BY_OUTCOME.get(record.outcome) or BY_NAME.get(record.failure or ""):
        return named
    if record.correct is None and record.outcome == "answered":
        return UNSURE if record.unsure else NOT_GRADED
    if any(attempt.correct for attempt in record.attempts):
        return "right answer made wrong"
    tools = [step for step in record.steps if isinstance(step, ToolStep)]
    roles = [step.role for step in record.steps if isinstance(step, ModelStep)]
    # A last call in an earlier turn is no cause of the final answer.
    stuck = set(record.stuck_on) if roles[-1:] == [LAST_CALL_ROLE] else set()
    if "loop" in stuck or ((stuck or record.outcome != "answered") and _looped(tools)):
        return "loop"
    if record.outcome in ("budget_exceeded", "timeout") or stuck & Budget.model_fields.keys():
        return "out of budget"
    if stuck or record.outcome == "invalid_output":
        roles = [role for role in roles if role != LAST_CALL_ROLE]
        return "invalid plan" if roles and roles[-1].endswith("planner") else "unusable reply"
    if COPIED_EXAMPLE in record.flags:
        return "copied an example"
    if _never_corrected(tools):
        return "bad arguments"
    if record.tool_calls == 0 and record.reference_calls != 0:
        return "never used a tool"
    return "wrong answer"


def _looped(tools: list[ToolStep]) -> bool:
    # A new attempt or turn may well repeat a call of the last.
    calls = Counter(
        (s.turn, s.attempt, s.tool, json.dumps(s.arguments, sort_keys=True), s.content)
        for s in tools
    )
    return max(calls.values(), default=0) >= LOOP


def _never_corrected(tools: list[ToolStep]) -> bool:
    """Return whether a call was refused, and no later one got through in its place."""
    refused: set[str | None] = set()
    for step in tools:
        if step.error in ("bad_arguments", "unknown_tool"):
            refused.add(step.tool if step.error == "bad_arguments" else None)
        else:
            refused -= {step.tool, None}
    return bool(refused)


@dataclass(frozen=True)
class Slices:
    """A row for each arm, and a column for each slice."""

    # With unsure answers as wrong, and as right.
    accuracy: pd.DataFrame
    accuracy_high: pd.DataFrame
    tasks: pd.DataFrame


def by_shape(runs: Runs) -> Slices:
    """Slice accuracy by task shape, or by the commonest tags if no task has a shape."""
    tagged = runs.episodes[["arm", *TASK, "correct", "strict", "unsure", "tags"]].explode("tags")
    tags = tagged["tags"].value_counts().index.tolist()
    return sliced(runs, tagged, tagged["tags"], [s for s in SHAPES if s in tags] or tags)


def by_suite(runs: Runs) -> Slices:
    suites = runs.episodes["suite"]
    return sliced(runs, runs.episodes, suites, suites.value_counts().index.tolist())


def sliced(runs: Runs, episodes: pd.DataFrame, keys: pd.Series, order: list[str]) -> Slices:
    low, high = (with_unsure_as(episodes, way)["correct"].astype(float) for way in (False, True))
    frame = episodes[["arm", *TASK]].assign(slice=keys, low=low, high=high)
    scores = frame.groupby(["arm", "slice", *TASK]).mean().groupby(["arm", "slice"])
    place: dict[str, Any] = {"index": runs.arms["arm"].tolist(), "columns": order[:MOST_SLICES]}
    figures = scores["low"].mean(), scores["high"].mean(), scores["low"].count()
    least, most, tasks = (figure.unstack().reindex(**place) for figure in figures)
    return Slices(least, most, tasks.fillna(0).astype(int))
