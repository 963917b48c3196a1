"""`Conversation`: people's questions to one arm, with no grading and no stored run."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from patternbench.base.threads import CodeThreads, in_thread
from patternbench.errors import InputError
from patternbench.executors.handles import InProcessHandle
from patternbench.executors.local import LocalExecutor, OpenSession
from patternbench.executors.session import Caller
from patternbench.job import Job, check_approvals, load_patterns, tool_sources, with_policy
from patternbench.records.episode import Arm, EpisodeKey, EpisodeRecord
from patternbench.records.events import Observer
from patternbench.records.settings import Settings
from patternbench.records.task import Task
from patternbench.suite import find_suite, tools_alone
from patternbench.suite.truth import Grading

# A person's question has no setup or data of its own.
BLANK = Task(id="ask", question="", answer="")


class Conversation:
    """Each question is an episode. They share a history, a World and a session."""

    def __init__(
        self,
        executor: LocalExecutor,
        arm: Arm,
        history: Sequence[BaseMessage] = (),
        instructions: str = "",
    ) -> None:
        self._executor, self._arm, self._instructions = executor, arm, instructions
        [self._suite] = executor.job.suites.values()
        self.history, self.turns = list(history), 0
        self._session: OpenSession | None = None
        # The seed of a model call derives from the task, and from the call's place.
        self._task_id, self._model_calls = BLANK.id, 0

    async def ask(
        self, task: Task, observer: Observer, caller: Caller | None = None
    ) -> EpisodeRecord:
        """Answer the task's question. Raises IncompleteError or OutsideFault if it cannot start."""
        executor = self._executor
        asked = (str(one.text) for one in self.history if isinstance(one, HumanMessage))
        first = next(asked, task.question)
        if not self.turns:  # One of the suite's own questions gets the seeds that it has in a run.
            same = (one.id for one in self._suite.tasks if one.question == first)
            self._task_id = next(same, BLANK.id) if task.id == BLANK.id else task.id
        key = EpisodeKey(self._suite.name, self._task_id, *self._arm, 0)
        await executor.load(self._arm, observer.emit)
        session = self._session = self._session or await executor.open(key, task)
        if isinstance(session.handle, InProcessHandle):
            session.handle.caller = caller
        spec = executor.spec(key, task, session.specs, first)
        instructions = "\n".join(filter(None, [spec.inputs.instructions, self._instructions]))
        spec = replace(
            spec,
            inputs=replace(spec.inputs, instructions=instructions),
            history=self.history,
            earlier_calls=self._model_calls,
        )
        observer.started(key, executor.job.patterns[key.pattern].upper_bound)
        record = await executor.answer(session, spec, task, observer.emit)
        if record.answer is not None:
            self.history = [*self.history, HumanMessage(task.question), AIMessage(record.answer)]
            self.turns += 1
            self._model_calls += record.model_calls or 0
        return record

    async def is_lost(self) -> bool:
        """Say whether its code has crashed or hung, and taken the tools' state with it."""
        return self._session is not None and not await in_thread(self._session.handle.is_usable)

    async def aclose(self) -> None:
        if session := self._session:
            self._session = None
            await in_thread(session.close)


@contextmanager
def open_question_job(settings: Settings, in_process: bool = False) -> Iterator[Job]:
    """Load the patterns, and the tools of one suite or of none."""
    with ExitStack() as opened:
        threads = opened.enter_context(closing(CodeThreads.start())) if in_process else None
        extra = replace(tool_sources(settings), thread=threads and threads.tools)
        patterns = load_patterns(settings, threads and threads.pattern)
        all_own = all(pattern.own for pattern in patterns.values())
        if len(settings.suites) > 1 or not (settings.suites or extra.give_tools or all_own):
            raise InputError(
                "name one suite with -s, or give tools with --tools, --data, --docs or --mcp"
            )
        suite = (
            find_suite(settings.suites[0], extra, Grading(no_answers=True, own_tools=True))
            if settings.suites
            else tools_alone(extra)
        )
        opened.callback(suite.close)
        check_approvals(settings, [suite])
        yield Job(settings, {suite.name: with_policy(suite, settings)}, patterns, threads)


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
