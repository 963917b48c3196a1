"""A pattern that measures Reflexion's judge: it makes a stored run's calls, and judges its answer.

Name a run of `react` on `:dev` suites in `JUDGED_RUN`, and run this on the same tasks. The report
counts the judge's errors.
"""

import os
from pathlib import Path

from patternbench import InvalidOutput, load_pattern
from patternbench.records.store import read_episodes

ROLES = ("judge",)

react, reflexion = load_pattern("react"), load_pattern("reflexion")
STORED = {record.question: record for record in read_episodes(Path(os.environ["JUDGED_RUN"]))}


async def solve(question, episode):
    record = STORED.get(question)
    if not record or not record.answer or record.follow_ups:
        raise InvalidOutput("The run has no single answer to this.", "no_answer")
    trace = []
    for step in record.steps:
        if step.kind == "tool":
            result = await episode.call_tool(step.tool, step.arguments)
            trace.append(react.trace_line(step.tool, step.arguments, result))
    work = reflexion.write_up(episode.in_context(question), trace, record.answer)
    await reflexion.review(work, record.answer, episode, role="judge")
    return record.answer
