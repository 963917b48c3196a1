"""Tell a server that has died or hung from a pattern that fails."""

from patternbench.records.episode import EpisodeRecord, ModelStep

PATIENCE = 3


class Health:
    """Counts the episodes in a row that the server let down."""

    def __init__(self) -> None:
        self._streak: list[EpisodeRecord] = []

    def observe(self, record: EpisodeRecord) -> None:
        calls = [step for step in record.steps if isinstance(step, ModelStep)]
        stalled = record.outcome == "timeout" and bool(calls) and calls[-1].error == "abandoned"
        if stalled or record.outcome == "server_error":
            # A slow model still answers some calls. One that is hung answers none.
            alive = stalled and len(calls) > 1
            self._streak = [record] if alive else [*self._streak, record]
        elif calls:
            self._streak = []

    def complaint(self) -> str | None:
        if len(self._streak) < PATIENCE:
            return None
        last = self._streak[-1]
        if last.outcome == "server_error":
            return f"the server failed {PATIENCE} episodes in a row: {last.error!r}"
        return (
            f"{PATIENCE} episodes in a row timed out with no reply from the server. "
            "Restart it, or start a new run with a longer --timeout"
        )

    def not_their_fault(self) -> list[EpisodeRecord]:
        """The streak's time-outs as server errors, so that they are retried and not scored."""
        update = {"outcome": "server_error", "failure": "stalled", "correct": None}
        return [r.model_copy(update=update) for r in self._streak if r.outcome == "timeout"]
