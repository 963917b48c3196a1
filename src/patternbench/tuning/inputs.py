"""Check what `tune` is given, and find the tasks to tune on and to hold out."""

from collections.abc import Iterator, Sized
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from patternbench.errors import InputError
from patternbench.job import Job, open_job
from patternbench.job.patterns import Pattern
from patternbench.records.episode import UNGRADED
from patternbench.records.settings import Settings
from patternbench.runner.execute import check_judge
from patternbench.suite import dev_split
from patternbench.tuning.history import read_history
from patternbench.tuning.split import MOST_TASKS, Split, split_by_dev, split_by_group


@dataclass(frozen=True)
class Inputs:
    # The job as it was asked for, and one whose suite has the tasks to tune on.
    job: Job
    tuning_job: Job
    split: Split

    @property
    def tunable(self) -> list[Pattern]:
        """A user's own agent is only measured."""
        return [one for one in self.job.patterns.values() if not (one.own or one.remote)]

    def __str__(self) -> str:
        training, validation, holdout, left_out = self.split
        how = "by group" if self.job is self.tuning_job else "by the suite's dev split"
        line = f"Tasks, split {how}: {len(training):,} for training, {len(validation):,} for "
        line += f"validation and {len(holdout):,} held out."
        rest = f" {left_out:,} are left out, since they would link the holdout to tuning."
        return line + rest * bool(left_out)


@contextmanager
def open_inputs(settings: Settings) -> Iterator[Inputs]:
    _check(settings)
    with ExitStack() as stack:
        job = tuning_job = stack.enter_context(open_job(settings))
        [tasks] = job.tasks.values()
        if dev := dev_split(settings.suites[0]):
            only_dev = settings.model_copy(update={"suites": [dev]})
            tuning_job = stack.enter_context(open_job(only_dev))
        [dev_tasks] = tuning_job.tasks.values()
        if max(len(tasks), len(dev_tasks)) > MOST_TASKS:
            raise InputError(f"tune takes at most {MOST_TASKS:,} tasks: give --limit {MOST_TASKS}")
        for one in job, tuning_job:
            check_judge(one)
        if not settings.judge and any(task.grader == UNGRADED for task in tasks + dev_tasks):
            raise InputError("tune needs verdicts: give answers, or --judge")
        try:
            if dev:
                # A whole file has its development rows among the others.
                [suite] = tuning_job.suites.values()
                in_dev = {task.id: task for task in suite.tasks}
                main = [task for task in tasks if in_dev.get(task.id) != task]
                split = split_by_dev(dev_tasks, main, read_history(), settings.seed)
            else:
                split = split_by_group(tasks, read_history(), settings.seed)
        except InputError as error:
            raise InputError(f"{settings.suites[0]}: {error}") from error
        inputs = Inputs(job, tuning_job, split)
        if not inputs.tunable:
            raise InputError("tune needs a pattern: your own agent is only measured beside it")
        if bound := next((one.name for one in inputs.tunable if one.upper_bound), None):
            raise InputError(f"{bound} cannot be shipped, so it is not tuned")
        yield inputs


def _check(settings: Settings) -> None:
    for name in "replay", "shard", "race", "ray":
        if getattr(settings, name):
            raise InputError(f"tune does not combine with --{name}")
    if len(settings.suites) != 1:
        raise InputError("tune takes one suite, whose tools the agent will have: name it with -s")
    several: dict[str, Sized] = {
        "model": settings.models,
        "protocol": settings.protocols,
        "think": settings.think_levels,
    }
    for flag, values in several.items():
        if len(values) > 1:
            raise InputError(f"tune takes one --{flag}. `choose` compares several.")
