"""Write catalogue.md from the patterns' own docstrings and graphs, and the suites' files."""

import sys
from contextlib import closing
from pathlib import Path

from patternbench import load_pattern
from patternbench.job.pattern_code import builtin_patterns, missing_extra
from patternbench.suite import builtin_suites, find_suite

HEAD = """# The built-in patterns and suites

`make docs` writes this page from the code. A dotted arrow is a choice. Each repair of an unusable
reply is one more model call.
"""
SUITES = """## Suites

[Suites](suites.md) explains their tags and how they are graded.

| suite | tasks | templates | calls | what it asks |
|---|---|---|---|---|"""
ENDS = {"__start__": "question([question])", "__end__": "answer([answer])"}


def section(name):
    if reason := missing_extra(name):
        print(f"Left out: {reason}", file=sys.stderr)
        return f"## `{name}`\n\nLeft out: {reason}\n"
    module = load_pattern(name)
    lines = [f"## [`{name}`](../patterns/{builtin_patterns()[name].name})", "", module.__doc__]
    if roles := getattr(module, "ROLES", None):
        lines += [f"Roles: {', '.join(f'`{role}`' for role in roles)}.", ""]
    if settings := module.solve.__kwdefaults__:
        shown = ", ".join(f"`{key}` ({value or 'no limit'})" for key, value in settings.items())
        lines += [f"Settings for a [variant](patterns.md#variants): {shown}.", ""]
    if graph := getattr(module, "graph", None):
        edges = sorted(graph.get_graph().edges, key=lambda edge: edge[:2])
        arrows = [
            f"    {ENDS.get(a, a)} {'-.->' if choice else '-->'} {ENDS.get(b, b)}"
            for a, b, _, choice in edges
        ]
        lines += ["```mermaid", "flowchart LR", *arrows, "```", ""]
    return "\n".join(lines)


def row(name):
    with closing(find_suite(name)) as suite:
        calls = [len(task.reference) for task in suite.tasks]
        sizes = f"{len(suite.tasks)} | {len({task.group for task in suite.tasks})}"
        link = f"[`{name}`](../tasks/{name})"
        return f"| {link} | {sizes} | {min(calls)} to {max(calls)} | {suite.description} |"


def page():
    patterns, suites = map(section, builtin_patterns()), map(row, builtin_suites())
    return "\n".join([HEAD, *patterns, SUITES, *suites, ""])


if __name__ == "__main__":
    Path(__file__).with_name("catalogue.md").write_text(page(), encoding="utf-8")
