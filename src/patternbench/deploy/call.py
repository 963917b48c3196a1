"""`AgentCall`: the caller's side of one call to an `Agent`."""

import asyncio
import inspect
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any, NoReturn

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from patternbench.base.threads import in_thread, run_on
from patternbench.deploy.callbacks import Callbacks, OnToken
from patternbench.deploy.interrupts import CHECKPOINTER, SCRATCHPAD, Interrupts, users_values
from patternbench.deploy.journal import Entry, Journal, Progress
from patternbench.deploy.reply import AgentReply, ShownText, Token
from patternbench.episode.approvals import Approver
from patternbench.episode.meter import Meter
from patternbench.episode.model import WARM_UP, Backend
from patternbench.episode.streams import streamed
from patternbench.episode.tools import Observation, RunTool
from patternbench.errors import InputError
from patternbench.records.episode import Call, Piece, Reply, Request, Step
from patternbench.records.events import Observer
from patternbench.tools.runtime import runtime_of


class AgentCall(Observer):
    """A session's `Caller`. Make it in the caller's context, and use it on the agent's loop."""

    def __init__(
        self,
        config: RunnableConfig,
        loop: asyncio.AbstractEventLoop | None,
        approve: Approver | None,
        model_of: Callable[[str], str],
        shown: ShownText,
        put: Callable[[AgentReply], object] | None,
        slots: asyncio.Semaphore,
    ) -> None:
        self._slots, self._has_slot = slots, False
        # A person is asked one thing at a time, and other calls may run meanwhile.
        self._asking = asyncio.Lock()
        self.loop, self._approve, self._shown, self.put = loop, approve, shown, put
        values = config.get("configurable", {})
        self.config = RunnableConfig(
            configurable=users_values(values),
            tags=config.get("tags", []),
            metadata=config.get("metadata", {}),
        )
        self.runtime = runtime_of(config) if SCRATCHPAD in values else None
        self.context = copy_context()
        self.context.run(var_child_runnable_config.set, None)
        self.callbacks, self._model_of = Callbacks(config, self._dispatch), model_of
        self.journal, self.interrupts = Journal(Progress()), None
        if values.get(CHECKPOINTER) and not approve:
            self.interrupts = Interrupts(values, self._dispatch if loop else None)

    async def take_slot(self) -> None:
        await self._slots.acquire()
        self._has_slot = True

    def free_slot(self) -> None:
        if self._has_slot:
            self._has_slot = False
            self._slots.release()

    async def resume(self, question: str) -> None:
        """Take up the progress from before an interrupt, if there was one."""
        progress = await self.interrupts.load() if self.interrupts else None
        if progress and progress.question != question:
            raise InputError("the call cannot be resumed: its question has changed")
        self.journal = Journal(progress or Progress(question=question))
        if self.interrupts:
            self.journal.take_answers(self.interrupts.ask)

    async def save(self) -> None:
        if self.interrupts and self.journal.progress.approvals:
            await self.interrupts.save(self.journal.progress)

    async def interrupt(self) -> NoReturn:
        assert self.interrupts
        approval = self.journal.progress.approvals[-1]
        while True:
            self.interrupts.ask(approval.call)
            approval.unasked += 1
            await self.save()

    async def finish(self, reply: str) -> str:
        """Return the rest of the reply, after what has been shown."""
        await self.callbacks.show(rest := self._shown.rest_of(reply))
        return rest

    def step(self, step: Step) -> None:
        if self.put:
            self.put(AgentReply.of("", step=step))

    async def call_model(self, meter: Meter, send: Backend, request: Request, seed: int) -> Reply:
        async def make() -> Entry:
            model, sending = self._model_of(request.role), partial(self._send, send, request, seed)
            return Entry(reply=await self.callbacks.call_model(model, request, sending))

        # A seed stands for the call's place. The prompt may have changed, as by the date in it.
        reply = (await self.journal.once(meter, f"{request.role} {seed}", make)).reply
        assert reply
        return reply

    async def _send(self, send: Backend, request: Request, seed: int, on_token: OnToken) -> Reply:
        # The harness's own check of the server is no part of the conversation.
        if not (self.put or self.callbacks.listening) or request.max_tokens == WARM_UP.max_tokens:
            return await send(request, seed)
        self._shown.begin(request)
        pieces = asyncio.Queue[Piece | None]()
        with streamed(request, lambda piece: pieces.put_nowait(piece or Piece())) as asked:
            sending = asyncio.ensure_future(send(asked, seed))
            sending.add_done_callback(lambda _: pieces.put_nowait(None))
            try:
                while piece := await pieces.get():
                    if piece.content:
                        await self._show(Token(request.role, piece.content), on_token)
                return await sending
            finally:
                sending.cancel()

    async def _show(self, token: Token, on_token: OnToken) -> None:
        text = self._shown.add(token.text)
        if self.put:
            self.put(AgentReply.of(text, token=token))
        await on_token(token.text)
        await self.callbacks.show(text)

    async def call_tool(self, meter: Meter, call: Call, run: RunTool) -> Observation:
        async def make() -> Entry:
            return Entry(observation=await self.callbacks.call_tool(call, run))

        entry = await self.journal.once(meter, str(call), make)
        await self.save()  # An approved call is not made again, even if this process now dies.
        return entry.observation

    async def approve(self, call: Call) -> object:
        if not self._approve:
            return await self.journal.answer(call) if self.interrupts else False
        async with self._asking:
            self.free_slot()
            answer = await in_thread(partial(self.context.copy().run, self._approve, call))
            if inspect.isawaitable(answer):
                answer = await self._dispatch(lambda: answer)
            await self.take_slot()
        return answer

    async def _dispatch(self, work: Callable[[], Any]) -> Any:
        loop = self.loop or asyncio.get_running_loop()
        return await asyncio.wrap_future(self.context.copy().run(run_on, loop, work))
