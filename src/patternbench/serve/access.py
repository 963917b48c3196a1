"""Who can reach the server, and who is let in."""

import hmac
import ipaddress
import os
import socket
from contextlib import suppress

from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from patternbench.catalog.a2a.conventions import TOKEN_VARIABLE
from patternbench.errors import InputError
from patternbench.hosts import bypasses_proxy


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


class Guard:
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
