"""A real MCP server. Run it for stdio, or give it `http` or `sse` to have it print its port."""

import os
import socket
import sys
import time
from pathlib import Path

import uvicorn
from mcp import MCPError
from mcp.server.mcpserver import MCPServer
from starlette.responses import Response

server = MCPServer("shop", log_level="CRITICAL")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def cities(config: str = "") -> list[str]:
    """List the cities."""
    return ["台北", config]


@server.tool()
async def misbehave(how: str) -> str:
    """Die, hang or refuse."""
    if how == "die":
        os._exit(1)
    if how == "hang":
        Path("hung").write_text(str(os.getpid()))
        time.sleep(3600)
    raise MCPError(-32603, "no such way")


def gateway(app):
    """Wants a token, and fails while there is a file named `outage`."""

    async def guarded(scope, receive, send):
        if scope["type"] != "http":
            return await app(scope, receive, send)
        if (b"authorization", b"Bearer s3cret") not in scope["headers"]:
            return await Response(status_code=401)(scope, receive, send)
        answer = Response(status_code=503) if Path("outage").exists() else app
        return await answer(scope, receive, send)

    return guarded


if sys.argv[1:] in (["http"], ["sse"]):
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    app = server.sse_app() if sys.argv[1] == "sse" else server.streamable_http_app()
    uvicorn.Server(uvicorn.Config(gateway(app), log_level="critical")).run([listener])
else:
    print("A banner, which is not JSON.", flush=True)
    server.run()
