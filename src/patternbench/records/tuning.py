"""What the manifest of a holdout run says of the tuning that it measures."""

from pydantic import BaseModel


class TunedPattern(BaseModel):
    pattern: str
    # The variant that beat it on the validation tasks, if any did, and what that changes.
    variant: str | None = None
    changes: list[str] = []
    # How many others were tried, on how many validation tasks, and whether time ran out first.
    candidates: int = 0
    validation_tasks: int = 0
    out_of_time: bool = False


class Tuning(BaseModel):
    patterns: list[TunedPattern]
    holdout: list[str]
    # How often the most used of those tasks has now been measured by `tune`.
    look: int
    # Whether some of them share a `group` with tasks that tuning saw.
    shares_groups: bool
