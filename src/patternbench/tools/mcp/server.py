"""A server's tools as LangChain tools, which last through the server's failures."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.tools import BaseTool, ToolException

from patternbench.errors import IncompleteError, InputError
from patternbench.source import fingerprint
from patternbench.tools.lost import ToolLost
from patternbench.tools.mcp.connection import Connection
from patternbench.tools.mcp.results import observation
from patternbench.tools.mcp.transports import transport_for


class McpTool(BaseTool):
    call: Callable[[str, dict[str, Any]], Awaitable[str]]

    def _run(self, /, **arguments: Any) -> str:
        return asyncio.run(self._arun(**arguments))

    async def _arun(self, /, **arguments: Any) -> str:
        return await self.call(self.name, arguments)


class McpServer:
    """`spec` is a command or a URL. It may hold secrets, so `hash` leaves it out."""

    def __init__(self, spec: str) -> None:
        self._transport = transport_for(spec)
        self._lock = threading.Lock()
        self._suspect = False
        # For messages only.
        self.name = self._transport.label
        try:
            self._connection = Connection(self._transport)
        except ConnectionError as error:
            raise InputError(f"--mcp {self.name}: could not connect: {error}") from error
        if not self._connection.listed:
            self.close()
            raise InputError(f"--mcp {self.name}: the server has no tools")
        self.hash = self._fingerprint()
        self.tools: list[BaseTool] = [
            McpTool(
                name=tool.name,
                description=(tool.description or tool.title or tool.name).strip(),
                args_schema={"properties": {}} | tool.input_schema,
                call=self._call,
            )
            for tool in self._connection.listed
        ]

    def revive(self) -> None:
        """Connect anew if the server has died or hung, so that no later episode pays for it."""
        with self._lock:
            suspect, self._suspect = self._suspect, False
            if not suspect or self._connection.answers():
                return
            self.close()
            notice = f"The MCP server {self.name} stopped answering. {self._transport.clue}"
            logging.getLogger(__name__).warning(notice.strip())
            try:
                self._connection = Connection(self._transport)
            except ConnectionError as error:
                raise IncompleteError(f"the MCP server {self.name} is down: {error}") from error
            if self._fingerprint() != self.hash:
                raise IncompleteError(f"the MCP server {self.name} changed during the run")

    def close(self) -> None:
        self._connection.close()

    async def _call(self, tool: str, arguments: dict[str, Any]) -> str:
        try:
            result = await self._connection.call(tool, arguments)
        except (ToolLost, asyncio.CancelledError):
            self._suspect = True
            raise
        if result.is_error:
            raise ToolException(observation(result))
        return observation(result)

    def _fingerprint(self) -> str:
        info = self._connection.info
        tools = [[t.name, t.description, t.input_schema] for t in self._connection.listed]
        return fingerprint([info and [info.name, info.version], tools, self._transport.scripts()])
