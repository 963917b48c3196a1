"""Have a model judge a run's stored answers, after its episodes and outside their cost."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console

from patternbench.base.threads import in_thread, together
from patternbench.episode.replay import CLOCK_MOVED
from patternbench.episode.replies import checked, retry_delay
from patternbench.episode.schemas import in_key_order
from patternbench.errors import ConditionsChanged
from patternbench.graders.actions import STATE_UNREAD, rests_on_answer
from patternbench.graders.judge import (
    PROMPT,
    SHAPE,
    UNREADABLE,
    case_hash,
    read_verdict,
    request_for,
    shown_answer,
)
from patternbench.job.connect import open_server, thinking_token_limit
from patternbench.records.episode import (
    JUDGE,
    LOST,
    UNGRADED,
    EpisodeKey,
    EpisodeRecord,
    Judgement,
    Reply,
    Request,
)
from patternbench.records.events import Progress
from patternbench.records.manifest import JudgeInfo, Options
from patternbench.records.settings import Settings
from patternbench.records.store import latest_episodes, read_episodes
from patternbench.servers import ModelServer, chat
from patternbench.servers.roles import without_system

CALL_TIMEOUT_S = 600


class Judge:
    """A model on a server. A private server is its own, so that the run's keeps its tuning."""

    def __init__(self, server: ModelServer, model: str, num_ctx: int, concurrency: int) -> None:
        self._server, self.concurrency = server, concurrency
        # How many answers needed more than one request.
        self.asked_again = 0
        self._options = Options(num_ctx=num_ctx, num_predict=thinking_token_limit(num_ctx))
        self.info = JudgeInfo(model=model, digest=server.fetch(model).digest, prompt=PROMPT)
        server.tune([[model]], self._options, concurrency)
        # Such a server may sort a schema's keys, which would put the verdict before its reason.
        self._shape = in_key_order(SHAPE) if server.identify().wraps_llama_server else SHAPE

    async def ask(self, record: EpisodeRecord) -> Judgement | str:
        """Return the judgement, or why there is none. Raises ServerLost or ConditionsChanged."""
        model, unreadable, refused = self.info.model, False, False
        case = case_hash(record)
        if not shown_answer(record):
            reason = "It says nothing, or speaks only of how to grade it."
            return Judgement(model=model, case=case, correct=False, reason=reason)
        for number, delay in enumerate([*chat.BACK_OFF_S, 0]):
            self.asked_again += number == 1
            request = request_for(record, unreadable)
            if refused:  # A judge has no check-up, and Gemma 2's template takes no system message.
                request.messages = without_system(request.messages)
            reply = await self._send(request, seed=number)
            refused |= reply.error == "refused" and "role" in reply.content
            # Some servers file a whole reply as reasoning.
            said = reply.content.strip() or reply.thinking * (reply.done_reason == "stop")
            if not reply.error and (verdict := read_verdict(said)):
                correct, reason = verdict
                return Judgement(model=model, case=case, correct=correct, reason=reason)
            if reply.error == "context_overflow":
                return "the episode does not fit the judge's context: raise --num-ctx"
            if reply.error == "abandoned" or (wait_s := retry_delay(reply, delay)) is None:
                break
            if reply.error in ("unavailable", "refused"):
                await asyncio.sleep(wait_s)
            else:
                unreadable = True
        if not reply.error:
            return f"the judge's reply holds no verdict: {reply.content[:200]!r}"
        # Only a server that fails any request ends the judging.
        await chat.warm_up(model, self._server.backend(model, self._options))
        return f"the request to the judge failed: {reply.content[:200]!r}"

    async def _send(self, request: Request, seed: int) -> Reply:
        model = self.info.model
        request = request.model_copy(update={"format": self._shape})
        try:
            async with asyncio.timeout(CALL_TIMEOUT_S):
                reply = await self._server.backend(model, self._options)(request, seed)
        except TimeoutError:
            return Reply(error="abandoned", content=f"no reply in {CALL_TIMEOUT_S} s")
        if change := await in_thread(lambda: self._server.changed([model])):
            raise ConditionsChanged(change)
        return checked(reply)

    async def aclose(self) -> None:
        await self._server.aclose()


