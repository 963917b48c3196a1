"""Recognise a tool call that a model wrote as text, by the tool's name, in any notation."""

import json
import re
from collections.abc import Sequence
from itertools import islice

from patternbench.episode.schemas import ToolSpec
from patternbench.records.episode import ToolStep

# Notations that only a call has. NAME is the tool's name, and Q a quote.
MARKED = "|".join(
    [
        r"(?:\bcall:|\bto=(?:functions\.)?|<(?:function|invoke|tool)[ =:](?:name=)?Q?)NAME",
        r"NAME(?:\[ARGS]|(?::\d+)?\s?(?:<[|｜]|<arg_key>))",
        r"[|｜]>\s?NAME\s{0,9}(?:```\w*\s*)?\{",
        r"^\W{0,9}Action ?\d*\W{0,3}[:：]\W{0,4}NAME[`*]*[ \t]*(?:$|[(\[{]|Action Input)",
        r"Q(?:tool|tool_name|function|action)Q: ?QNAMEQ",
        r"QnameQ: ?QNAMEQ\s{0,40},\s{0,40}Q(?:arg|param|input)",
    ]
)
# What follows the name in `name(...)`, `name[...]` or `name {...}`, which an answer may have too.
ARGUMENTS = r"""\((?:[^()]|\([^()]*\))*\)|\[[^\]]*]|["'`:\s]{0,9}\{[^}]*}"""
# What may surround a call that is the whole reply.
AROUND = re.compile(r"```\w*|<[^<>]{1,40}>|\b(?:print|functions|default_api)\b")
MOST_MENTIONS = 100


def written_call(text: str, tools: Sequence[ToolSpec], made: Sequence[ToolStep] = ()) -> bool:
    """Say whether a reply is, or asks for, a call. It may quote a call that was already `made`."""
    tools = _named_in(text, tools)
    return only_a_call(text, tools) or any(
        _asks_anew(found["arguments"], tool, made)
        for tool in tools
        for found in _mentions(text, tool)
    )


def only_a_call(text: str, tools: Sequence[ToolSpec]) -> bool:
    """Say whether a reply has a notation that no answer has, or has no words besides a call."""
    for tool in _named_in(text, tools):
        marked = MARKED.replace("Q", "[\"']").replace("NAME", _name(tool))
        if re.search(marked, text, re.IGNORECASE | re.ASCII | re.MULTILINE):
            return True
        for found in _mentions(text, tool):
            rest = AROUND.sub("", text[: found.start()] + text[found.end() :])
            # `{"order": {"paid": true}}` may be an answer. A call has the tool's arguments.
            is_data = found["arguments"][0] in "\"':" and not _names_an_argument(found[0], tool)
            if not re.search(r"\w", rest) and not is_data:
                return True
    return False


def _named_in(text: str, tools: Sequence[ToolSpec]) -> list[ToolSpec]:
    """Most answers name no tool, and need no regular expression compiled or run."""
    folded = text.casefold()
    return [tool for tool in tools if tool.name.casefold() in folded]


def _name(tool: ToolSpec) -> str:
    return rf"(?<![\w-]){re.escape(tool.name)}(?![\w-])"


def _mentions(text: str, tool: ToolSpec) -> list[re.Match[str]]:
    found = re.finditer(f"{_name(tool)}(?P<arguments>{ARGUMENTS})", text, re.IGNORECASE | re.ASCII)
    return list(islice(found, MOST_MENTIONS))


def _asks_anew(written: str, tool: ToolSpec, made: Sequence[ToolStep]) -> bool:
    """Say whether what follows a tool's name, amid prose, is arguments that it has not had."""
    if tool.arguments and tool.name + written == tool.signature():
        return False
    values = _words(written) - _words(" ".join(tool.arguments))
    for step in (step for step in made if step.tool == tool.name):
        if values <= _words(json.dumps(step.arguments, ensure_ascii=False, default=str)):
            return False
    # Prose has brackets too, as in "search[1]", "order(s)" or "total(40 + 2)".
    literals = re.fullmatch(r"""\(\s*(?:["'{].*|[-\d.,\s]*\d\s*\))""", written, re.DOTALL)
    no_arguments = written == "()" and not tool.arguments
    return bool(literals or no_arguments or _names_an_argument(written, tool))


def _names_an_argument(written: str, tool: ToolSpec) -> bool:
    return any(
        re.search(rf"""\b{re.escape(name)}["']?\s?[=:]""", written) for name in tool.arguments
    )


def _words(text: str) -> set[str]:
    text = re.sub(r"(?<=\d)\.0\b|\\[nt]", " ", text)
    return set(re.findall(r"\w+", text.lower()))
