"""The grader's verdict, during an episode, for the one pattern that is an upper bound."""

from pathlib import Path

from patternbench.episode.meter import Meter
from patternbench.records.task import Task
from patternbench.runner.forbidden import forbidden_call
from patternbench.runner.scoring import is_right
from patternbench.runner.state import difference, read_state
from patternbench.threads import in_thread
from patternbench.tools import EpisodeTools


async def consult(
    task: Task, workspace: EpisodeTools, meter: Meter, folder: Path, answer: str
) -> bool:
    if meter.turn <= len(task.follow_ups):
        return True  # Only the last turn has an expected answer.
    if forbidden_call(meter.steps, task.forbidden, workspace.tools):
        return False
    if task.state is not None and difference((await read_state(workspace)).value, task.state):
        return False
    try:
        return await in_thread(lambda: is_right(answer, task, folder))
    except Exception:
        return True  # The episode ends, and its own grading then reports the crash.
