import subprocess
import sys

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
        assert len(watchdog.stdout.readline().split()) == 2
        # As on Windows, `terminate` kills.
        watchdog.terminate = watchdog.kill
        stop_watched(watchdog)
        # The pipe closes only once both have ended, which is a moment after they are killed.
        assert watchdog.communicate(timeout=60)[0] == b""
