"""`show --failed`: a run's wrong episodes by arm and cause."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from patternbench.analysis.breakdown import cause
from patternbench.analysis.load import Runs
from patternbench.analysis.reference import departure
from patternbench.errors import InputError
from patternbench.records.answers import final_answer
from patternbench.records.episode import EpisodeRecord
from patternbench.report.text import counted

MOST_CHARS = 200


def failure_lines(runs: Runs, patterns: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each line with its style."""
    ran = runs.episodes["pattern"].unique().tolist()
    if unknown := [pattern for pattern in patterns if pattern not in ran]:
        raise InputError(f"{runs.paths[0]}: {unknown[0]!r} has no episodes. These have: {ran}")
    if not ran:
        raise InputError(f"{runs.paths[0]}: no episodes yet")
    chosen = runs.episodes[runs.episodes["pattern"].isin(patterns or ran)]
    for label, own in chosen.groupby("arm", sort=False):
        wrong = own[~own["correct"].fillna(True)]
        lacking = own["correct"].isna().sum()
        rest = f", and {lacking:,} with no sure verdict" if lacking else ""
        yield f"{label}: {len(wrong):,} wrong of {counted(len(own), 'episode')}{rest}", "bold"
        by_cause = defaultdict(list)
        for _, record in runs.records(wrong):
            by_cause[cause(record)].append(list(_describe(record)))
        for name, episodes in sorted(by_cause.items(), key=lambda item: -len(item[1])):
            yield f"  {name}: {len(episodes):,}", "red"
            for first, *details in episodes:
                yield f"    {first}", ""
                yield from ((f"      {line}", "dim") for line in details)


def _describe(record: EpisodeRecord) -> Iterator[str]:
    again = f", try {record.repeat + 1}" if record.repeat else ""
    yield f"{record.suite}/{record.task}{again}: {_short(record.question)}"
    if where := departure(record):
        yield _short(where, 2 * MOST_CHARS)
    if record.error:
        yield _short(record.error)
    elif record.answer is not None:
        expected = f" Expected: {_short(record.expected)}" if record.expected else ""
        yield f"Answered {_short(final_answer(record.answer))!r}.{expected}"


def _short(text: str, most: int = MOST_CHARS) -> str:
    line = " ".join(text.split())
    return line if len(line) <= most else f"{line[:most]}..."
