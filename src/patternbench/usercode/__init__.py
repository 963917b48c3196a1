"""Users' code runs in a `Scope`, which notes the files that it reads and keeps its directory."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from patternbench.usercode.files import EVENTS, ProjectFiles

if TYPE_CHECKING:
    from patternbench.usercode.threads import UserThread

current_scope: ContextVar["Scope | None"] = ContextVar("scope", default=None)
# The working directory as it was before users' code changed it. Empty while it is unchanged.
_launch_directory: list[str] = []


@dataclass(eq=False)
class Scope:
    """One episode's tools, one episode's pattern, or the import of one file."""

    kind: Literal["tools", "pattern"] = "tools"
    # None for built-in code.
    files: ProjectFiles | None = None
    # Where this code has moved to, if it has called `os.chdir`.
    directory: str | None = None
    # Stops the episode's clock while the code waits for something that is not its own work.
    excluding_time: Callable[[], AbstractContextManager[None]] = nullcontext
    threads: set["UserThread"] = field(default_factory=set)
    began: float = field(default_factory=time.time)
    # Whether the call under way has moved to a file descriptor, and has started a process.
    moved: bool = False
    spawned: bool = False

    def __post_init__(self) -> None:
        self._first_directory = self.directory

    def return_to_directory(self) -> None:
        """Go where this code has moved to or, if that has been deleted, where it began."""
        if self.directory and not Path(self.directory).is_dir():
            self.directory = self._first_directory
        _change_directory(self.directory)

    @contextmanager
    def entered(self) -> Iterator[None]:
        # A built-in pattern opens no file, so it leaves the directory to tools that are running.
        if self.files or self.directory or self.kind == "tools":
            self.return_to_directory()
        token = current_scope.set(self)
        try:
            yield
        finally:
            with suppress(ValueError):  # A coroutine that is collected ends in another context.
                current_scope.reset(token)
            if self.spawned and self.files:
                self.spawned = False
                with unscoped():
                    self.files.notice_writes(self.began)
            if self.moved:
                with suppress(OSError):
                    self.moved, self.directory = False, os.getcwd()  # noqa: PTH109


def excluding_time() -> AbstractContextManager[None]:
    """Stop the clock of the episode that this code is running for, if there is one."""
    scope = current_scope.get()
    return scope.excluding_time() if scope else nullcontext()


@contextmanager
def unscoped() -> Iterator[None]:
    """Run the harness's own code, within users' code."""
    token = current_scope.set(None)
    try:
        yield
    finally:
        current_scope.reset(token)


def restore_directory() -> None:
    """Undo every `os.chdir` of users' code."""
    _change_directory(None)
    _launch_directory.clear()


def _change_directory(directory: str | None) -> None:
    if directory or _launch_directory:
        with unscoped(), suppress(OSError):
            _remember_directory()
            os.chdir(directory or _launch_directory[0])


def _remember_directory() -> None:
    if not _launch_directory:
        _launch_directory.append(os.getcwd())  # noqa: PTH109


@cache
def watch() -> None:
    """Start to observe users' code. An audit hook cannot be removed, so built-ins get none."""
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _WATCHED or not (scope := current_scope.get()):
        return
    with unscoped(), suppress(OSError, ValueError):
        # The directory is the process's, so a call of another episode may have changed it.
        if not scope.moved:
            scope.return_to_directory()
        if event == "os.chdir":
            _note_move(scope, arguments[0])
        elif event in _SPAWNS:
            scope.spawned = True
        elif scope.files:
            scope.files.observe(event, arguments, scope.began, scope.excluding_time)


def _note_move(scope: Scope, target: int | str | bytes) -> None:
    _remember_directory()
    if isinstance(target, int):
        scope.moved = True
    elif (path := Path(scope.directory or _launch_directory[0], os.fsdecode(target))).is_dir():
        scope.directory = str(path.resolve())


_SPAWNS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork")
_WATCHED = frozenset({"os.chdir", *_SPAWNS, *EVENTS})
