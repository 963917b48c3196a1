import subprocess
import sys
from contextlib import suppress

import psutil

from patternbench.base.watchdog import OWN_GROUP, stop_watched, watched

PROGRAM = """
import os, subprocess, sys
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
print(os.getpid(), child.pid, flush=True)
child.wait()
"""


def test_a_program_is_stopped_with_its_children_where_the_watchdog_cannot_act():
    command = watched([sys.executable, "-c", PROGRAM])
    with subprocess.Popen(command, stdout=subprocess.PIPE, **OWN_GROUP) as watchdog:
        started = [psutil.Process(int(pid)) for pid in watchdog.stdout.readline().split()]
        # As on Windows, `terminate` kills.
        watchdog.terminate = watchdog.kill
        stop_watched(watchdog)
    assert len(started) == 2
    for process in started:
        with suppress(psutil.NoSuchProcess):
            assert process.status() == psutil.STATUS_ZOMBIE
