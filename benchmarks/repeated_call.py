"""A pattern that measures the help for stuck agents: ReAct, after its first call was made twice.

So every task starts as a loop does. Run it on `:dev` suites, beside a copy with no
`ANSWERING_ROLE`.
"""

import json

from langchain_core.messages import HumanMessage

from patternbench import InvalidOutput, load_pattern
from patternbench.base.source import builtin

ANSWERING_ROLE = "agent"

react = load_pattern("react")
FIRST_CALLS = {
    task["question"]: task.get("reference", [])[:1]
    for path in builtin("tasks").glob("*/dev.jsonl")
    for task in map(json.loads, path.read_text("utf-8").splitlines())
}


async def solve(question, episode):
    messages = [*episode.history, HumanMessage(question)]
    for call in FIRST_CALLS.get(question, []) * 2:
        result = await episode.call_tool(call["tool"], call.get("arguments", {}))
        messages += react.shown("", call["tool"], call.get("arguments", {}), result)
    answer = (await react.attempt(messages, episode, thoughts=True)).answer
    if answer is None:
        raise InvalidOutput("It went in circles.", "loop")
    return answer
