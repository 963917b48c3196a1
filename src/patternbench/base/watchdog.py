"""Run a server or a program, and end it with all that it started once it or the harness ends.

A harness that is killed cannot stop its children, and a stuck server never sees its input close.
"""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import psutil

POLL_S = 0.05
GRACE_S = 5
PR_SET_CHILD_SUBREAPER = 36
# For Popen, to put a child out of reach of Ctrl-C: the harness stops first, and then its children.
OWN_GROUP: dict[str, Any] = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}


def watched(command: Sequence[str]) -> list[str]:
    """Return a command line that runs `command` under the watchdog, on the same pipes."""
    # -P keeps this folder off the import path.
    return [sys.executable, "-P", __file__, str(os.getpid()), *command]


def stop_watched(watchdog: subprocess.Popen[bytes]) -> None:
    """End a watchdog and all under it. On Windows, `terminate` leaves it no time to do that."""
    if watchdog.poll() is None:
        stop_children(watchdog.pid)
        watchdog.terminate()  # It may not have started its command yet.
        watchdog.wait()


def stop_children(pid: int) -> None:
    """Ask every descendant of a process to end, and kill those that do not."""
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        direct, descendants = parent.children(), parent.children(recursive=True)
        for process in descendants:
            with suppress(psutil.Error):
                process.terminate()
        psutil.wait_procs(direct, GRACE_S)
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def main(harness_pid: int, command: list[str]) -> None:
    # An Event would deadlock if the signal came while this thread held its lock.
    stop: SimpleQueue[None] = SimpleQueue()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.put(None))
    harness = psutil.Process(harness_pid)
    if sys.platform == "linux":  # Adopt descendants whose parents end, even in another session.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    try:
        # Windows itself would not find `npx.cmd`, and would prefer another `python` to PATH's.
        server = subprocess.Popen([shutil.which(command[0]) or command[0], *command[1:]])
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}")

    def wait() -> None:
        server.wait()
        stop.put(None)

    threading.Thread(target=wait, daemon=True).start()
    while _is_running(harness):
        with suppress(Empty):
            stop.get(timeout=POLL_S)
            break
    code = server.returncode
    stop_children(os.getpid())
    if sys.platform != "win32" and os.getpgrp() == os.getpid():
        # The children of a server that crashed have no parent here, but are still in this group.
        for pid in set(psutil.pids()) - {os.getpid()}:
            with suppress(OSError):
                if os.getpgid(pid) == os.getpid():
                    os.kill(pid, signal.SIGKILL)
    psutil.wait_procs(psutil.Process().children(), 1)  # Or those adopted would remain as zombies.
    sys.exit(1 if code is None else code if code >= 0 else 128 - code)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
