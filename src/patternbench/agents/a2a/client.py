"""A remote A2A agent as a pattern, which brings its own model, tools and usage."""

import asyncio
import json
import re
import threading
import time
from base64 import b64encode
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any
from uuid import uuid4

import httpx
from a2a.client import Client, ClientConfig, ClientFactory
from a2a.client.card_resolver import parse_agent_card
from a2a.helpers import get_data_parts, get_text_parts, new_text_message
from a2a.types import (
    AgentCard,
    Artifact,
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    StreamResponse,
    Task,
    TaskState,
)
from a2a.utils.constants import (
    AGENT_CARD_WELL_KNOWN_PATH,
    INTERRUPTED_TASK_STATES,
    TERMINAL_TASK_STATES,
)
from a2a.utils.errors import A2AError, InvalidParamsError, TaskNotFoundError
from google.protobuf.json_format import MessageToDict, ParseError  # type: ignore[import-untyped]

from patternbench.agents.a2a import EPISODE, TOKEN_VARIABLE, USAGE, read_token
from patternbench.base.hosts import TOKEN_ENV, tls_context, token_from
from patternbench.base.source import fingerprint
from patternbench.episode import Episode
from patternbench.episode.failures import Failure, InvalidOutput, PatternError, ServerError
from patternbench.errors import IncompleteError, InputError
from patternbench.records.episode import Usage

BINDINGS = ["JSONRPC", "HTTP+JSON"]
CONNECT_TIMEOUT_S = 10
NO_PROXY = ("all://localhost", "all://127.0.0.1", "all://[::1]")
CANCEL_TIMEOUT_S = 2
# Polls are this share of the time so far apart, which bounds what they add to the latency.
POLL_SHARE, POLL_LEAST_S, POLL_MOST_S = 0.05, 0.02, 1.0
# With these the agent itself fails a message. Any other status means that it never got it.
ITS_OWN_STATUSES = (400, 413, 422, 500)
MAX_ANSWER_CHARS = 100_000
QUOTED_CHARS = 500
MAX_COUNT = 10**12


class RemoteAgent:
    """An agent's address and card, and which requests may carry the credentials."""

    def __init__(self, address: str) -> None:
        url = _parse(address)
        self._url = url.copy_with(userinfo=b"", fragment=None)
        # A query may hold a key, just as the part before an @ may.
        self.name = f"a2a:{self._url.copy_with(query=None)}".rstrip("/")
        self._authorization, self._variable = _authorization(url), _token_variable(url)
        # Made now, since loading the certificates would count as the agent's latency.
        self._tls = tls_context()
        self.card = self._fetch_card()
        self._check_card()

    async def solve(self, question: str, episode: Episode) -> str:
        conversation: Conversation = episode.memory.setdefault("a2a", Conversation(self))
        turn = await conversation.send(question)
        episode.report_usage(turn.usage())
        return turn.answer()

    @property
    def card_hash(self) -> str:
        # The same card may be signed anew for each request.
        return fingerprint(MessageToDict(self.card) | {"signatures": None})

    @property
    def login_advice(self) -> str:
        if not self._authorization:
            return f"set {self._variable}"
        for interface in self.card.supported_interfaces:
            if interface.protocol_binding in BINDINGS and not self._is_own(_parse(interface.url)):
                return f"its card names {interface.url}, and credentials go only to the URL in -p"
        return f"check {self._variable}, or the login in the URL"

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Client]:
        # The episode's deadline is the only limit on a reply.
        timeout = httpx.Timeout(None, connect=CONNECT_TIMEOUT_S)
        async with httpx.AsyncClient(timeout=timeout, **self._http_options()) as http:
            # Polling, since a task can be cancelled only once its id is known.
            config = ClientConfig(
                httpx_client=http, polling=True, supported_protocol_bindings=BINDINGS
            )
            yield ClientFactory(config).create(self.card)

    def _http_options(self) -> dict[str, Any]:
        return {"auth": self._sign, "verify": self._tls, "mounts": dict.fromkeys(NO_PROXY)}

    def _sign(self, request: httpx.Request) -> httpx.Request:
        if self._authorization and self._is_own(request.url):
            request.headers["Authorization"] = self._authorization
        return request

    def _is_own(self, url: httpx.URL) -> bool:
        return (url.scheme, url.netloc) == (self._url.scheme, self._url.netloc)

    def _fetch_card(self) -> AgentCard:
        url = self._url
        if not url.path.endswith(".json"):
            url = url.copy_with(path=url.path.rstrip("/") + AGENT_CARD_WELL_KNOWN_PATH)
        try:
            with httpx.Client(timeout=CONNECT_TIMEOUT_S, **self._http_options()) as http:
                response = http.get(url)
        except httpx.RequestError as error:
            raise IncompleteError(f"{self.name}: cannot reach the agent: {error}") from error
        if not response.is_success:
            kind = IncompleteError if response.is_server_error else InputError
            advice = f"; check {self._variable}" if response.status_code in (401, 403) else ""
            raise kind(f"{self.name}: {url.path} gave HTTP {response.status_code}{advice}")
        try:
            return parse_agent_card(response.json())
        except (ValueError, ParseError, RecursionError) as error:
            raise InputError(f"{self.name}: {url.path} is not an agent card: {error}") from error

    def _check_card(self) -> None:
        usable = [i for i in self.card.supported_interfaces if i.protocol_binding in BINDINGS]
        if not usable:
            raise InputError(f"{self.name}: its card offers neither {' nor '.join(BINDINGS)}")
        try:
            for interface in usable:
                _parse(interface.url)
        except InputError as error:
            raise InputError(f"{self.name}: its card gives no http or https address") from error
        choices = self.card.security_requirements
        if choices and all(choice.schemes for choice in choices) and not self._authorization:
            raise InputError(f"{self.name}: its card asks for credentials: {self.login_advice}")


