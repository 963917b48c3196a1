"""Tell a server that has died or hung from a pattern that fails."""

from patternbench.records.episode import EpisodeRecord, ModelStep

PATIENCE = 3


def stalled(record: EpisodeRecord) -> bool:
    """Whether the deadline passed while the episode was waiting for the server."""
    calls = [step for step in record.steps if isinstance(step, ModelStep)]
    return record.timed_out and bool(calls) and calls[-1].error == "abandoned"


def blame_server(record: EpisodeRecord) -> EpisodeRecord:
    """A time-out as a server error, so that it is retried and not scored."""
    withdrawn = dict.fromkeys(["answer", "correct", "strict"])
    flags = [flag for flag in record.flags if flag != "stood_at_timeout"]
    blame = {"outcome": "server_error", "failure": "stalled", "flags": flags}
    return record.model_copy(update=withdrawn | blame)


class Health:
    """Counts the episodes in a row that the server let down."""

    def __init__(self) -> None:
        self._streak: list[EpisodeRecord] = []

    def observe(self, record: EpisodeRecord) -> None:
        if stalled(record) and (record.model_calls or 0) > 1:
            # A slow model still answers some calls. One that is hung answers none.
            self._streak = [record]
        elif stalled(record) or record.failure in ("unavailable", "stalled"):
            self._streak.append(record)
        elif record.model_calls != 0:
            self._streak = []

    def complaint(self) -> str | None:
        if len(self._streak) < PATIENCE:
            return None
        last = self._streak[-1]
        if last.failure == "unavailable":
            return f"the server failed {PATIENCE} episodes in a row: {last.error!r}"
        return (
            f"{PATIENCE} episodes in a row timed out with no reply from the server. "
            "Restart it, or start a new run with a longer --timeout"
        )

    def not_their_fault(self) -> list[EpisodeRecord]:
        return [blame_server(record) for record in self._streak if record.timed_out]
