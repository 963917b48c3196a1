"""An episode's steps as text, for the page and the terminal alike."""

from typing import NamedTuple

from patternbench.records.episode import Call, EpisodeRecord, ModelStep, Step
from patternbench.report import text


class Line(NamedTuple):
    # `model`, `tool`, or `problem` for a step that went wrong.
    kind: str
    heading: str
    body: str


def describe_step(step: Step) -> Line:
    facts = [step.role if isinstance(step, ModelStep) else step.tool]
    facts += [f"turn {step.turn}"] * (step.turn > 1)
    facts += [f"attempt {step.attempt}"] * (step.attempt > 1)
    facts.append(f"{text.amount(step.duration_s)} s")
    if isinstance(step, ModelStep):
        counts = (text.tokens(count, False) for count in (step.input_tokens, step.output_tokens))
        facts.append("{} in, {} out".format(*counts))
        said = [step.thinking and f"(thinking) {step.thinking}", step.content]
        said += [*map(str, step.calls), f"(rejected) {step.rejected}" if step.rejected else ""]
    else:
        said = [str(Call(tool=step.tool, arguments=step.arguments)), f"→ {step.content}"]
    problem = step.error or (isinstance(step, ModelStep) and step.rejected)
    facts += [step.error.replace("_", " ")] if step.error else []
    body = "\n".join(part.strip() for part in said if part)
    return Line("problem" if problem else step.kind, text.plain(" · ".join(facts)), body)


def totals(record: EpisodeRecord) -> str:
    tokens = "unknown" if record.tokens is None else f"{record.tokens:,}"
    return f"{text.amount(record.latency_s)} s · {tokens} tokens"


def ending(record: EpisodeRecord) -> str:
    said = [None if record.answer is None else f"Answer: {record.answer}", record.error]
    return "\n".join(filter(None, said)) or record.outcome
