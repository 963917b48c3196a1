"""A pattern to edit: ask the model, run the tools that it calls, and repeat until it answers.

The harness meters every call, and ends the loop when the budget is spent.
"""

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, ToolMessage

from patternbench import Episode

PROMPT = "Use the tools to find the facts. Do not guess.\n{instructions}"


async def solve(question: str, episode: Episode) -> str:
    model = episode.model.bind_tools(episode.tools)
    messages: list[BaseMessage] = [
        SystemMessage(episode.prompt("agent", PROMPT)),
        *episode.history,
        HumanMessage(question),
    ]
    while True:
        reply = await model.ainvoke(messages)
        if not reply.tool_calls:
            return reply.text
        messages.append(reply)
        for call in reply.tool_calls:
            observation = await episode.call_tool(call["name"], call["args"])
            messages.append(ToolMessage(observation, tool_call_id=call["id"]))
