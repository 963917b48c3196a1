"""Time and peak memory of `patternbench report` on 10,000 and on 100,000 made-up episodes."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.append(str(Path(__file__).parents[1] / "tests"))


def write(run, tasks):
    from made_runs import made_episodes, manifest_for, write_run

    shape = {"models": [f"model-{number}" for number in range(6)], "tasks": int(tasks)}
    outline = [record.model_copy(update={"steps": []}) for record in made_episodes(**shape)]
    with (write_run(Path(run), [], manifest_for(outline)) / "episodes.jsonl").open("w") as file:
        file.writelines(record.model_dump_json() + "\n" for record in made_episodes(**shape))


def measure(tasks):
    with TemporaryDirectory() as folder:
        # In a process of its own, since a child starts from its parent's peak memory.
        subprocess.run([sys.executable, __file__, folder, str(tasks)], check=True)
        command = [sys.executable, "-m", "patternbench", "report", folder, "--out", folder]
        began = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        seconds = time.perf_counter() - began
        assert status == 0
        log, page = (Path(folder, n).stat().st_size / 1e6 for n in ("episodes.jsonl", "index.html"))
    memory = usage.ru_maxrss * 1024 / 1e6
    print(f"| {30 * tasks:,} | {log:.0f} MB | {seconds:.0f} s | {memory:.0f} MB | {page:.1f} MB |")


if __name__ == "__main__":
    if sys.argv[1:]:
        write(*sys.argv[1:])
    else:
        print("| episodes | `episodes.jsonl` | time | peak memory | page |")
        measure(334)
        measure(3334)
