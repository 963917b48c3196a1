"""Reflexion with an oracle: an upper bound, since the grader itself says when to try again.

Shinn et al., "Reflexion: Language Agents with Verbal Reinforcement Learning", NeurIPS 2023, as it
was run on HotpotQA. No deployed agent has this verdict, so the arm is never recommended.

Departures: the verdict is the task's own grader, with its final state and forbidden calls. It is
right or wrong, and never the answer. Only a task's last turn has one; earlier turns are accepted.

Model calls: ReAct's for each attempt, and 1 before each retry.
"""

from typing import Any

from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime
from pydantic import PositiveInt

from patternbench import Episode, load_pattern

reflexion = load_pattern("reflexion")

ROLES = ("actor", "reflector")
ANSWERING_ROLE = "actor"


async def oracle(state: Any, runtime: Runtime[Episode]) -> dict[str, Any]:
    if not state.finished:
        return {}
    right = await runtime.context.is_right(state.answer)
    return {"accepted": right, "work": f"{state.work}\nThis answer is wrong."}


builder = StateGraph(reflexion.State, context_schema=Episode)
builder.add_sequence([reflexion.act, oracle])
builder.add_node(reflexion.reflect)
builder.add_edge(START, "act")
builder.add_conditional_edges("oracle", reflexion.after_verdict, ["reflect", END])
builder.add_edge("reflect", "act")
graph = builder.compile()


async def solve(question: str, episode: Episode, *, attempts: PositiveInt = 3) -> str:
    return str(await reflexion.run(graph, question, episode, attempts))
