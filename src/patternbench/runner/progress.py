"""Progress with time left: a bar on a terminal, and an occasional line in a log."""

import time
from datetime import timedelta
from typing import Self

import rich.progress
from rich.console import Console

from patternbench.records.episode import EpisodeKey, EpisodeRecord

LOG_EVERY_S = 20


class Progress:
    def __init__(self, console: Console, done: int, total: int) -> None:
        self._console, self._before, self._total = console, done, total
        self._started = self._logged = time.monotonic()
        self._played = self._right = 0
        # These may come a second time: from another host, or laid at the server's door.
        self._lost: set[EpisodeKey] = set()
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(bar_width=20),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=console,
            disable=not console.is_terminal,
        )
        self._row = self._bar.add_task(f"{done}/{total} episodes", total=total, completed=done)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def skip(self, episodes: int) -> None:
        self._total -= episodes

    def advance(self, record: EpisodeRecord) -> None:
        self._played += record.key not in self._lost
        self._right += bool(record.correct)
        if record.outcome in ("server_error", "timeout"):
            self._lost.add(record.key)
        done, now = self._before + self._played, time.monotonic()
        pace = (now - self._started) / self._played
        left = timedelta(seconds=round(pace * (self._total - done)))
        status = (
            f"{done}/{self._total} episodes, {self._right} of {self._played} right, {left} left"
        )
        self._bar.update(self._row, completed=done, total=self._total, description=status)
        due = now - self._logged >= LOG_EVERY_S or done == self._total
        if due and not self._console.is_terminal:
            self._logged = now
            self._console.print(status, markup=False)
