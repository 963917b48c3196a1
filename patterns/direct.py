"""Direct: one call and no tools. The control that shows what an agent adds.

Model calls: 1.
"""

from langchain_core.messages import MessageLikeRepresentation

from patternbench import Episode, example_turn

ANSWERING_ROLE = "agent"

PROMPT = "{instructions}"


async def solve(question: str, episode: Episode) -> str:
    prompt: list[MessageLikeRepresentation] = [("system", episode.prompt("agent", PROMPT))]
    for example in episode.examples:
        prompt += [example_turn(example.question), ("assistant", episode.marked(example.answer))]
    reply = await episode.model.ainvoke([*prompt, *episode.history, ("user", question)])
    return reply.text
