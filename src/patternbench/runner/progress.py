"""Progress with time left: a bar on a terminal, and an occasional line in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from patternbench.records.episode import EpisodeRecord

LOG_EVERY_S = 20


@contextmanager
def show_progress(
    console: Console, done: int, total: int
) -> Iterator[Callable[[EpisodeRecord], None]]:
    started = logged = time.monotonic()
    played = right = 0
    columns = BarColumn(bar_width=20), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, disable=not console.is_terminal) as progress:
        bar = progress.add_task(f"{done}/{total} episodes", total=total, completed=done)

        def advance(record: EpisodeRecord) -> None:
            nonlocal logged, played, right
            played, right, now = played + 1, right + bool(record.correct), time.monotonic()
            left = timedelta(seconds=round((now - started) / played * (total - done - played)))
            status = f"{done + played}/{total} episodes, {right} of {played} right, {left} left"
            progress.update(bar, advance=1, description=status)
            if not console.is_terminal and (now - logged >= LOG_EVERY_S or not left):
                logged = now
                console.print(status, markup=False)

        yield advance
