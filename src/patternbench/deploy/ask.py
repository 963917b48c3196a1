"""Answer people's questions, with no grading and no stored run: for `ask`, `serve` and `agent`."""

from collections.abc import Iterator
from contextlib import aclosing, closing, contextmanager

from rich.console import Console

from patternbench.base.threads import EventLoops, run_to_end
from patternbench.episode.failures import MISCONFIGURED
from patternbench.errors import IncompleteError, InputError
from patternbench.executors.host import EpisodeRunner, HostRunner
from patternbench.job.connect import Connection, connect
from patternbench.job.plan import (
    Job,
    check_approvals,
    check_schemas,
    load_patterns,
    tool_sources,
    with_policy,
)
from patternbench.records.episode import EXTERNAL, EpisodeKey
from patternbench.records.events import Observer
from patternbench.records.settings import Settings
from patternbench.records.task import Task
from patternbench.suite import find_suite, tools_alone
from patternbench.suite.suite import Suite
from patternbench.suite.truth import Grading

# A person's question has no setup or data of its own.
BLANK = Task(id="ask", question="", answer="")


@contextmanager
def open_question_job(settings: Settings) -> Iterator[Job]:
    """Load the patterns, and the tools of one suite or of none."""
    extra = tool_sources(settings)
    patterns = load_patterns(settings)
    has_tools = settings.suites or extra or all(pattern.own for pattern in patterns.values())
    if len(settings.suites) > 1 or not has_tools:
        raise InputError(
            "name one suite with -s, or give tools with --tools, --data, --docs or --mcp"
        )
    suite = (
        find_suite(settings.suites[0], extra, Grading(no_answers=True, own_tools=True))
        if settings.suites
        else tools_alone(extra)
    )
    with closing(suite):
        check_schemas(suite)
        check_approvals(settings, [suite])
        yield Job(settings, {suite.name: with_policy(suite, settings)}, patterns)


def check_deployable(job: Job) -> None:
    """Raise InputError unless the job's one pattern can answer questions outside a benchmark."""
    [pattern], [suite] = job.patterns.values(), job.suites.values()
    if pattern.upper_bound:
        raise InputError(
            f"{pattern.name} needs the expected answer, so it cannot be served or shipped"
        )
    if pattern.own:
        raise InputError(f"{pattern.name} is your own agent: use it as it is")
    if pattern.remote:
        raise InputError(f"{pattern.name} is served already: give a built-in pattern or a .py file")
    if kind := pattern.cannot_run(BLANK, suite):
        raise InputError(f"{pattern.name} cannot be served on {suite.name}, which has tasks {kind}")
    try:
        suite.suite_tools.admit(BLANK)
    except InputError as error:
        raise InputError(f"{suite.name}: a served World is given no setup: {error}") from error


def task_id_of(question: str, suite: Suite) -> str:
    """Return the id that seeds the model calls, so that a suite's question gets the run's seeds."""
    return next((task.id for task in suite.tasks if task.question == question), BLANK.id)


def ask_each(question: str, settings: Settings, console: Console, observer: Observer) -> None:
    """Put one question to each arm."""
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
    with closing(EventLoops()) as loops:
        for arm in plan.arms:
            if job.patterns[arm.pattern].cannot_run(task, suite):
                continue
            runner = (
                EpisodeRunner(job, observer, loops)
                if arm.model == EXTERNAL
                else HostRunner(connection.servers[0], job, observer, loops)
            )
            async with aclosing(runner):
                await runner.load(arm)
                with closing(suite.episode_tools(task)) as tools:
                    record = await runner.run(EpisodeKey(suite.name, task.id, *arm, 0), task, tools)
            if record.outcome == "server_error":
                if record.failure == MISCONFIGURED:
                    raise InputError(f"{record.pattern}: {record.error}")
                raise IncompleteError(f"the server failed: {record.error!r}")
