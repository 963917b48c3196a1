"""Model time on the real starter model: our order on a tuned server, and shuffled on a default one.

Run it alone on an idle machine with no Ollama running. The same command continues it.
"""

import os
import random
import sys
import time
from unittest.mock import patch

import patternbench
from patternbench.runner.log import RunLog
from patternbench.runner.scheduler import schedule
from patternbench.servers.ollama.models import STARTER

SETTINGS = {
    "suites": "directory:dev",
    "tags": ["easy", "single", "en"],
    "limit": 5,
    "patterns": ["react", "plan-execute", "rewoo", "reflexion"],
    "models": STARTER,
    # Or one episode that went astray on one side would outweigh all the rest.
    "budget": {"model_calls": 6},
}


def shuffled(*arguments):
    keys = [key for block in schedule(*arguments) for key in block]
    return [random.Random(0).sample(keys, len(keys))]


def measure(name):
    ends, append = [], RunLog.finished

    def timed(log, record):
        append(log, record)
        calls = [step for step in record.steps if step.kind == "model"]
        served = sum((c.load_s or 0) + (c.prefill_s or 0) + (c.decode_s or 0) for c in calls)
        ends.append((time.perf_counter(), served))

    with patch.object(RunLog, "finished", timed):
        steps = patternbench.load_runs(patternbench.run(**SETTINGS, out=f"runs/{name}")).steps
    calls = steps[steps["kind"] == "model"]
    prefill, decode = calls["prefill_s"].sum(), calls["decode_s"].sum()
    print(
        f"{name}: {len(calls)} calls, {calls['input_tokens'].sum():,} input tokens, "
        f"{calls['duration_s'].sum():.0f} s, of it {prefill:.0f} s prefill, {decode:.0f} s decode"
    )
    if len(ends) > 1:
        share = sum(served for _, served in ends[1:]) / (ends[-1][0] - ends[0][0])
        print(f"  {share:.1%} of the wall time after the first episode was the server's")


if "shuffled" not in sys.argv:
    measure("prefix-ordered")
if "ordered" not in sys.argv:
    os.environ["OLLAMA_NEW_ENGINE"] = "0"  # This turns a private server's tuning off.
    with patch("patternbench.runner.scheduler.schedule", shuffled):
        measure("prefix-shuffled")
