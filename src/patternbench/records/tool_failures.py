"""Notice a tool that never works. Records cannot show whether it or the model is at fault."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from patternbench.records.episode import LOST, EpisodeRecord, ToolStep

# A tool that failed this often in the same way, and never worked, gets a warning.
MIN_FAILURES = 5
QUOTED_CHARS = 300
KIND_WORDS = 6
CODE = re.compile(r"[!-~]*")


class ToolFailures:
    def __init__(self) -> None:
        self._failures: Counter[tuple[str, str]] = Counter()
        self._alike: defaultdict[tuple[str, str, str], set[str]] = defaultdict(set)
        self._last: dict[tuple[str, str], ToolStep] = {}
        self._working: set[tuple[str, str]] = set()

    def add(self, record: EpisodeRecord) -> None:
        for step in record.steps:
            if not isinstance(step, ToolStep) or record.outcome in LOST:
                continue
            # A call that was refused for its name or its arguments never reached the tool.
            if step.error is None:
                self._working.add((record.suite, step.tool))
            elif step.error in ("tool_error", "abandoned"):
                self._failures[record.suite, step.tool] += 1
                way = record.suite, step.tool, _without_arguments(step)
                # A model that repeats one bad call or value shows nothing of the tool.
                refused = sorted(_quoted_values(step))
                if refused and _is_astray(step, record):
                    continue
                self._alike[way].add(str(refused or (record.key, step.arguments)))
                if len(self._alike[way]) >= MIN_FAILURES:
                    self._last[record.suite, step.tool] = step

    def warnings(self) -> dict[tuple[str, str], str]:
        """Return a warning for each suite and tool that has failed on every call so far."""
        found = {}
        for (suite, tool), step in self._last.items():
            count = self._failures[suite, tool]
            if (suite, tool) not in self._working:
                arguments = json.dumps(step.arguments, ensure_ascii=False)[:QUOTED_CHARS]
                result = repr(step.content[:QUOTED_CHARS]) if step.content else "no result in time"
                found[suite, tool] = (
                    f"the tool {tool} failed on all {count} of its calls in {suite}. The last, "
                    f"{arguments}, gave {result}. If those values are right, fix the tool."
                )
        return found


def _is_astray(step: ToolStep, record: EpisodeRecord) -> bool:
    """Say whether the task's reference calls show that this one is wrong.

    They do so only for codes and numbers, since free text has many right wordings.
    """
    if record.reference is None or any(map(step.makes, record.reference)):
        return False
    calls = (call for call in record.reference if call.tool == step.tool)
    return all(CODE.fullmatch(str(value)) for call in calls for value in call.arguments.values())


def _whole(value: object) -> str:
    return rf"(?<!\w){re.escape(str(value)[:QUOTED_CHARS])}(?!\w)"


def _quoted_values(step: ToolStep) -> list[str]:
    """Return the arguments that the error repeats."""
    values = map(str, step.arguments.values())
    return [value for value in values if value and re.search(_whole(value), step.content)]


def _without_arguments(step: ToolStep) -> str:
    """Return the start of an error, without what varies from call to call."""
    text = step.content[:QUOTED_CHARS]
    for value in step.arguments.values():
        text = re.sub(_whole(value), "", text)
    return " ".join(re.findall(r"\b[^\W\d]+\b", text)[:KIND_WORDS])


def broken_tools(records: Iterable[EpisodeRecord]) -> list[str]:
    failures = ToolFailures()
    for record in records:
        failures.add(record)
    return list(failures.warnings().values())
