"""Where each arm's time and tokens go, and why it fails. Steps are read one episode at a time."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import pandas as pd

from patternbench.analysis.budgets import Curves
from patternbench.analysis.causes import cause
from patternbench.analysis.load import Runs
from patternbench.records.episode import EXTERNAL, EpisodeRecord, ModelStep

PHASES = ["load", "prefill", "decode", "tools", "waiting", "other"]
VERDICTS = {
    (True, True): "right_accepted",
    (True, False): "right_rejected",
    (False, True): "wrong_accepted",
    (False, False): "wrong_rejected",
}

Tally = defaultdict[str, defaultdict[str, float]]


@dataclass(frozen=True)
class Breakdown:
    """Each table has a row for each arm."""

    # Means per episode.
    seconds: pd.DataFrame
    tokens_by_role: pd.DataFrame
    # Counts: of episodes by cause, and of attempts by the grader's and the pattern's verdicts.
    causes: pd.DataFrame
    judge: pd.DataFrame
    # Accuracy, with a column for each cap.
    under_tokens: pd.DataFrame
    under_seconds: pd.DataFrame
    # The cause of each row of `Runs.episodes`.
    episode_causes: list[str | None]


def break_down(runs: Runs) -> Breakdown:
    seconds, roles, causes, judge = (Tally(lambda: defaultdict(float)) for _ in range(4))
    ran: Counter[str] = Counter()
    curves, labels = Curves(runs.episodes), runs.episodes["arm"].tolist()
    found: list[str | None] = [None] * len(labels)
    for row, record in runs.records():
        arm = labels[row]
        found[row] = why = cause(record)
        if why:
            causes[arm][why] += 1
        if record.outcome == "server_error":
            continue
        ran[arm] += 1
        curves.add(row, record)
        for phase, time in phases(record).items():
            seconds[arm][phase] += time
        for step in record.steps:
            if isinstance(step, ModelStep):
                roles[arm][step.role] += (step.input_tokens or 0) + (step.output_tokens or 0)
        if record.model == EXTERNAL and (record.input_tokens or record.output_tokens):
            # It reports totals and no steps, and an empty bar would pass for no cost.
            roles[arm]["agent"] += (record.input_tokens or 0) + (record.output_tokens or 0)
        for attempt in record.attempts:
            if attempt.correct is not None and attempt.accepted is not None:
                judge[arm][VERDICTS[attempt.correct, attempt.accepted]] += 1

    arms = runs.arms["arm"].tolist()
    episodes = pd.Series([ran[arm] or None for arm in arms], arms, dtype=float)
    return Breakdown(
        seconds=_table(seconds, arms, PHASES).div(episodes, axis="index"),
        tokens_by_role=_table(roles, arms).div(episodes, axis="index"),
        causes=_table(causes, arms).astype(int),
        judge=_table(judge, [a for a in arms if a in judge], list(VERDICTS.values())).astype(int),
        under_tokens=curves.under("tokens").reindex(arms),
        under_seconds=curves.under("seconds").reindex(arms),
        episode_causes=found,
    )


def phases(record: EpisodeRecord) -> dict[str, float]:
    """`other` is the pattern's own code, and calls for which the server gave no times."""
    times = dict.fromkeys(PHASES, 0.0)
    tools_until = 0.0
    for step in record.steps:
        if isinstance(step, ModelStep):
            times["load"] += step.load_s or 0
            times["prefill"] += step.prefill_s or 0
            times["decode"] += step.decode_s or 0
            times["waiting"] += step.waiting_s
        else:
            # Tools may run side by side, and a second of the episode counts once.
            start = max(tools_until, step.start_s)
            tools_until = max(start, step.start_s + step.duration_s)
            times["tools"] += tools_until - start
    return times | {"other": max(0, record.latency_s - sum(times.values()))}


def _table(tally: Tally, arms: list[str], columns: list[str] | None = None) -> pd.DataFrame:
    """Without `columns`, the largest comes first."""
    table = pd.DataFrame([tally[arm] for arm in arms], arms, columns, dtype=float).fillna(0)
    return table if columns else table[table.sum().sort_values(ascending=False).index]
