"""Say when a run's accuracy measures a broken tool, and not the patterns."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator

from patternbench.records.episode import EpisodeRecord, ToolStep

SEVERAL = 5
QUOTED_CHARS = 300


def broken_tools(records: Iterable[EpisodeRecord]) -> Iterator[str]:
    failures: Counter[tuple[str, str]] = Counter()
    last: dict[tuple[str, str], ToolStep] = {}
    working: set[tuple[str, str]] = set()
    for record in records:
        for step in record.steps:
            if not isinstance(step, ToolStep) or record.outcome == "server_error":
                continue
            # A call that was refused for its name or its arguments never reached the tool.
            if step.error is None:
                working.add((record.suite, step.tool))
            elif step.error in ("tool_error", "abandoned"):
                failures[record.suite, step.tool] += 1
                last[record.suite, step.tool] = step
    for (suite, tool), step in last.items():
        if failures[suite, tool] >= SEVERAL and (suite, tool) not in working:
            arguments = json.dumps(step.arguments, ensure_ascii=False)[:QUOTED_CHARS]
            result = repr(step.content[:QUOTED_CHARS]) if step.content else "no result in time"
            yield (
                f"Warning: the tool {tool} failed on all {failures[suite, tool]} of its calls in "
                f"{suite}, so the accuracy may measure a broken tool. "
                f"The last call, {arguments}, gave {result}."
            )