def _parse(address: str) -> httpx.URL:
    # The address is not quoted, since it may hold a password.
    problem = InputError("write an agent's address like a2a:http://127.0.0.1:8000")
    try:
        url = httpx.URL(address.strip())
        url.raw_host.decode().encode("idna")
    except (httpx.InvalidURL, ValueError):
        raise problem from None
    named = re.fullmatch(rb"[\w.:-]+", url.raw_host)
    if url.scheme not in ("http", "https") or not named or not 0 < (url.port or 80) < 65536:
        raise problem
    return url


def _authorization(url: httpx.URL) -> str | None:
    if url.userinfo:
        return f"Basic {b64encode(f'{url.username}:{url.password}'.encode()).decode()}"
    token = token_from(_token_variable(url))
    return token and f"Bearer {token}"


def _token_variable(url: httpx.URL) -> str:
    _, named, variable = f"#{url.fragment}".partition(TOKEN_ENV)
    if named and not re.fullmatch(r"[A-Za-z_]\w*", variable, re.ASCII):
        raise InputError(f"{TOKEN_ENV} names an environment variable")
    return variable or TOKEN_VARIABLE


def check_token_stays_private(addresses: Iterable[str]) -> None:
    """Refuse to send the token of one agent to another."""
    urls = [url for url in map(_parse, addresses) if not url.userinfo]
    origins = {(url.scheme, url.netloc) for url in urls if _token_variable(url) == TOKEN_VARIABLE}
    if len(origins) > 1 and read_token():
        raise InputError(
            f"{TOKEN_VARIABLE} would be sent to {len(origins)} different agents. Put each token in "
            f"a variable of another name, and end its agent's URL with {TOKEN_ENV}NAME."
        )


class Turn:
    """What an agent has sent in one turn, read as an answer or a failure, and a cost."""

    def __init__(self, earlier: Task) -> None:
        """Start a turn that continues the task `earlier`, which may be empty."""
        self._earlier, self.task = earlier, Task()
        self.task.CopyFrom(earlier)
        self._message: Message | None = None
        self._under_way = not earlier.id

    def apply(self, event: StreamResponse) -> None:
        if event.HasField("message"):
            self._message = event.message
        elif event.HasField("task"):
            known, self.task = self.task, event.task
            if not self.task.artifacts:
                self.task.artifacts.extend(known.artifacts)
        elif event.HasField("status_update"):
            status = event.status_update
            self.task.id, self.task.context_id = status.task_id, status.context_id
            self.task.status.CopyFrom(status.status)
            self.task.metadata.MergeFrom(status.metadata)
        elif event.HasField("artifact_update"):
            self._add(event.artifact_update.artifact, event.artifact_update.append)
        self._under_way |= not self.asks

    def _add(self, artifact: Artifact, append: bool) -> None:
        known = [a for a in self.task.artifacts if a.artifact_id == artifact.artifact_id]
        if not known:
            self.task.artifacts.append(artifact)
        elif append:
            known[0].parts.extend(artifact.parts)
        else:
            known[0].CopyFrom(artifact)

    @property
    def context_id(self) -> str:
        return (self._message.context_id if self._message else "") or self.task.context_id

    @property
    def asks(self) -> bool:
        return self.task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED

    @property
    def settled(self) -> bool:
        if self._message:
            return True
        now, then = self.task.status, self._earlier.status
        # A continued task may at first still show the question that this turn answers.
        as_before = now == then or (now.timestamp == then.timestamp and not now.message.parts)
        if self.asks and as_before and not self._under_way:
            return False
        return now.state in TERMINAL_TASK_STATES | INTERRUPTED_TASK_STATES

    def answer(self) -> str:
        said = _text((self._message or self.task.status.message).parts, "\n")
        # An artifact's parts are the chunks in which it was streamed.
        new = (a for a in self.task.artifacts if a not in self._earlier.artifacts)
        made = "\n".join(filter(None, (_text(artifact.parts, "") for artifact in new)))
        if self._message or self.asks:
            answer = said or made
        elif self.task.status.state == TaskState.TASK_STATE_COMPLETED:
            answer = made or said
        else:
            raise self._failure(said[:QUOTED_CHARS] or "it gave no reason")
        if not answer.strip():
            raise InvalidOutput("the agent's reply had no text or data", "empty")
        if len(answer) > MAX_ANSWER_CHARS:
            raise InvalidOutput(f"the answer had over {MAX_ANSWER_CHARS:,} characters", "too_long")
        return answer

    def _failure(self, reason: str) -> Failure:
        state = TaskState.Name(self.task.status.state).removeprefix("TASK_STATE_").lower()
        message, served = f"the agent's task ended as {state}: {reason}", _entry(self.task, EPISODE)
        if served.get("outcome") == ServerError.outcome:
            return ServerError(message, "unavailable")
        for kind in Failure.__subclasses__():
            if served.get("outcome") == kind.outcome:
                return kind(message, str(served.get("failure") or state))
        return PatternError(message, state)

    def usage(self) -> Usage:
        """Read each count on its own. Zero tokens is a placeholder, and not a measurement."""
        now = _entry(self._message or self.task, USAGE)
        then = {} if self._message else _entry(self._earlier, USAGE)
        counts = {}
        for name in Usage.model_fields if now != then else ():
            total, before = now.get(name), then.get(name, 0)
            if _is_count(total) and _is_count(before):
                spent = int(now[name] - before)
                counts[name] = spent if spent >= (1 if name.endswith("tokens") else 0) else None
        return Usage(**counts)


