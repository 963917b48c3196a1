"""Retry: Reflexion's judge and attempts with no reflection. The control for what reflecting adds.

After Kapoor et al., "AI Agents That Matter", 2024.

Departures: their retry is driven by test cases. This one has Reflexion's own judge, and samples
later attempts at the same temperature.

Model calls: ReAct's + 1, for each attempt.
"""

from langgraph.graph import END, START, StateGraph
from pydantic import PositiveInt

from patternbench import Episode, load_pattern

reflexion = load_pattern("reflexion")

ROLES = ("actor", "judge")
ANSWERING_ROLE = "actor"

builder = StateGraph(reflexion.State, context_schema=Episode)
builder.add_sequence([reflexion.act, reflexion.judge])
builder.add_edge(START, "act")
builder.add_conditional_edges("judge", reflexion.after_verdict, {"reflect": "act", END: END})
graph = builder.compile()


async def solve(question: str, episode: Episode, *, attempts: PositiveInt = 3) -> str:
    return str(await reflexion.run(graph, question, episode, attempts))
