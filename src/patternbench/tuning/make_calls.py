"""A pattern with no model, whose question is a list of tool calls to make."""

import json
from typing import Any


async def solve(question: str, episode: Any) -> str:
    for call in json.loads(question):
        await episode.call_tool(call["tool"], call["arguments"])
    return "Done."
