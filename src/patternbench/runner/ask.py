"""Put one question to each arm, with no grading and no record."""

from contextlib import aclosing, closing
from typing import Protocol

from rich.console import Console

from patternbench.episode.meter import Meter
from patternbench.errors import IncompleteError, InputError
from patternbench.records.episode import EpisodeKey, EpisodeRecord, Step
from patternbench.records.task import Task
from patternbench.runner.job import open_lone_job
from patternbench.runner.player import Player
from patternbench.runner.stage import Stage, open_stage
from patternbench.runner.station import Station
from patternbench.settings import Settings
from patternbench.threads import run_to_end


class Watcher(Protocol):
    def begin(self, label: str) -> None: ...
    def step(self, step: Step) -> None: ...
    def end(self, record: EpisodeRecord) -> None: ...


def ask_each(question: str, settings: Settings, console: Console, watcher: Watcher) -> None:
    if not question.strip():
        raise InputError("the question is empty")
    with open_lone_job(settings) as job, open_stage(job, console) as stage:
        run_to_end(_ask(question, stage, watcher))


async def _ask(question: str, stage: Stage, watcher: Watcher) -> None:
    [suite], [plan] = stage.job.suites.values(), stage.manifest.plans
    # One of the suite's own questions comes with its state, its data and its later turns.
    own = (task for task in suite.tasks if question.strip() in (task.question, task.id))
    task = next(own, Task(id="ask", question=question, answer=""))
    if stage.manifest.upper_bounds and not task.answer:
        raise InputError("the oracle needs an expected answer: ask one of the suite's own tasks")
    with closing(Player(stage.job)) as player:
        for model in plan.models:
            async with aclosing(Station(stage.hosts[0], model, stage.manifest)) as station:
                for arm in (arm for arm in plan.arms if arm.model == model):
                    pattern = stage.job.patterns[arm.pattern]
                    if pattern.cannot_run(task, suite):
                        continue
                    await station.warm_up(station.cast(arm.pattern))
                    watcher.begin(str(arm) + " (upper bound)" * pattern.upper_bound)
                    key = EpisodeKey(suite.name, task.id, *arm, 0)
                    with closing(suite.episode_tools(task)) as workspace:
                        meter = Meter(stage.manifest.budget, watcher.step)
                        backend = station.backend(arm.pattern)
                        record = await player.perform(key, task, workspace, backend, meter)
                    if record.outcome == "server_error":
                        raise IncompleteError(f"the server failed: {record.error!r}")
                    watcher.end(record)
