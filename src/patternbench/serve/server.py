"""Check what is to be served, and serve it until cancelled."""

import asyncio
import logging
import socket
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass

import uvicorn
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.server.routes import create_jsonrpc_routes
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from rich.console import Console
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from patternbench.catalog.a2a.conventions import read_token
from patternbench.catalog.variants import pattern_specs
from patternbench.errors import InputError
from patternbench.runner.job import Job, open_lone_job
from patternbench.runner.stage import Stage, open_stage
from patternbench.serve import limits
from patternbench.serve.access import Guard, listen
from patternbench.serve.card import at_address, make_card
from patternbench.serve.executor import Executor
from patternbench.serve.service import BLANK, Service
from patternbench.serve.tasks import Questions, RecentTasks
from patternbench.settings import Settings

SHUTDOWN_S = 2


@dataclass(frozen=True)
class Server:
    stage: Stage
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
        async with aclosing(Service(self.stage)) as service:
            await service.warm_up()
            card = make_card(self.stage, self.url, needs_token=bool(self.token))
            executor = Executor(service, self.console)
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
            Guard(Starlette(routes=routes, max_body_size=limits.REQUEST_BYTES), token),
            lifespan="off",
            ws="none",
            log_config=None,
            limit_concurrency=limits.CONNECTIONS,
            timeout_graceful_shutdown=SHUTDOWN_S,
        )
        super().__init__(config)
        self._handler = handler

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Stop listening, and end the tasks whose streams uvicorn would wait for."""
        await asyncio.gather(super().shutdown(sockets), self._handler.aclose())


@contextmanager
def open_server(settings: Settings, address: str, port: int, console: Console) -> Iterator[Server]:
    choices = {"-p": pattern_specs(settings), "-m": settings.models}
    choices |= {"--protocol": list(settings.protocols), "--host": settings.hosts or [""]}
    if unclear := [flag for flag, chosen in choices.items() if len(chosen) != 1]:
        raise InputError(f"serve publishes one arm: give exactly one {' and one '.join(unclear)}")
    token = read_token()
    with listen(address, port, token) as listener, open_lone_job(settings) as job:
        _check(job)
        with open_stage(job, console) as stage:
            yield Server(stage, listener, token, console)


def _check(job: Job) -> None:
    [pattern], [suite] = job.patterns.values(), job.suites.values()
    if pattern.upper_bound:
        raise InputError(f"{pattern.name} needs the expected answer, so it cannot be served")
    if pattern.remote:
        raise InputError(f"{pattern.name} is served already: give a built-in pattern or a .py file")
    if kind := pattern.cannot_run(BLANK, suite):
        raise InputError(f"{pattern.name} cannot be served on {suite.name}, which has tasks {kind}")
    try:
        suite.suite_tools.admit(BLANK)
    except InputError as error:
        raise InputError(f"{suite.name}: a served World is given no setup: {error}") from error
