"""What makes two recordings the same: all but their times, and the machines that they ran on."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from patternbench.base.source import fingerprint
from patternbench.records.episode import EpisodeRecord, ModelStep

_PLACE = {"latency_s", "waiting_s", "host", "concurrency", "retries", "reloads", "flags"}
_TIMES = {
    "start_s",
    "duration_s",
    "load_s",
    "prefill_s",
    "decode_s",
    "excluded_s",
    "retries",
    "reloaded",
}


def draft_of(recording: Path) -> Path:
    """Return the hidden run in which `record` builds a recording."""
    folder = recording.resolve()
    return folder.parent / f".{folder.name}.draft"


def without_times(record: EpisodeRecord) -> dict[str, Any]:
    nested = {"steps": {"__all__": _TIMES}, "attempts": {"__all__": {"elapsed_s"}}}
    nested["embeddings"] = {"__all__": _TIMES}
    left_out: dict[str, Any] = dict.fromkeys([*_PLACE, "ended_at"], True) | nested
    return record.model_dump(exclude=left_out)


def recording_hash(records: Iterable[EpisodeRecord]) -> str:
    """Hash the requests and replies, in any order. The hashes of shards add up to the whole's."""
    return combined(fingerprint([record.key, _exchanges(record)]) for record in records)


def combined(hashes: Iterable[str]) -> str:
    return f"{sum(int(digest, 16) for digest in hashes) % 2**64:016x}"


def _exchanges(record: EpisodeRecord) -> list[object]:
    calls = (step for step in record.steps if isinstance(step, ModelStep))
    replies = [
        [step.request, choice.content, list(map(str, choice.calls))]
        for step in calls
        for choice in (step, *step.other_choices)
    ]
    return [*replies, *([call.request, call.vectors] for call in record.embeddings)]