def _is_count(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < MAX_COUNT and value == int(value)


def _entry(holder: Task | Message, key: str) -> dict[str, Any]:
    entry = MessageToDict(holder.metadata).get(key)
    return entry if isinstance(entry, dict) else {}


def _text(parts: Sequence[Part], separator: str) -> str:
    data = (json.dumps(_restore_ints(value), ensure_ascii=False) for value in get_data_parts(parts))
    return separator.join(get_text_parts(parts)) or "\n".join(data)


def _restore_ints(value: Any) -> Any:
    """Turn whole floats into ints: protobuf has only floats, and an exact grader fails 42.0."""
    if isinstance(value, dict):
        return {key: _restore_ints(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_restore_ints(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


class Conversation:
    """Sends a task's turns to an agent, in one context."""

    def __init__(self, agent: RemoteAgent) -> None:
        self._agent = agent
        self._context_id = ""
        # The task in which the agent has asked a question, or an empty one.
        self._waiting = Task()

    async def send(self, text: str) -> Turn:
        turn = Turn(self._waiting)
        try:
            async with self._agent.connect() as client:
                await self._open(client, text, turn)
                await _poll(client, turn)
        except A2AError as error:
            raise self._as_failure(error) from error
        finally:
            if turn.task.id and not turn.settled:
                # On a thread, since the episode's loop stops with the run's last episode.
                work = self._cancel(turn.task.id)
                threading.Thread(target=asyncio.run, args=[work], daemon=False).start()
        self._context_id = turn.context_id or self._context_id
        self._waiting = turn.task if turn.asks else Task()
        return turn

    async def _open(self, client: Client, text: str, turn: Turn) -> None:
        # Many agents do not say which context they made, so one is proposed. Some refuse that.
        proposed, self._context_id = not self._context_id, self._context_id or str(uuid4())
        try:
            await self._send(client, text, turn)
        except InvalidParamsError:
            if not proposed or turn.task.id:
                raise
            self._context_id = ""
            await self._send(client, text, turn)

    async def _send(self, client: Client, text: str, turn: Turn) -> None:
        message = new_text_message(
            text, context_id=self._context_id, task_id=self._waiting.id, role=Role.ROLE_USER
        )
        async for event in client.send_message(SendMessageRequest(message=message)):
            turn.apply(event)
            if turn.settled:
                return

    async def _cancel(self, task_id: str) -> None:
        with suppress(A2AError, TimeoutError):
            async with asyncio.timeout(CANCEL_TIMEOUT_S), self._agent.connect() as client:
                await client.cancel_task(CancelTaskRequest(id=task_id))

    def _as_failure(self, error: A2AError) -> Failure:
        cause = error.__cause__
        if isinstance(cause, httpx.RequestError):
            return ServerError(f"cannot reach {self._agent.name}: {cause!r}", "unavailable")
        if isinstance(error, TaskNotFoundError):
            return ServerError(f"{self._agent.name} has lost the task", "unavailable")
        if isinstance(cause, httpx.HTTPStatusError):
            status = cause.response.status_code
            advice = f": {self._agent.login_advice}" if status in (401, 403) else ""
            if status not in ITS_OWN_STATUSES:
                return ServerError(f"{self._agent.name} gave HTTP {status}{advice}", "unavailable")
        return PatternError(f"{type(error).__name__}: {error}"[:QUOTED_CHARS], "agent_error")


async def _poll(client: Client, turn: Turn) -> None:
    """Poll an agent that does not stream, or whose stream ended before its task did."""
    began = time.perf_counter()
    while not turn.settled:
        if not turn.task.id:
            raise InvalidOutput("the agent sent neither a message nor a task", "empty")
        pause = POLL_SHARE * (time.perf_counter() - began)
        await asyncio.sleep(min(max(pause, POLL_LEAST_S), POLL_MOST_S))
        task = await client.get_task(GetTaskRequest(id=turn.task.id, history_length=0))
        turn.apply(StreamResponse(task=task))