@contextmanager
def open_judge(settings: Settings, console: Console) -> Iterator[Judge | None]:
    if not settings.judge:
        yield None
        return
    with open_server(settings.judge_host or settings.first_host, console) as server:
        num_ctx = max(settings.options.num_ctx, Options().num_ctx)
        yield Judge(server, settings.judge, num_ctx, settings.concurrency)


def stored_judgements(records: Iterable[EpisodeRecord]) -> dict[str, Judgement]:
    return {record.judgement.case: record.judgement for record in records if record.judgement}


def replayed_judgements(
    recorded: Mapping[EpisodeKey, EpisodeRecord], replay: Path
) -> dict[str, Judgement]:
    """Return a recording's judgements, also for episodes whose results now show another time."""
    known = stored_judgements(recorded.values())
    for record in (one for one in read_episodes(replay) if CLOCK_MOVED in one.flags):
        as_then = record.model_copy(update={"steps": recorded[record.key].steps})
        if judgement := known.get(case_hash(as_then)):
            known[case_hash(record)] = judgement.model_copy(update={"case": case_hash(record)})
    return known


def awaits_judge(record: EpisodeRecord, has_judge: bool) -> bool:
    is_open = record.unsure or record.grader == UNGRADED
    if not (record.grader == JUDGE or (has_judge and is_open)) or record.outcome in LOST:
        return False
    if record.label:
        return record.label.grader_said is None
    return record.correct is None and record.failure != STATE_UNREAD


class Judging:
    """Gives verdicts from `known` judgements, and asks `judge`, if there is one, for the rest."""

    def __init__(
        self, judge: Judge | None, console: Console, known: dict[str, Judgement] | None = None
    ) -> None:
        self._judge, self._console, self._known = judge, console, dict(known or {})

    def unknown(self, run: Path, has_judge: bool) -> set[str]:
        """Return the cases that need a call to the judge."""
        self._known |= stored_judgements(read_episodes(run))
        waiting = (r for r in latest_episodes(run) if awaits_judge(r, has_judge))
        return {case_hash(r) for r in waiting if rests_on_answer(r)} - self._known.keys()

    async def run(
        self,
        run: Path,
        store: Callable[[EpisodeRecord], None],
        has_judge: bool,
        unload: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """Store a new record for each episode that gets a verdict.

        `unload` makes room for the judge, and is called only if it has to be asked.
        """
        judge, unknown = self._judge, self.unknown(run, has_judge)
        cases = unknown if judge else set()
        if cases and judge:
            line = f"Judging {len(cases)} distinct answers with {judge.info.model}."
            self._console.print(line, markup=False)
            if unload:
                await unload()
        waiting = (record for record in latest_episodes(run) if awaits_judge(record, has_judge))
        # By case, the one call that is made for it.
        asked: dict[str, asyncio.Task[Judgement | str]] = {}

        async def work(progress: Progress) -> None:
            for record in waiting:
                case = case_hash(record)
                is_new = rests_on_answer(record) and case in cases and case not in asked
                if is_new and judge:
                    asked[case] = asyncio.create_task(judge.ask(record))
                if _decide(record, await asked[case] if case in asked else self._known.get(case)):
                    store(record)
                if is_new:
                    progress.finished(record)

        try:
            with Progress(self._console, 0, len(cases), "answers") as progress:
                await together(work(progress) for _ in range(judge.concurrency if judge else 1))
        finally:
            if judge:
                if again := judge.asked_again:
                    self._console.print(f"The judge was asked again about {again} answers.")
                    judge.asked_again = 0
                await judge.aclose()


def _decide(record: EpisodeRecord, found: Judgement | str | None) -> bool:
    """Write a judgement, or why there is none, into the record. Say whether that changed it."""
    if not rests_on_answer(record):
        record.correct = record.strict = False
    elif isinstance(found, Judgement) and record.label:
        record.judgement, record.label.grader_said = found, found.correct
    elif isinstance(found, Judgement):
        record.judgement = found
        record.set_later_verdict(found.correct, strict=found.correct and not record.unsure)
    elif found and not record.label:
        record.outcome, record.failure, record.error = "grader_error", UNREADABLE, found
    else:
        return False
    if not record.unsure:  # Or a rescore would send the task's sure answers to the judge too.
        record.grader = JUDGE
    return True
