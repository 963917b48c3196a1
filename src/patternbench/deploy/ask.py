"""`patternbench ask`: put one question to each arm."""

from contextlib import aclosing

from rich.console import Console

from patternbench.base.threads import run_to_end
from patternbench.deploy.conversation import BLANK, Conversation, open_question_job
from patternbench.errors import MISCONFIGURED, IncompleteError, InputError
from patternbench.executors.local import LocalExecutor
from patternbench.job.connect import Connection, connect
from patternbench.records.episode import EXTERNAL
from patternbench.records.events import Observer
from patternbench.records.settings import Settings


def ask_each(question: str, settings: Settings, console: Console, observer: Observer) -> None:
    if not question.strip():
        raise InputError("the question is empty")
    with open_question_job(settings) as job, connect(job, console) as connection:
        run_to_end(_ask_each(question, connection, observer))


async def _ask_each(question: str, connection: Connection, observer: Observer) -> None:
    job, manifest = connection.job, connection.manifest
    [suite], [plan] = job.suites.values(), manifest.plans
    # One of the suite's own questions comes with its state, its data and its later turns.
    own = (task for task in suite.tasks if question.strip() in (task.question, task.id))
    task = next(own, BLANK.model_copy(update={"question": question}))
    if manifest.upper_bounds and not task.answer:
        raise InputError("the oracle needs an expected answer: ask one of the suite's own tasks")
    for arm in plan.arms:
        if job.patterns[arm.pattern].cannot_run(task, suite):
            continue
        executor = LocalExecutor(job, None if arm.model == EXTERNAL else connection.servers[0])
        async with aclosing(executor), aclosing(Conversation(executor, arm)) as conversation:
            observer.finished(record := await conversation.ask(task, observer))
        if record.failure == MISCONFIGURED:
            raise InputError(f"{record.pattern}: {record.error}")
        if record.outcome == "server_error":
            raise IncompleteError(f"the episode was lost: {record.error!r}")
