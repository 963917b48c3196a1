"""A tuning's folder, and `tuning.json` in it, from which a killed tuning continues."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict, Field

from patternbench.errors import InputError, naming
from patternbench.records.store import LOCK, parse, replace_file
from patternbench.records.task import Example
from patternbench.records.tuning import TunedPattern
from patternbench.tuning.candidate import Candidate
from patternbench.tuning.history import TUNED

STATE = "tuning.json"


class State(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True)

    schema_: int = Field(1, alias="schema")
    # A hash of all that the tuning depends on.
    conditions: str
    # Seconds, by pattern or teacher, and by what they were spent on.
    spent: dict[str, dict[str, float]] = {}
    # The examples that all patterns share, once they are made.
    examples: list[Example] | None = None
    # The teacher's replies, by a hash of their requests.
    rewrites: dict[str, str] = {}
    # By pattern whose search has ended.
    results: dict[str, tuple[TunedPattern, Candidate]] = {}
    # Set once, when the holdout is first measured.
    look: int | None = None
    finished: bool = False

    def save(self, folder: Path) -> None:
        replace_file(folder / STATE, [self.model_dump_json(indent=1).encode(errors="replace")])


class Account:
    """The seconds that one pattern, or the teacher, may spend."""

    def __init__(self, seconds: float, spent: dict[str, float], save: Callable[[], None]) -> None:
        self._seconds, self._spent, self._save = seconds, spent, save

    def left(self, purpose: str = "", share: float = 1.0) -> float:
        """Return the time for a purpose that may take at most this share of the whole."""
        overall = self._seconds - sum(self._spent.values())
        return max(0.0, min(overall, share * self._seconds - self._spent.get(purpose, 0)))

    @contextmanager
    def charging(self, purpose: str) -> Iterator[Callable[[], None]]:
        """Yield a function that stores the time so far, in case of a kill."""
        began = time.monotonic() - self._spent.get(purpose, 0)

        def store() -> None:
            self._spent[purpose] = time.monotonic() - began
            self._save()

        try:
            yield store
        finally:
            store()


@contextmanager
def open_state(wanted: Path, conditions: str) -> Iterator[tuple[Path, State]]:
    """Continue an unfinished tuning with these conditions, or else start the next: `NAME-2`."""
    for folder in (Path(f"{wanted}-{n}") if n > 1 else wanted for n in count(1)):
        if (path := folder / STATE).is_file():
            state = parse(State, path.read_bytes(), str(path))
            if state.conditions == conditions and not state.finished:
                break
        # A clone has only the committed files of a tuning.
        elif not (folder.parent == TUNED and any(folder.glob("*.toml"))):
            state = State(conditions=conditions)
            break
    with naming(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if not path.is_file() and any(
            p.name not in (LOCK, f"{STATE}.tmp") for p in folder.iterdir()
        ):
            raise InputError(f"{folder}: holds other files. Give tune an --out of its own.")
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder.absolute() / LOCK, blocking=False))
        except Timeout as error:
            raise InputError(f"{folder}: another process is tuning here") from error
        state.save(folder)
        yield folder, state
