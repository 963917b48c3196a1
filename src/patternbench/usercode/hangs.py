"""End users' code that outlasts its episode, and keep what cannot be ended from costing others."""

import asyncio
from collections.abc import Callable, Iterable
from pathlib import Path
from weakref import WeakSet

from patternbench.usercode import Scope
from patternbench.usercode.files import is_installed
from patternbench.usercode.threads import Activity, UserThread

# How long code may take to return by itself, and then to end once it is interrupted.
RETURN_S, END_S = 0.2, 0.3
WORK_S = 10.0
POLL_S = 0.01
# Each may hold a thread and three file descriptors.
MOST_STUCK = 32
# Code that uses this much CPU time while it is watched is working, and not waiting.
WORKING_S = 0.015

Occupied = dict[UserThread, Activity]


class Hangs:
    """The hangs of one run. Without `interrupt`, as in a user's program, code is left to finish."""

    def __init__(self, interrupt: bool = True) -> None:
        self._interrupt = interrupt
        self._scopes: WeakSet[Scope] = WeakSet()
        self._stuck: set[UserThread] = set()
        # Why this process should run no more episodes.
        self.problem: str | None = None

    def watch(self, *scopes: Scope) -> None:
        self._scopes.update(scopes)

    async def end(
        self, scopes: Iterable[Scope], waited: bool, warn: Callable[[str], None]
    ) -> str | None:
        """End an episode's code that is still running.

        `waited` says that the episode failed after waiting for its own code. If another episode's
        hang may be the cause of that, this returns a sentence that says so.
        """
        scopes = set(scopes)
        occupied = _occupied(thread for scope in scopes for thread in list(scope.threads))
        watched = {t: a for t, a in occupied.items() if a.scope in scopes or (waited and t.loop)}
        hung, working = await _still(watched, RETURN_S)
        own = {thread: activity for thread, activity in hung.items() if activity.scope in scopes}
        blocker = None
        if waited and self._interrupt:
            waiting = {thread: own[thread] for thread in own.keys() - working}
            blocker = next(iter(hung.keys() - own.keys()), None) or self._blocker(
                waiting, bool(own)
            )
        place = _place(blocker) if blocker else ""
        if blocker and blocker.stuck:
            self.problem = (
                f"code that hung at {place} cannot be ended, and may block other episodes"
            )
        await self._abandon(own, warn)
        return f"it may have waited for another episode's code, at {place}" if blocker else None

    def _blocker(self, waiting: Occupied, hung: bool) -> UserThread | None:
        """Return a thread whose code may hold a lock that this episode needed."""
        if not hung:  # A call gave up by itself.
            return next((thread for thread in self._stuck if thread.stuck), None)
        live = (thread for scope in list(self._scopes) for thread in list(scope.threads))
        others = _occupied({*self._stuck, *live})
        for thread, own in waiting.items():
            for other, its in others.items():
                rival = its.scope is not own.scope and its.scope.kind == own.scope.kind
                # Two calls that wait at the same line wait for the same thing, not for each other.
                if rival and its.since < own.since and other.stack() != thread.stack():
                    return other
        return None

    async def _abandon(self, hung: Occupied, warn: Callable[[str], None]) -> None:
        for thread, activity in _unchanged(hung).items():
            activity.abandoned = True
            thread.fail_all_but(activity.scope)
            if self._interrupt:
                thread.interrupt()
        if not self._interrupt:
            return
        stuck, working = await _still(hung, END_S)
        if working:  # A long call into C, such as NumPy's, may yet return.
            _, working = await _still({thread: stuck[thread] for thread in working}, WORK_S)
            stuck = _unchanged(stuck)
        if stuck and not self._stuck:
            place = _place(next(iter(stuck)))
            warn(f"code that hung at {place} cannot be ended, and is left waiting.")
        self._stuck = {thread for thread in {*self._stuck, *stuck} if thread.stuck}
        if working:
            self.problem = (
                f"code that hung at {_place(working.pop())} cannot be ended, and uses the CPU"
            )
        elif len(self._stuck) >= MOST_STUCK:
            self.problem = f"{len(self._stuck)} calls have hung, and cannot be ended"


def _occupied(threads: Iterable[UserThread]) -> Occupied:
    return {thread: activity for thread in threads if (activity := thread.activity)}


def _unchanged(watched: Occupied) -> Occupied:
    return {thread: activity for thread, activity in watched.items() if thread.activity is activity}


async def _still(watched: Occupied, seconds: float) -> tuple[Occupied, set[UserThread]]:
    """Return the activities that last this long, and those of their threads that use the CPU."""
    used: dict[UserThread, float] = {}
    for _ in range(round(seconds / POLL_S)):
        if not (watched := _unchanged(watched)):
            break
        await asyncio.sleep(POLL_S)
        used = used or {thread: thread.cpu_s() for thread in _unchanged(watched)}
    watched = {
        thread: activity for thread, activity in _unchanged(watched).items() if thread in used
    }
    return watched, {thread for thread in watched if thread.cpu_s() - used[thread] > WORKING_S}


def _place(thread: UserThread) -> str:
    """Name the innermost line of the user's own code."""
    frames = [(Path(file), line) for file, line in thread.stack()]
    own = [(path, line) for path, line in frames if not is_installed(path)]
    return next((f"{path.name}, line {line}" for path, line in own + frames), "an unknown place")
