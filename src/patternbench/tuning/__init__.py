"""`tune`: split the tasks, search each pattern for equal time, and measure on the holdout once."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

from rich.console import Console

from patternbench.base.redaction import remember_keys
from patternbench.base.source import fingerprint
from patternbench.errors import IncompleteError
from patternbench.job import load_patterns
from patternbench.job.connect import Connection, connect
from patternbench.records.manifest import conditions
from patternbench.records.settings import Settings
from patternbench.runner.execute import remember_given_keys
from patternbench.runner.judging import open_judge
from patternbench.tuning.candidate import file_name
from patternbench.tuning.history import TUNED, record_look, record_split
from patternbench.tuning.holdout import Tuned, measure_holdout
from patternbench.tuning.inputs import Inputs, open_inputs
from patternbench.tuning.search import Workshop
from patternbench.tuning.shares import HOLDOUT_SHARE, SHARED, search_all
from patternbench.tuning.state import Account, open_state
from patternbench.tuning.trials import Trials


@dataclass(frozen=True)
class Teacher:
    model: str
    host: str | None = None


@contextmanager
def tune(
    settings: Settings, seconds: float, teacher: Teacher | None, console: Console
) -> Iterator[Tuned]:
    """The tuning counts as finished once the caller has written up what this yields."""
    remember_given_keys(settings)
    settings = settings.model_copy(update={"time": seconds})
    with ExitStack() as stack:
        inputs = stack.enter_context(open_inputs(settings))
        console.print(str(inputs), markup=False)
        judge = stack.enter_context(open_judge(settings, console))
        teaching = stack.enter_context(_connect_teacher(inputs, teacher, console))
        student = stack.enter_context(connect(inputs.tuning_job, console, one_model=True))
        [name] = inputs.job.suites
        wanted = settings.out or TUNED / file_name(name)
        folder, state = stack.enter_context(
            open_state(wanted, _conditions(inputs, student, teaching))
        )
        record_split(inputs.split)
        trials = Trials(student, judge, folder / "search", console)
        taught = teaching and Trials(teaching, judge, folder / "teacher", console)
        shop = Workshop(inputs.split, trials, taught, state, folder / "candidates", console)
        save = partial(state.save, folder)
        again = "Continuing" if state.spent else "Tuning"
        length = timedelta(seconds=round(seconds))
        console.print(f"{again} in {folder}, for {length} in all.", markup=False)
        try:
            search_all(inputs, shop, seconds, save)
        except IncompleteError as error:
            raise IncompleteError(
                f"{str(error).rstrip('.')}. The same command continues."
            ) from error
        state.look = state.look or record_look(inputs.split)
        save()
        spent = sum(sum(account.values()) for account in state.spent.values())
        left = max(seconds - spent, HOLDOUT_SHARE * seconds / 2)
        with Account(left, state.spent[SHARED], save).charging("holdout"):
            tuned = measure_holdout(inputs, shop, judge, folder, left)
        yield tuned
        state.finished = not tuned.problem
        save()


@contextmanager
def _connect_teacher(
    inputs: Inputs, teacher: Teacher | None, console: Console
) -> Iterator[Connection | None]:
    """It solves tasks with ReAct, and the run's tools and options."""
    if not teacher:
        yield None
        return
    job = inputs.tuning_job
    remember_keys(teacher.host or "")
    hosts = [teacher.host] if teacher.host else job.settings.hosts[:1]
    own = {"models": [teacher.model], "hosts": hosts, "protocols": ["auto"], "patterns": ["react"]}
    settings = job.settings.model_copy(update=own)
    with connect(
        replace(job, settings=settings, patterns=load_patterns(settings)), console
    ) as found:
        yield found


def _conditions(inputs: Inputs, student: Connection, teacher: Connection | None) -> str:
    asked = {"time", "cost_weight", "limits", "protocols", "repeats", "judge"}
    return fingerprint(
        [
            conditions(student.manifest),
            teacher and {name: one.digest for name, one in teacher.manifest.models.items()},
            [[task.model_dump(mode="json") for task in side] for side in inputs.split[:3]],
            student.job.settings.model_dump(mode="json", include=asked),
        ]
    )
