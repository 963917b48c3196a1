"""One session with a server, on a thread of its own, since it outlasts any episode's loop."""

import asyncio
import logging
import math
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any

import anyio
from anyio.abc import TaskStatus
from anyio.from_thread import start_blocking_portal
from mcp import Client, ConnectionClosedError, MCPError, types

from patternbench.tools.lost import ToolLost
from patternbench.tools.mcp.transports import Address, Command

# Roomy, since `npx` and `uvx` download a server the first time.
START_S = 60.0
PROBE_S = 5.0

# The SDK logs a traceback for each stray line that a server prints.
for name in ("mcp", "client"):
    logging.getLogger(name).addHandler(logging.NullHandler())


class Connection:
    """Raises ConnectionError if the server cannot be reached."""

    def __init__(self, transport: Address | Command) -> None:
        self._transport = transport
        self.listed: list[types.Tool] = []
        with ExitStack() as stack:
            self._portal = stack.enter_context(start_blocking_portal())
            try:
                _, self._client = self._portal.start_task(self._hold)
            except Exception as error:
                raise ConnectionError(f"{_cause(error)}. {transport.clue}".strip()) from error
            stack.callback(self._portal.call, self._portal.stop, True)
            self.close = stack.pop_all().close
        self.info: types.Implementation | None = self._client.server_info

    async def _hold(self, task_status: TaskStatus[Client]) -> None:
        with anyio.fail_after(START_S) as scope:
            async with Client(self._transport.open(), cache=None) as client:
                page = await client.list_tools()
                self.listed += page.tools
                while page.next_cursor:
                    page = await client.list_tools(cursor=page.next_cursor)
                    self.listed += page.tools
                scope.deadline = math.inf
                task_status.started(client)
                await anyio.sleep_forever()

    async def call(self, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        faults, task = self._transport.faults, asyncio.current_task()
        future: Future[types.CallToolResult]
        try:
            future = self._portal.start_task_soon(self._client.call_tool, tool, arguments)
        except RuntimeError as error:
            raise ToolLost("the MCP server has gone") from error
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError as error:
            if task and task.cancelling():
                raise
            raise ToolLost("the MCP server was restarted") from error
        except MCPError as error:
            if isinstance(error, ConnectionClosedError) or self._transport.faults > faults:
                raise ToolLost(f"the MCP server failed during a call to {tool}") from error
            raise

    def answers(self) -> bool:
        async def probe() -> None:
            with anyio.fail_after(PROBE_S):
                await self._client.list_tools()

        try:
            self._portal.call(probe)
        except (TimeoutError, MCPError, RuntimeError):
            return False
        return True


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return f"no answer within {START_S:g} s"
    return str(error).rstrip(".") or type(error).__name__
