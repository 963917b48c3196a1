"""The HTTP side of `patternbench serve`: the socket, access control, the card and the routes."""

import asyncio
import hmac
import ipaddress
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass

import uvicorn
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.server.routes import create_jsonrpc_routes
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from rich.console import Console
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from patternbench.agents.a2a import TOKEN_VARIABLE, read_token
from patternbench.base.hosts import bypasses_proxy
from patternbench.base.source import fingerprint
from patternbench.deploy.a2a_service import Questions, RecentTasks, Service, TaskExecutor
from patternbench.deploy.conversation import check_deployable, open_question_job
from patternbench.errors import InputError
from patternbench.job.connect import Connection, connect
from patternbench.job.patterns import pattern_specs
from patternbench.records.events import Observer
from patternbench.records.manifest import conditions
from patternbench.records.settings import Settings

MAX_REQUEST_BYTES = 64 * 1024
MAX_CONNECTIONS = 256
PROTOCOL_VERSIONS = ("1.0", "0.3")
SHUTDOWN_S = 2


@dataclass(frozen=True)
class AgentServer:
    connection: Connection
    listener: socket.socket
    token: str | None
    console: Console

    @property
    def url(self) -> str:
        host, port, *_ = self.listener.getsockname()
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    async def run(self) -> None:
        # The SDK logs a traceback for each malformed request, whose sender is told anyway.
        logging.getLogger("a2a").setLevel(logging.CRITICAL)
        async with aclosing(Service(self.connection)) as service:
            await service.executor.load(service.arm, Observer().emit)
            card = make_card(self.connection, self.url, needs_token=bool(self.token))
            executor = TaskExecutor(service, self.console)
            handler = DefaultRequestHandler(
                executor, RecentTasks(), card, request_context_builder=Questions()
            )
            http = _Http(handler, self.token)
            serving = asyncio.create_task(http.serve([self.listener]))
            ready = f"Serving {service.arm} at {self.url}. Ctrl-C stops it."
            self.console.print(ready, markup=False)
            try:
                await asyncio.shield(serving)
            finally:
                http.should_exit = True
                await serving


class _Http(uvicorn.Server):
    def __init__(self, handler: DefaultRequestHandler, token: str | None) -> None:
        async def card(request: Request) -> JSONResponse:
            seen = at_address(handler.agent_card, str(request.base_url))
            return JSONResponse(agent_card_to_dict(seen))

        routes = [Route(AGENT_CARD_WELL_KNOWN_PATH, card)]
        routes += create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True)
        config = uvicorn.Config(
            AccessControl(Starlette(routes=routes, max_body_size=MAX_REQUEST_BYTES), token),
            lifespan="off",
            ws="none",
            log_config=None,
            limit_concurrency=MAX_CONNECTIONS,
            timeout_graceful_shutdown=SHUTDOWN_S,
        )
        super().__init__(config)
        self._handler = handler

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Stop listening, and end the tasks whose streams uvicorn would wait for."""
        await asyncio.gather(super().shutdown(sockets), self._handler.aclose())


@contextmanager
def open_agent_server(
    settings: Settings, address: str, port: int, console: Console
) -> Iterator[AgentServer]:
    choices = {"-p": pattern_specs(settings), "-m": settings.models}
    choices |= {"--protocol": list(settings.protocols), "--host": settings.hosts or [""]}
    if unclear := [flag for flag, chosen in choices.items() if len(chosen) != 1]:
        raise InputError(f"serve publishes one arm: give exactly one {' and one '.join(unclear)}")
    token = read_token()
    # Contexts overlap, so only in this process can they all share one import of the code.
    opening = open_question_job(settings, in_process=settings.reuse_worker)
    with listen(address, port, token) as listener, opening as job:
        check_deployable(job)
        with connect(job, console) as connection:
            yield AgentServer(connection, listener, token, console)


def listen(address: str, port: int, token: str | None) -> socket.socket:
    try:
        name = address.strip("[]")
        family, *_, place = socket.getaddrinfo(name, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError) as error:
        raise InputError(f"--bind {address}: not an address: {error}") from error
    if not token and not ipaddress.ip_address(place[0]).is_loopback:
        raise InputError(
            f"--bind {address} lets other machines use the tools: "
            f"set {TOKEN_VARIABLE} to a secret that callers must send"
        )
    try:
        return socket.create_server(place, family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(
            f"cannot listen on port {port} of {address}: {cause}. Give another --port or --bind."
        ) from error


class AccessControl:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._refusal(scope) or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if not self._token:
            # A web page can post to loopback, or point a name of its own at it.
            if "origin" in headers or not _is_loopback(headers.get("host", "")):
                reason = f"Web pages and other host names need {TOKEN_VARIABLE} to be set."
                return PlainTextResponse(reason, 403)
            return None
        scheme, _, given = headers.get("authorization", "").partition(" ")
        right = hmac.compare_digest(given.strip().encode(), self._token.encode())
        # The card is how a caller learns that a token is needed.
        if (right and scheme.lower() == "bearer") or scope["path"] == AGENT_CARD_WELL_KNOWN_PATH:
            return None
        return PlainTextResponse("Send the bearer token.", 401, {"WWW-Authenticate": "Bearer"})


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return bypasses_proxy(f"http://{host}")
    return False


def make_card(connection: Connection, url: str, needs_token: bool) -> AgentCard:
    """Return the agent card. Anyone who can reach the port can read it."""
    [suite], [arm] = connection.job.suites.values(), connection.manifest.plans[0].arms
    description = suite.description or f"Answers questions with the tools of {suite.name}."
    # The version changes with all that answers depend on, so a run of this agent sees a change.
    pinned = {k: v for k, v in conditions(connection.manifest).items() if not k.startswith("task ")}
    card = AgentCard(
        name=f"{suite.name} ({arm.pattern})",
        description=f"{arm.pattern} on {arm.model}, served by patternbench.",
        version=fingerprint([arm, pinned, suite.info().parts]),
        supported_interfaces=[
            AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=version)
            for version in PROTOCOL_VERSIONS
        ],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[
            AgentSkill(id=suite.name, name=suite.name, description=description, tags=[suite.name])
        ],
    )
    if needs_token:
        card.security_schemes["bearer"].http_auth_security_scheme.scheme = "bearer"
        card.security_requirements.add().schemes["bearer"].SetInParent()
    return card


def at_address(card: AgentCard, url: str) -> AgentCard:
    """Return the card as one caller sees it, since a server may have several addresses."""
    moved = AgentCard()
    moved.CopyFrom(card)
    for interface in moved.supported_interfaces:
        interface.url = url
    return moved
