"""Help for a stuck agent: a notice when it repeats a call, and a last call to answer.

It is the same for every pattern that names its `ANSWERING_ROLE`, as the built-in agents do.
"""

from collections.abc import Awaitable, Callable, Container, Sequence
from contextlib import suppress
from itertools import groupby
from typing import TYPE_CHECKING

from patternbench.episode.failures import BudgetExceeded, ContextOverflow, InvalidOutput
from patternbench.episode.meter import Meter
from patternbench.episode.schemas import ToolSpec
from patternbench.episode.written_calls import only_a_call
from patternbench.records.episode import LAST_CALL_ROLE, STUCK, Call, Message

if TYPE_CHECKING:
    from patternbench.episode import Episode

# Told to make a different call, SmolLM2 wandered off with the answer in view.
REPEATED = "You repeated a call. If this result answers the question, give the answer now."
LAST_CALL = """\
Answer the question from the tool results. No more tools can be called.
{instructions}"""


def with_repeat_notices(messages: list[Message], tools: Container[str]) -> list[Message]:
    """Add a notice to each result of `tools` that its call has had since the user last spoke."""
    noticed: list[Message] = []
    seen: list[tuple[Call, str]] = []
    waiting: list[Call] = []
    for message in messages:
        if message.role == "user":
            seen = []
        if message.role != "tool":
            waiting = list(message.calls)
        elif waiting:
            result = waiting.pop(0), message.content
            if result in seen and result[0].tool in tools:
                message = message.model_copy(update={"content": f"{message.content}\n({REPEATED})"})
            seen.append(result)
        noticed.append(message)
    return noticed


def keep_last_call(meter: Meter, role: str) -> None:
    """Stop the pattern if the role's next model call would be the last that the budget allows."""
    # A low estimate of the next call, so that no pattern is stopped that could have gone on.
    prompts = [call.input_tokens or 0 for call in meter.model_steps if call.role == role]
    next_call = {"model_calls": 1, "tokens": prompts[-1] if prompts else 0}
    for name, spent in meter.spent_on_model().items():
        if spent + next_call[name] >= getattr(meter.budget, name) and _results_to_answer_from(
            meter
        ):
            meter.stop(meter.spent_all(name))


async def solve_with_last_call(
    solve: Callable[[str, "Episode"], Awaitable[object]],
    meter: Meter,
    offered: Sequence[ToolSpec],
    question: str,
    episode: "Episode",
) -> object:
    """If the pattern gives up, ask once for an answer from its results. Else its failure stands."""
    try:
        return await solve(question, episode)
    except (InvalidOutput, BudgetExceeded) as failure:
        stopped, results = meter.stopped, _results_to_answer_from(meter)
        if not results or not isinstance(stopped, BudgetExceeded | None):
            raise
        meter.stopped = None  # The meter still refuses a call that the budget has no room for.
        prompt = [
            ("system", LAST_CALL.format(instructions=episode.instructions)),
            ("user", "\n".join(["Tool results:", *results, episode.in_context(question)])),
        ]
        with suppress(InvalidOutput, ContextOverflow, BudgetExceeded):
            answer = (await episode.model_as(LAST_CALL_ROLE).ainvoke(prompt)).text
            if answer and not only_a_call(answer, offered):
                meter.flags.add(f"{STUCK}{(stopped or failure).name or failure.outcome}")
                return answer
        if isinstance(meter.stopped, BudgetExceeded | None):
            meter.stopped = stopped
        raise


def _results_to_answer_from(meter: Meter) -> list[str]:
    """Return this turn's tool results in order, or none if it has proposed an answer."""
    if any(attempt.turn == meter.turn for attempt in meter.attempts):
        return []
    lines = []
    for step in (step for step in meter.steps if step.turn == meter.turn):
        if step.kind == "tool":
            lines.append(f"{Call(tool=step.tool, arguments=step.arguments)} -> {step.content}")
        elif step.kind == "output" and step.content and not step.error:
            lines.append(f"The code printed: {step.content}")
    runs = ((line, len(list(same))) for line, same in groupby(lines))
    # After the result, the count would be copied into the answer.
    return [f"{count} times: {line}" if count > 1 else line for line, count in runs]
