"""Run a server on this process's pipes, and end all that it started once it or the harness ends.

A server that is stuck never sees its input close, and a harness that is killed cannot stop it.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

POLL_S = 0.05


def main(harness: int, command: list[str]) -> None:
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}")
    with suppress(KeyboardInterrupt):
        while server.poll() is None and os.getppid() == harness:
            time.sleep(POLL_S)
    # The SDK gives each server a process group of its own. This names no other.
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    # The SDK sends this to the whole group. The guard stays, for those that ignore it.
    signal.signal(signal.SIGTERM, lambda *_: None)
    main(int(sys.argv[1]), sys.argv[2:])
