"""How a run ended."""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

from patternbench.episode.failures import UNRECORDED
from patternbench.records.episode import EpisodeKey
from patternbench.records.store import read_episodes


@dataclass(frozen=True)
class Result:
    folder: Path
    # Why the run is incomplete, if it is.
    problem: str | None


def shortfall(folder: Path, planned: Container[EpisodeKey], replayed: bool = False) -> str | None:
    """A sentence on the planned episodes that ended without a verdict."""
    lost: dict[EpisodeKey, tuple[str, str | None]] = {}
    for record in read_episodes(folder):
        lost.pop(record.key, None)
        if record.correct is None and record.key in planned:
            kind = UNRECORDED if record.failure == UNRECORDED else record.outcome
            lost[record.key] = kind, record.error
    counts = Counter(kind for kind, _ in lost.values())
    first = {kind: (key, error) for key, (kind, error) in reversed(lost.items())}
    if count := counts[UNRECORDED]:
        key, error = first[UNRECORDED]
        return (
            f"{count} episodes asked the model something that was not recorded. If that is meant, "
            f"record a live run again.\nIn {key.pattern} on {key.suite}/{key.task}, {error}"
        )
    if count := counts["server_error"]:
        mend = "So they were in the recording." if replayed else "The same command retries them."
        return f"{count} episodes were lost to server errors. {mend}"
    if count := counts["grader_error"]:
        return (
            f"{count} episodes could not be graded ({first['grader_error'][1]!r}). Their answers "
            f"are kept: mend the grader, then run `patternbench rescore {folder} -s SUITE`."
        )
    return None
