"""Direct: one call and no tools. The control that shows what an agent adds.

Model calls: 1.
"""

from patternbench import Episode


async def solve(question: str, episode: Episode) -> str:
    prompt = [("system", episode.instructions)]
    for example in episode.examples:
        prompt += [("user", example.question), ("assistant", example.answer)]
    reply = await episode.model.ainvoke([*prompt, *episode.history, ("user", question)])
    return reply.text
