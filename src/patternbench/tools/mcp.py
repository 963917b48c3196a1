"""The tools of an MCP server, over stdio or HTTP. Needs the `mcp` extra."""

import asyncio
import json
import logging
import math
import os
import re
import shlex
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import anyio
import httpx2
from anyio.abc import TaskStatus
from anyio.from_thread import start_blocking_portal
from langchain_core.tools import BaseTool, ToolException
from mcp import Client, ConnectionClosedError, MCPError, types
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from patternbench.base.hosts import is_loopback, token_from
from patternbench.base.redaction import mask_keys
from patternbench.base.source import find_siblings, fingerprint, read_code
from patternbench.base.watchdog import watched
from patternbench.errors import IncompleteError, InputError
from patternbench.tools import ToolLost
from patternbench.tools.json_schema import simplify

LOG_BYTES = 1500
# A server prints these as its address, and to a client they mean this machine.
ANY_ADDRESS = ("0.0.0.0", "::")
SCRIPTS = (".py", ".js", ".mjs", ".ts", ".sh")
# With any 5xx, these say nothing about the call that they answer.
FAULTS = {401, 403, 404, 408, 429}

# Long, since `npx` and `uvx` download a server the first time.
START_S = 60.0
PROBE_S = 5.0

# The SDK logs a traceback for each stray line that a server prints.
for name in ("mcp", "client"):
    logging.getLogger(name).addHandler(logging.NullHandler())


class Command:
    faults = 0

    def __init__(self, line: str, folder: Path) -> None:
        windows = sys.platform == "win32"
        try:
            words = shlex.split(line.replace("\\", "\\\\") if windows else line)
        except ValueError as error:
            raise InputError(f"--mcp: cannot read the command: {str(error).lower()}") from error
        if not words:
            raise InputError("--mcp: give a command or a URL")
        if "=" in words[0]:
            raise InputError("--mcp: the command is run with no shell, so set its variables first")
        # Later words may be secrets.
        self.label = " ".join([words[0], *(word for word in words[1:] if word.endswith(SCRIPTS))])
        words = [os.path.expanduser(word) for word in words]  # noqa: PTH111
        self._scripts = [folder / word for word in words if word.endswith(SCRIPTS)]
        self._folder = folder
        # On Windows, the SDK's job object does the watchdog's work.
        self._words = words if windows else watched(words)
        # What is known of why the last connection failed.
        self.clue = ""

    def scripts(self) -> list[str]:
        """Return the hash of each script that the command names, and of the modules beside it."""
        scripts = [path for path in self._scripts if path.is_file()]
        texts = [path.read_bytes() for path in scripts]
        for path in (script for script in scripts if script.suffix == ".py"):
            texts += [code for _, code in sorted(find_siblings(path, read_code(path)).items())]
        return [fingerprint(text.replace(b"\r\n", b"\n")) for text in texts]

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        program, *arguments = self._words
        server = StdioServerParameters(
            command=program,
            args=arguments,
            cwd=self._folder,
            env=dict(os.environ),
            encoding_error_handler="replace",
        )
        with TemporaryFile("a+", errors="replace") as log:
            try:
                async with stdio_client(server, errlog=log) as streams:
                    yield streams
            finally:
                log.seek(max(0, log.seek(0, os.SEEK_END) - LOG_BYTES))
                tail = log.read().strip()
                self.clue = tail and f"Its last output:\n{mask_keys(tail)}"


class Address:
    def __init__(self, text: str) -> None:
        try:
            url = httpx2.URL(text)
        except httpx2.InvalidURL as error:
            raise InputError("--mcp: not a valid URL") from error
        self.label = f"{url.scheme}://{url.netloc.decode()}"
        self.clue = ""
        self.faults = 0
        self._headers = {"Authorization": f"Bearer {_token(url.fragment)}"} if url.fragment else {}
        self._url = url.copy_with(fragment=None)
        self._sse = url.path.rstrip("/").endswith("/sse")

    def scripts(self) -> list[str]:
        return []

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        self.clue = ""
        if self._sse:
            async with sse_client(str(self._url), httpx_client_factory=self._client) as streams:
                yield streams
        else:
            async with (
                self._client() as client,
                streamable_http_client(
                    str(self._url), http_client=client, max_sse_event_size=None
                ) as streams,
            ):
                yield streams

    def _client(self, headers: object = None, timeout: object = None, auth: object = None) -> Any:
        return httpx2.AsyncClient(
            headers=self._headers,
            # A call may take as long as its episode allows.
            timeout=httpx2.Timeout(None, connect=10),
            trust_env=not (is_loopback(self._url.host) or self._url.host in ANY_ADDRESS),
            event_hooks={"response": [self._note]},
        )

    async def _note(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self.faults += response.is_server_error or response.status_code in FAULTS
            self.clue = ""
        # The SDK's errors leave the status out. Streamable HTTP lets a server refuse other methods.
        if response.is_error and (response.request.method == "POST" or self._sse):
            self.clue = f"It answered HTTP {response.status_code}."
            if response.status_code in (401, 403):
                self.clue += " To send a token, end the URL in #token-env=VARIABLE."


def _token(fragment: str) -> str:
    key, _, name = fragment.partition("=")
    if key != "token-env":
        raise InputError("--mcp: only #token-env=NAME may follow the URL")
    if not (token := token_from(name)):
        raise InputError("--mcp: the variable that #token-env names is not set to a token")
    return token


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


class McpTool(BaseTool):
    call: Callable[[str, dict[str, Any]], Awaitable[str]]

    def _run(self, /, **arguments: Any) -> str:
        return asyncio.run(self._arun(**arguments))

    async def _arun(self, /, **arguments: Any) -> str:
        return await self.call(self.name, arguments)


class McpServer:
    """`spec` is a command or a URL. It may hold secrets, so `hash` leaves it out."""

    def __init__(self, spec: str, folder: Path) -> None:
        is_address = re.match(r"https?://", spec := spec.strip(), re.IGNORECASE)
        self._transport = Address(spec) if is_address else Command(spec, folder)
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
        self.tools: list[BaseTool] = [self._as_tool(tool) for tool in self._connection.listed]

    def _as_tool(self, tool: types.Tool) -> McpTool:
        try:
            schema = simplify(tool.input_schema)
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            self.close()
            cause = error if isinstance(error, ValueError) else "its schema is not JSON Schema"
            raise InputError(f"--mcp {self.name}: the tool {tool.name!r}: {cause}") from error
        description = (tool.description or tool.title or tool.name).strip()
        return McpTool(name=tool.name, description=description, args_schema=schema, call=self._call)

    def revive(self) -> None:
        """Reconnect if the server has died or hung, so that later episodes are not affected."""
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


def observation(result: types.CallToolResult) -> str:
    data = result.structured_content
    texts = [_text(block) for block in result.content]
    # The Python SDK sends a list as a block for each item, and wraps the whole in "result".
    wrapped = isinstance(data, dict) and data.keys() == {"result"}
    if wrapped and isinstance(data["result"], list):
        return json.dumps(data["result"], ensure_ascii=False)
    if data is not None and not any(isinstance(b, types.TextContent) for b in result.content):
        texts.insert(0, json.dumps(data["result"] if wrapped else data, ensure_ascii=False))
    return "\n".join(texts) or "(no result)"


def _text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.EmbeddedResource():
            return f"[binary resource {block.resource.uri}, not shown]"
        case types.ResourceLink():
            return f"[resource {block.name}: {block.uri}]"
    return f"[{block.mime_type}, not shown]"
