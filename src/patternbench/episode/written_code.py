"""Read a reply as Python to run, or as an answer."""

import ast
import re
import warnings
from collections.abc import Sequence
from textwrap import dedent
from typing import NamedTuple

from patternbench.episode.failures import InvalidOutput
from patternbench.episode.protocols import MARKUP
from patternbench.episode.schemas import ToolSpec
from patternbench.episode.thoughts import only_a_thought
from patternbench.episode.written_calls import only_a_call, written_call
from patternbench.records.answers import MARKER, final_answer
from patternbench.records.episode import Reply, ToolStep

PYTHON = ("python", "python3", "py", "ipython", "tool_code")
# A fence or a tag that is never closed runs to the end. Within a line, a fence may be quoted.
BLOCK = re.compile(
    r"```(?:(?P<language>[\w+-]*)[ \t]*\n|(?:python |py )?)(?P<fenced>.*?)"
    r"(?:^[ \t]*```|```(?![\"'\w])|\Z)"
    r"|<(?P<tag>code|execute)>(?P<tagged>.*?)(?:</(?P=tag)>|\Z)",
    re.DOTALL | re.MULTILINE,
)
# The model goes on as if its code had run.
INVENTED = re.compile(
    r"^\W*(?:observation|output|out|result|execution logs|[输輸]出|[结結]果)s?[ \d*]*[:：]"
    r"|\b(?:output|result)s? (?:is|was|are|will be)\b|\b(?:will|would) (?:output|print|return)\b",
    re.IGNORECASE | re.MULTILINE,
)
SHOWS = ("print", "final_answer")
FILE = "<codeact>"
# Or a regular expression in the model's code would put a warning on the user's terminal.
warnings.filterwarnings("ignore", module=FILE)


class Code(NamedTuple):
    thought: str
    source: str

    def __str__(self) -> str:
        return f"{self.thought}\n```python\n{self.source}\n```".lstrip()


def read_reply(
    reply: Reply, tools: Sequence[ToolSpec], made: Sequence[ToolStep], ran: Sequence[str]
) -> Code | str:
    """Return the code, or else the answer. That may quote calls `made`, and code that `ran`."""
    text, names = reply.content.strip().replace("\r\n", "\n"), [tool.name for tool in tools]
    if code := _code_in(text, names):
        quotes = all(any(block in old for old in ran) for block in code.source.split("\n\n"))
        quotes = quotes or _only_repeats(code.source, made, names)
        if not (quotes and MARKER.search(BLOCK.sub("", text))):
            return code
    said = final_answer(text)
    is_call = reply.calls or MARKUP.search(text) or only_a_call(text, tools)
    if MARKER.search(text):
        is_call = is_call or only_a_call(said, tools) or _acts(said, names)
    else:
        shows = re.search(rf"(?m)^\W*(?:{'|'.join(SHOWS)})\(", text)
        is_call = is_call or shows or written_call(text, tools, made)
    if is_call:
        raise InvalidOutput("Your call was not in a block of code.", "bad_tool_call")
    if only_a_thought(text, names, bool(made)):
        raise InvalidOutput("You wrote only a thought.", "only_thought")
    return text


def _only_repeats(source: str, made: Sequence[ToolStep], tools: Sequence[str]) -> bool:
    """Say whether the code's tool calls have all been made, however their arguments are given."""
    earlier = [(call.tool, sorted(map(str, call.arguments.values()))) for call in made]
    calls = []
    for node in (node for statement in parse(source) for node in ast.walk(statement)):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in tools:
            given = [*node.args, *(named.value for named in node.keywords)]
            values = (str(one.value) if isinstance(one, ast.Constant) else "?" for one in given)
            calls.append((node.func.id, sorted(values)))
    return bool(calls) and all(call in earlier for call in calls)


def _code_in(text: str, tools: Sequence[str]) -> Code | None:
    """Join the blocks that come before any answer or invented output."""
    unfenced = INVENTED.split(MARKER.split(text)[0])[0].strip()
    if _acts(unfenced, tools):
        return Code("", unfenced)
    thought, sources, end = "", list[str](), 0
    for block in BLOCK.finditer(text):
        before, source = text[end : block.start()], _python_in(block, tools)
        if sources and (not source or MARKER.search(before) or INVENTED.search(before)):
            break
        if not source:
            continue
        if not sources:
            thought = before.strip()
        if not sources and (marker := MARKER.search(before)):
            # Small models also put the label of an answer before their work.
            said = before[marker.end() :].strip("*_ \n")
            if not _acts(source, tools) or (said and not only_a_thought(said, tools, False)):
                return None
            thought = said
        sources.append(source)
        end = block.end()
    return Code(thought, "\n\n".join(sources)) if sources else None


def _python_in(block: re.Match[str], tools: Sequence[str]) -> str:
    """Return a block's code, or nothing if it holds something else, such as SQL or a value."""
    body, language = block["fenced"] or block["tagged"] or "", (block["language"] or "").lower()
    if block["tag"] and (inner := BLOCK.search(body)):
        return _python_in(inner, tools)
    source = dedent(body).strip()
    if language:
        return source if language in PYTHON else ""
    # Even with a mistake in it, this is meant to run.
    names = "|".join(map(re.escape, [*SHOWS, *tools]))
    calls = re.search(rf"(?<![\w.])(?:{names})\(", source)
    return source if calls or any(map(_does_work, parse(source))) else ""


def _does_work(statement: ast.stmt) -> bool:
    """A value, or a line such as `total: 12`, is valid Python too."""
    if isinstance(statement, ast.Expr):
        return any(isinstance(node, ast.Call) for node in ast.walk(statement))
    return not isinstance(statement, ast.AnnAssign) or statement.value is not None


def _acts(source: str, tools: Sequence[str]) -> bool:
    """Say whether a text is Python that calls a tool, or shows a value."""
    nodes = (
        node for statement in filter(_does_work, parse(source)) for node in ast.walk(statement)
    )
    called = (node.func for node in nodes if isinstance(node, ast.Call))
    return any(isinstance(one, ast.Name) and one.id in (*SHOWS, *tools) for one in called)


def parse(source: str) -> list[ast.stmt]:
    """Return the statements, or none if this is not Python."""
    try:
        return ast.parse(source, FILE).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
