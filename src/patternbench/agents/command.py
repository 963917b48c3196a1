"""Any program as a pattern: the question on stdin, and the answer on stdout."""

import asyncio
import os
import re
import shlex
import shutil
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO
from urllib.parse import urlsplit

from patternbench.agents.endpoint import Endpoint
from patternbench.agents.responses import MODEL
from patternbench.base.pins import hash_path
from patternbench.base.redaction import mask_command
from patternbench.base.source import find_siblings, fingerprint, read_code
from patternbench.base.watchdog import OWN_GROUP, stop_watched, watched
from patternbench.episode import Episode
from patternbench.episode.failures import PatternError
from patternbench.episode.own_calls import OwnCalls
from patternbench.errors import InputError
from patternbench.records.episode import ModelStep, Request, ToolStep

POLL_S = 0.01
ANSWER_BYTES, LOG_BYTES = 1_000_000, 500
REQUEST_BYTES = 32 * 2**20


class CommandAgent:
    def __init__(self, line: str) -> None:
        try:
            words = shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line)
        except ValueError as error:
            raise InputError(f"cmd: cannot read the command: {str(error).lower()}") from error
        self._words = [os.path.expanduser(word) for word in words]  # noqa: PTH111
        if not words or not shutil.which(self._words[0]):
            found = repr(words[0]) if words else "none"
            raise InputError(f"cmd: no program {found}. The command is run with no shell.")
        if missing := [w for w in self._words[1:2] if w.endswith(".py") and not os.path.isfile(w)]:  # noqa: PTH113
            raise InputError(f"cmd: {missing[0]}: No such file or directory")
        self._folder = Path.cwd()
        # A run is shared, so it holds no absolute path and no key.
        shown = [Path(word).name if Path(word).is_absolute() else word for word in self._words]
        self.name = f"cmd:{mask_command(shown)}"

    def files(self) -> dict[str, str]:
        """Hash each file that the command names, and the modules that a script imports."""
        hashes = {}
        for before, word in zip(["", *self._words], self._words, strict=False):
            path = Path(word)
            if before == "-m":
                modules = find_siblings(
                    self._folder / "_", f"import {word}, {word}.__main__".encode()
                )
            elif not os.path.isfile(word) or (not before and path.is_absolute()):  # noqa: PTH113
                continue
            else:
                hashes[path.name] = hash_path(path)
                modules = (
                    find_siblings(path.resolve(), read_code(path)) if word.endswith(".py") else {}
                )
            hashes |= {name: fingerprint(code) for name, code in modules.items()}
        return hashes

    async def solve(self, question: str, episode: Episode) -> str:
        calls = episode.own_calls
        if not calls.kept:
            calls.meter.own_setup.own_prompt, calls.meter.own_setup.tool_calls = True, "unknown"
            calls.kept["address"] = _serve(calls)
        stdin, stdout, stderr = (calls.opened.enter_context(TemporaryFile()) for _ in range(3))  # noqa: SIM115
        stdin.write((episode.in_context(question) if episode.history else question).encode())
        stdin.seek(0)
        process = subprocess.Popen(
            watched(self._words),
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=self._folder,
            env=_environment(calls.kept["address"]),
            **OWN_GROUP,
        )
        calls.opened.callback(stop_watched, process)
        while process.poll() is None:
            if calls.meter.stopped:
                raise calls.meter.stopped
            await asyncio.sleep(POLL_S)
        if process.returncode:
            said = _tail(stderr, LOG_BYTES)
            raise calls.failure or PatternError(f"it exited with {process.returncode}: {said}")
        return _tail(stdout, ANSWER_BYTES)


def _tail(file: IO[bytes], most: int) -> str:
    is_cut = file.seek(max(0, file.seek(0, os.SEEK_END) - most))
    text = file.read().decode(errors="replace")
    # The word that was cut may be the end of a key, which could not be recognised.
    return (re.sub(r"^[!-~]{,200}", "", text) if is_cut else text).strip()


def _environment(address: str) -> dict[str, str]:
    direct = ",".join(
        filter(None, ["127.0.0.1", os.environ.get("NO_PROXY") or os.environ.get("no_proxy")])
    )
    return os.environ | {
        **dict.fromkeys(["OLLAMA_HOST", "OLLAMA_BASE_URL", "OLLAMA_API_BASE"], address),
        **dict.fromkeys(["OPENAI_BASE_URL", "OPENAI_API_BASE"], f"{address}/v1"),
        # In place of the user's own, which this program must not spend.
        "OPENAI_API_KEY": MODEL,
        **dict.fromkeys(["NO_PROXY", "no_proxy"], direct),
        **dict.fromkeys(["LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"], "false"),
        "PYTHONIOENCODING": "utf-8",
    }


class _RequestedCalls:
    """A program runs its tools unseen, so its model's calls are recorded, with any results."""

    def __init__(self, calls: OwnCalls) -> None:
        self._calls = calls
        self._waiting: list[ToolStep] = []
        self._in_text = False

    def note(self, request: Request, step: ModelStep) -> None:
        # smolagents runs a call that its model wrote as text, and only the program knows if it did.
        names = (tool["function"]["name"] for tool in request.tools)
        self._in_text |= not step.calls and any(
            re.search(rf"\b{re.escape(name)}\W{{0,4}}[({{,]", step.content) and "{" in step.content
            for name in names
            if not self._calls.is_answer(name)
        )
        if request.tools:
            self._calls.meter.own_setup.tool_calls = "unknown" if self._in_text else "requested"
        results = list(
            takewhile(lambda message: message.role == "tool", reversed(request.messages))
        )
        for waiting, result in zip(self._waiting, reversed(results), strict=False):
            waiting.content = self._calls.capped(result.content)
            waiting.duration_s = max(0, step.start_s - waiting.start_s)
        self._waiting = [ToolStep(tool=call.tool, arguments=call.arguments) for call in step.calls]
        for waiting in self._waiting:
            if not self._calls.is_answer(waiting.tool):  # Built-in patterns answer with no call.
                self._calls.add(waiting)


def _serve(calls: OwnCalls) -> str:
    """Start this episode's endpoint on loopback, and return its address."""
    endpoint = Endpoint(calls, _RequestedCalls(calls).note)

    class Handler(BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            with suppress(ConnectionError, ValueError):
                size = int(self.headers.get("Content-Length") or 0)
                # Only a web page sends an origin.
                if not 0 <= size <= REQUEST_BYTES or "Origin" in self.headers:
                    self.send_error(403)
                    return
                status, kind, body = endpoint.respond(urlsplit(self.path).path, self._body(size))
                self.send_response(status)
                self.send_header("Content-Type", kind)
                if isinstance(body, bytes):  # A stream ends with its connection.
                    self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.writelines([body] if isinstance(body, bytes) else body)

        do_GET = do_POST

        def _body(self, size: int) -> bytes:
            if self.headers.get("Transfer-Encoding") != "chunked":
                return self.rfile.read(size)
            chunks = []
            while size := int(self.rfile.readline().split(b";")[0], 16):
                chunks.append(self.rfile.read(size + 2)[:size])
            self.rfile.readline()
            return b"".join(chunks)

        def log_message(self, *arguments: object) -> None:
            """Keep requests out of the run's output."""

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(POLL_S,), daemon=True).start()
    calls.opened.callback(server.server_close)
    calls.opened.callback(server.shutdown)
    return f"http://127.0.0.1:{server.server_port}"
