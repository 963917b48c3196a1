"""The tools of an MCP server, over stdio or HTTP. Needs the `mcp` extra."""

from importlib.util import find_spec

from patternbench.errors import InputError

if find_spec("mcp") is None:
    raise InputError('--mcp needs the MCP SDK. In a clone, run: pip install ".[mcp]"')

from patternbench.tools.mcp.server import McpServer

__all__ = ["McpServer"]
