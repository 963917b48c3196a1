"""Find one task's episodes from what a person would type."""

from collections.abc import Sequence
from difflib import get_close_matches

from patternbench.analysis.load import Runs
from patternbench.errors import InputError
from patternbench.records.episode import EpisodeRecord

SUGGESTED = 8


def find_task(runs: Runs, name: str, patterns: Sequence[str]) -> list[tuple[str, EpisodeRecord]]:
    """Each episode with a label, in the order of the arms."""
    episodes, place = runs.episodes, runs.paths[0]
    if episodes.empty:
        raise InputError(f"{place}: no episodes yet")
    paths = episodes["suite"] + "/" + episodes["task"]
    worded = episodes["question"].str.contains(name, case=False, regex=False)
    hits = next((h for h in (paths == name, episodes["task"] == name) if h.any()), worded)
    if len(found := paths[hits].unique()) != 1:
        known = paths.unique().tolist()
        near = list(found) or get_close_matches(name, known, SUGGESTED, 0.4) or known
        problem = f"{len(found):,} tasks match" if len(found) else "no task matches"
        raise InputError(f"{place}: {problem} {name!r}. Try one of {near[:SUGGESTED]}")
    episodes = episodes[hits]
    ran = episodes["pattern"].unique().tolist()
    if unknown := [pattern for pattern in patterns if pattern not in ran]:
        raise InputError(f"{place}: {unknown[0]!r} did not run this task. These did: {ran}")
    episodes = episodes[episodes["pattern"].isin(patterns or ran)]
    traces = [(str(episodes.at[row, "arm"]), record) for row, record in runs.records(episodes)]
    order = runs.arms["arm"].tolist()
    traces.sort(key=lambda trace: (order.index(trace[0]), trace[1].repeat))
    return [(arm + f", try {r.repeat + 1}" * (r.repeat > 0), r) for arm, r in traces]
