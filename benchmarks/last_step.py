"""A pattern that measures an answer format: ReAct, after the reference calls were made for it.

Only the last step is the model's, so that few tasks show what the wording does to it. Run it with
`-s directory:dev -p benchmarks/last_step.py`, under each `answer_format`.
"""

import json

from langchain_core.messages import HumanMessage

from patternbench import InvalidOutput, load_pattern
from patternbench.base.source import builtin

react = load_pattern("react")
LINES = (builtin("tasks") / "directory/dev.jsonl").read_text("utf-8").splitlines()
REFERENCES = {
    [task["question"], *task.get("follow_ups", [])][-1]: task.get("reference", [])
    for task in map(json.loads, LINES)
}


async def solve(question, episode):
    if question not in REFERENCES:
        return "Noted."  # An earlier turn.
    messages = [*episode.history, HumanMessage(question)]
    for call in REFERENCES[question]:
        result = await episode.call_tool(call["tool"], call.get("arguments", {}))
        messages += react.shown("", call["tool"], call.get("arguments", {}), result)
    answer = (await react.attempt(messages, episode, max_calls=1, thoughts=True)).answer
    if answer is None:
        raise InvalidOutput("It called another tool.", "no_answer")
    return answer
