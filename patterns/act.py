"""Act: ReAct with no thoughts. The control for what reasoning adds.

The Act baseline of Yao et al., "ReAct: Synergizing Reasoning and Acting in Language Models",
ICLR 2023.

Departures: those of ReAct. No thought is asked for or shown in an example, but one that the model
offers is kept, and so is its thinking.

Model calls: tool steps + 1.
"""

from patternbench import Episode, load_pattern

react = load_pattern("react")

ANSWERING_ROLE = "agent"

graph = react.graph


async def solve(question: str, episode: Episode) -> str:
    return str(await react.solve(question, episode, thoughts=False))
