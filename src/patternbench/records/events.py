"""What executors report as episodes run, the `Observer` interface, and the progress bar."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple, Self

import rich.progress
from rich.console import Console

from patternbench.records.episode import EpisodeKey, EpisodeRecord, Step
from patternbench.records.manifest import ModelInfo

LOG_EVERY_S = 20


class Loaded(NamedTuple):
    """A server has loaded a model."""

    model: str
    info: ModelInfo


class Imported(NamedTuple):
    """An `owner`, such as `pattern mine`, has imported one of the project's modules."""

    owner: str
    path: Path
    hash: str
    # Whether it was written during the episode, as by a tool that runs a model's code.
    is_new: bool


class Notice(NamedTuple):
    """A warning about something that affects the results."""

    text: str


# A step is reported when it ends. Events are plain data, so that they can come from any machine.
Event = Step | Loaded | Imported | Notice
Emit = Callable[[Event], None]


def progress_console() -> Console:
    """Return a console on stderr, which leaves stdout to results."""
    return Console(stderr=True, highlight=False, soft_wrap=True)


class Observer:
    """Receives events as they happen. A subclass overrides those that it needs.

    Methods are called on the harness's event loop, so they must be quick.
    """

    def started(self, key: EpisodeKey, upper_bound: bool) -> None:
        """Handle an episode's start. With `upper_bound`, its pattern gets the grader's verdict."""

    def step(self, step: Step) -> None:
        """Handle the end of a model call or a tool call."""

    def finished(self, record: EpisodeRecord) -> None:
        """Handle an episode's end. A later record with the same key replaces this one."""

    def warning(self, message: str) -> None:
        """Handle a warning about something that affects the results."""
        logging.getLogger("patternbench").warning(message)

    def emit(self, event: Event) -> None:
        """Handle an event from an executor."""
        if isinstance(event, Notice):
            self.warning(event.text)
        elif not isinstance(event, Loaded | Imported):
            self.step(event)


class Progress(Observer):
    """Shows the time left: as a bar on a terminal, and as an occasional line in a log."""

    def __init__(self, console: Console, done: int, total: int, unit: str = "episodes") -> None:
        self._console, self._before, self._total = console, done, total
        self._started = self._logged = time.monotonic()
        self._finished = self._right = self._unsure = self._graded = 0
        self._unit = unit
        # The seconds until the work is stopped, finished or not.
        self.time_left: Callable[[], float] = lambda: math.inf
        # These may finish twice: on another host, or relabelled as a server error.
        self._lost: set[EpisodeKey] = set()
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(bar_width=20),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=console,
            disable=not console.is_terminal or not total,
        )
        self._row = self._bar.add_task(f"{done}/{total} {unit}", total=total, completed=done)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """Make way for another bar."""
        self.__exit__()
        yield
        self.__enter__()

    def skip(self, episodes: int) -> None:
        self._total -= episodes

    def finished(self, record: EpisodeRecord) -> None:
        self._finished += record.key not in self._lost
        self._right += bool(record.correct)
        self._unsure += record.is_unsure
        self._graded += record.correct is not None or record.is_unsure
        if record.outcome in ("server_error", "timeout"):
            self._lost.add(record.key)
        done, now = self._before + self._finished, time.monotonic()
        pace = (now - self._started) / self._finished
        reach = done + min(self._total - done, self.time_left() / max(pace, 1e-9))
        left = timedelta(seconds=round(pace * (reach - done)))
        new = " new ones" if self._before else ""
        right = f"{self._right} of {self._graded}{new} right, " if self._graded else ""
        unsure = f"{self._unsure} unsure, " if self._unsure else ""
        status = f"{done}/{self._total} {self._unit}, {right}{unsure}{left} left"
        self._bar.update(self._row, completed=done, total=reach, description=status)
        due = now - self._logged >= LOG_EVERY_S or done == self._total
        if due and not self._console.is_terminal:
            self._logged = now
            self._console.print(status, markup=False)
