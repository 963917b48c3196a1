"""Make worked examples from reference calls and from passing episodes, and choose a fixed few."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

from patternbench.executors.local import LocalExecutor
from patternbench.graders import GRADERS
from patternbench.job import Job
from patternbench.job.pattern_code import PatternCode
from patternbench.job.patterns import find_pattern
from patternbench.records.answers import final_answer
from patternbench.records.episode import (
    EXTERNAL,
    UNGRADED,
    EpisodeKey,
    EpisodeRecord,
    ModelStep,
    ToolStep,
)
from patternbench.records.setups import hidden_examples
from patternbench.records.task import Example, ExampleCall, Task

MOST_EXAMPLES = 200
# Each is read again by every call of every episode.
MOST_CHARS = 2500
MOST_THOUGHT_CHARS = 200
FIXED = 3


def can_be_example(task: Task) -> bool:
    return not (task.follow_ups or task.data)


def _shown(task: Task) -> str:
    """Return the expected answer, unless it may be a rule for the grader and not a reply."""
    return task.answer if task.grader.partition(":")[0] in GRADERS.keys() - {"regex"} else ""


async def add_references(job: Job, tasks: Sequence[Task], examples: list[Example]) -> None:
    """Make each task's reference calls with the real tools, and add those that work."""
    [suite] = job.suites.values()
    usable = [t for t in tasks if t.reference is not None and _shown(t) and can_be_example(t)]
    if not (usable := usable[:MOST_EXAMPLES]):
        return
    pattern = find_pattern(PatternCode(str(Path(__file__).with_name("make_calls.py"))))
    suites = {suite.name: replace(suite, tasks=list(map(_as_calls, usable)))}
    job = replace(job, suites=suites, patterns={pattern.name: pattern})
    async with aclosing(LocalExecutor(job)) as executor:
        for task in usable:
            key = EpisodeKey(suite.name, task.id, pattern.name, EXTERNAL, "native", 0)
            record = await executor.run(key, lambda event: None)
            failed = record.failure or any(step.error for step in record.steps)
            if record.outcome == "answered" and not failed:
                examples += _example(task, record)


def _as_calls(task: Task) -> Task:
    calls = json.dumps([call.model_dump() for call in task.reference or []])
    return task.model_copy(update={"question": calls, "grader": UNGRADED, "answer_sql": ""})


def from_episodes(
    tasks: Iterable[Task], records: dict[str, EpisodeRecord], has_tools: bool
) -> list[Example]:
    """A right answer with no call may be a lucky guess, and would teach guessing."""
    passed = [(t, r) for t in tasks if (r := records.get(t.id)) and r.correct and can_be_example(t)]
    return [
        example
        for task, record in passed
        for example in _example(task, record)
        if example.calls or not has_tools
    ]


def _example(task: Task, record: EpisodeRecord) -> list[Example]:
    """Keep the last attempt's calls that worked, each once. Return none if that is too long."""
    calls: dict[str, ExampleCall] = {}
    thought = ""
    for step in record.steps:
        if isinstance(step, ModelStep):
            said = step.content.strip() if step.calls else ""
            thought = said if len(said) <= MOST_THOUGHT_CHARS else ""
        elif isinstance(step, ToolStep) and step.attempt == record.steps[-1].attempt:
            call = ExampleCall(tool=step.tool, arguments=step.arguments, result=step.content)
            # No filler: shown "Call f.", a small model writes its calls as prose.
            call.thought = thought
            calls |= {} if step.error else {f"{call}{call.result}": call}
    answer = _shown(task) or final_answer(record.answer or "")
    example = Example(question=task.question, calls=list(calls.values()), answer=answer)
    is_usable = answer.strip() and len(example.model_dump_json()) <= MOST_CHARS
    return hidden_examples([example]) if is_usable else []


def distinct(examples: Iterable[Example]) -> list[Example]:
    """Keep the first example of each question."""
    first: dict[str, Example] = {}
    for example in examples:
        first.setdefault(example.question, example)
    return list(first.values())[:MOST_EXAMPLES]


def fixed_set(pool: Sequence[Example], shown: Sequence[Example]) -> list[Example]:
    """Return one example for each of the commonest chains of tools that `shown` lacks."""

    def chain(example: Example) -> tuple[str, ...]:
        return tuple(call.tool for call in example.calls)

    by_chain = defaultdict(list)
    for example in pool:
        if chain(example) not in map(chain, shown):
            by_chain[chain(example)].append(example)
    commonest = sorted(by_chain.values(), key=lambda alike: (-len(alike), len(alike[0].calls)))
    return [alike[0] for alike in commonest[:FIXED]]
