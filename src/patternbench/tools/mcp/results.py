"""Turn the result of a call into text for a model."""

import json

from mcp import types


def observation(result: types.CallToolResult) -> str:
    data = result.structured_content
    texts = [_text(block) for block in result.content]
    # The Python SDK sends a list as a block for each item, and wraps the whole in "result".
    wrapped = isinstance(data, dict) and data.keys() == {"result"}
    if wrapped and isinstance(data["result"], list):
        return json.dumps(data["result"], ensure_ascii=False)
    if data is not None and not any(isinstance(b, types.TextContent) for b in result.content):
        texts.insert(0, json.dumps(data["result"] if wrapped else data, ensure_ascii=False))
    return "\n".join(texts) or "(no result)"


def _text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.EmbeddedResource():
            return f"[binary resource {block.resource.uri}, not shown]"
        case types.ResourceLink():
            return f"[resource {block.name}: {block.uri}]"
    return f"[{block.mime_type}, not shown]"
