"""Run a command until standard input closes, then stop it and all that it started.

The harness holds the other end of that pipe, and the system closes it however the harness dies.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

GRACE_S = 5


def main(command: list[str]) -> None:
    finished = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: finished.set())
    server = subprocess.Popen(command, stdin=subprocess.DEVNULL)

    def await_harness() -> None:
        os.read(sys.stdin.fileno(), 1)
        finished.set()

    threading.Thread(target=await_harness, daemon=True).start()
    while server.poll() is None and not finished.wait(0.1):
        pass

    family = psutil.Process().children(recursive=True)
    for process in family:
        with suppress(psutil.Error):
            process.terminate()
    with suppress(subprocess.TimeoutExpired):
        server.wait(GRACE_S)
    for process in family:
        with suppress(psutil.Error):
            process.kill()
    server.wait()
    if sys.platform != "win32" and os.getpgrp() == os.getpid():
        # The runners of a server that crashed are nobody's children, but still in this group.
        os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(sys.argv[1:])
