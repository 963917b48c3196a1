"""Write catalogue.md from the patterns' own docstrings and graphs."""

import sys
from pathlib import Path

from patternbench import load_pattern
from patternbench.job.pattern_code import builtin_patterns, missing_extra

HEAD = """# The built-in patterns

`make docs` writes this page from the code. A dotted arrow is a choice. Each repair of an unusable
reply is one more model call.
"""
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


def page():
    return "\n".join([HEAD, *map(section, builtin_patterns())])


if __name__ == "__main__":
    Path(__file__).with_name("catalogue.md").write_text(page(), encoding="utf-8")
