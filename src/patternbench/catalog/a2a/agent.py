"""Where an agent is, what its card says, and which requests may carry the credentials."""

import re
from base64 import b64encode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx
from a2a.client import Client, ClientConfig, ClientFactory
from a2a.client.card_resolver import parse_agent_card
from a2a.types import AgentCard
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from google.protobuf.json_format import MessageToDict, ParseError  # type: ignore[import-untyped]

from patternbench.catalog.a2a.conventions import TOKEN_VARIABLE, read_token
from patternbench.errors import IncompleteError, InputError
from patternbench.source import fingerprint

BINDINGS = ["JSONRPC", "HTTP+JSON"]
CONNECT_TIMEOUT_S = 10
NO_PROXY = ("all://localhost", "all://127.0.0.1", "all://[::1]")


class Agent:
    def __init__(self, address: str) -> None:
        url = _parse(address)
        self._url = url.copy_with(userinfo=b"", fragment=None)
        # A query may hold a key, just as the part before an @ may.
        self.name = f"a2a:{self._url.copy_with(query=None)}".rstrip("/")
        self._authorization = _authorization(url)
        # Made once, since loading the certificates would count as the agent's latency.
        self._tls = httpx.create_ssl_context()
        self.card = self._fetch_card()
        self._check_card()

    @property
    def card_hash(self) -> str:
        # The same card may be signed anew for each request.
        return fingerprint(MessageToDict(self.card) | {"signatures": None})

    @property
    def login_advice(self) -> str:
        if not self._authorization:
            return f"set {TOKEN_VARIABLE}"
        for interface in self.card.supported_interfaces:
            if interface.protocol_binding in BINDINGS and not self._is_own(_parse(interface.url)):
                return f"its card names {interface.url}, and credentials go only to the URL in -p"
        return f"check {TOKEN_VARIABLE}, or the login in the URL"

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
            advice = f"; check {TOKEN_VARIABLE}" * (response.status_code in (401, 403))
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
    token = read_token()
    return token and f"Bearer {token}"
