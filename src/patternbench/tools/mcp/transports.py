"""Read what `--mcp` was given, and reach the server that it names."""

import os
import re
import shlex
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from patternbench.errors import InputError
from patternbench.loopback import is_loopback
from patternbench.source import fingerprint

LOG_BYTES = 1500
# A server prints these as its address, and to a client they mean this machine.
ANY_ADDRESS = ("0.0.0.0", "::")
SCRIPTS = (".py", ".js", ".mjs", ".ts", ".sh")
# With any 5xx, these say nothing about the call that they answer.
FAULTS = {401, 403, 404, 408, 429}
# -I keeps this folder off the guard's import path.
GUARD = [sys.executable, "-I", "-S", str(Path(__file__).with_name("guard.py"))]


def transport_for(spec: str) -> "Command | Address":
    spec = spec.strip()
    return Address(spec) if re.match(r"https?://", spec, re.IGNORECASE) else Command(spec)


class Command:
    faults = 0

    def __init__(self, line: str) -> None:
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
        self._scripts = [Path(word) for word in words if word.endswith(SCRIPTS)]
        # On Windows, the SDK's job object does the guard's work.
        self._words = words if windows else [*GUARD, str(os.getpid()), *words]
        # What is known of why the last connection failed.
        self.clue = ""

    def scripts(self) -> list[str]:
        """The hash of each script that the command names."""
        texts = (path.read_bytes() for path in self._scripts if path.is_file())
        return [fingerprint(text.replace(b"\r\n", b"\n")) for text in texts]

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        program, *arguments = self._words
        server = StdioServerParameters(
            command=program, args=arguments, env=dict(os.environ), encoding_error_handler="replace"
        )
        with TemporaryFile("a+", errors="replace") as log:
            try:
                async with stdio_client(server, errlog=log) as streams:
                    yield streams
            finally:
                log.seek(max(0, log.seek(0, os.SEEK_END) - LOG_BYTES))
                tail = log.read().strip()
                self.clue = tail and f"Its last output:\n{tail}"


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
    token = os.environ.get(name, "").strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise InputError("--mcp: the variable that #token-env names is not set to a token")
    return token
