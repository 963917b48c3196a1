"""Find a task's episodes, and show their steps as text."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import NamedTuple

import pandas as pd
from rich import box
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from patternbench.analysis.breakdown import cause
from patternbench.analysis.load import Runs
from patternbench.errors import InputError
from patternbench.graders.auto import names
from patternbench.graders.auto.text import fold
from patternbench.records.answers import final_answer
from patternbench.records.episode import (
    COLD,
    ApprovalStep,
    Call,
    EpisodeKey,
    EpisodeRecord,
    Message,
    ModelStep,
    OutputStep,
    Step,
    prompts,
)
from patternbench.records.events import Observer
from patternbench.report import text

SUGGESTED = 8
NARROWEST = 38
STYLES = {"model": "blue", "tool": "cyan", "problem": "red"}


def find_task(runs: Runs, name: str, patterns: Sequence[str]) -> list[tuple[str, EpisodeRecord]]:
    """Return each episode of a task with its label, in the order of the arms."""
    episodes, place = pd.concat([runs.episodes, runs.waiting], ignore_index=True), runs.paths[0]
    if episodes.empty:
        raise InputError(f"{place}: no episodes yet")
    paths = episodes["suite"] + "/" + episodes["task"]
    worded = episodes["question"].str.contains(name, case=False, regex=False)
    hits = next((h for h in (paths == name, episodes["task"] == name) if h.any()), worded)
    if len(found := paths[hits].unique()) != 1:
        known = paths.unique().tolist()
        near = list(found) or get_close_matches(name, known, SUGGESTED, 0.4) or known
        problem = f"{len(found):,} tasks match" if len(found) else "no task matches"
        raise InputError(f"{place}: {problem} {name!r}. Try one of {near[:SUGGESTED]}")
    episodes = episodes[hits]
    ran = episodes["pattern"].unique().tolist()
    if unknown := [pattern for pattern in patterns if pattern not in ran]:
        raise InputError(f"{place}: {unknown[0]!r} did not run this task. These did: {ran}")
    episodes = episodes[episodes["pattern"].isin(patterns or ran)]
    traces = [(str(episodes.at[row, "arm"]), record) for row, record in runs.records(episodes)]
    order = runs.arms["arm"].tolist()
    traces.sort(key=lambda trace: (order.index(trace[0]), trace[1].repeat))
    return [(f"{arm}, try {r.repeat + 1}" if r.repeat > 0 else arm, r) for arm, r in traces]


class Line(NamedTuple):
    # `model`, `tool`, or `problem` for a step that went wrong.
    kind: str
    heading: str
    body: str


def describe_step(step: Step) -> Line:
    if isinstance(step, OutputStep):
        return Line("problem" if step.error else "tool", "output", step.content or "(nothing)")
    facts = [step.role if isinstance(step, ModelStep) else step.tool]
    if step.turn > 1:
        facts.append(f"turn {step.turn}")
    if step.attempt > 1:
        facts.append(f"attempt {step.attempt}")
    facts.append(f"{text.amount(step.duration_s)} s")
    if isinstance(step, ModelStep):
        counts = (text.tokens(count, False) for count in (step.input_tokens, step.output_tokens))
        facts.append("{} in, {} out".format(*counts))
        said = [step.thinking and f"(thinking) {step.thinking}", step.content]
        said += [*map(str, step.calls), f"(rejected) {step.rejected}" if step.rejected else ""]
        for number, choice in enumerate(step.other_choices, 2):
            said += [f"(choice {number}) {choice.content}", *map(str, choice.calls)]
    elif isinstance(step, ApprovalStep):
        facts[0] = "approved" if step.approved else "refused"
        said = [
            f"May {Call(tool=step.tool, arguments=step.arguments)} go ahead?",
            f"→ {step.content}",
        ]
    else:
        said = [str(Call(tool=step.tool, arguments=step.arguments)), f"→ {step.content}"]
    problem = step.error or (isinstance(step, ModelStep) and step.rejected)
    facts += [step.error.replace("_", " ")] if step.error else []
    body = "\n".join(part.strip() for part in said if part)
    return Line(
        "problem" if problem else "model" if step.kind == "model" else "tool",
        text.plain(" · ".join(facts)),
        body,
    )


def describe_message(message: Message) -> str:
    """Return all that a prompt's message holds, but for its role."""
    thinking = message.thinking and f"(thinking) {message.thinking}"
    return "\n".join(filter(None, [thinking, message.content, *map(str, message.calls)]))


def totals(record: EpisodeRecord) -> str:
    tokens = "unknown" if record.tokens is None else f"{record.tokens:,}"
    when = " beside others" if record.concurrency > 1 else " cold" if COLD in record.flags else ""
    spent = f"{text.amount(record.latency_s)} s{when} · {tokens} tokens"
    if record.embedding_calls:
        embedded = "unknown" if record.embedding_tokens is None else f"{record.embedding_tokens:,}"
        spent += f" · embedding calls: {record.embedding_calls:,}, with {embedded} tokens"
    return spent


def ending(record: EpisodeRecord) -> str:
    said = [
        None if record.answer is None else f"Answer: {final_answer(record.answer)}",
        record.error,
    ]
    if record.judgement:
        said.append(f"Judge: {record.judgement.reason}")
    if record.label:
        said.append(f"Labelled {'right' if record.label.correct else 'wrong'}.")
    return "\n".join(filter(None, said)) or record.outcome


def grounds(record: EpisodeRecord) -> str:
    """Say what the verdict rests on."""
    if record.label:
        return "A person's label decides this."
    if record.is_unsure:
        return f"The grader {record.grader} cannot tell, so it is neither right nor wrong."
    if record.correct is None:
        return "It has no verdict, and is left out of accuracy."
    if record.answer is None:
        return "It ended without an answer, which counts as wrong."
    if record.outcome == "answered" and record.failure:
        return "Its actions decide this, whatever it answered."
    if record.judgement and record.unsure:
        return f"The grader {record.grader} cannot tell, so the judge decides this."
    if record.judgement:
        return "The judge decides this."
    grader, answer = f"The grader {record.grader}", final_answer(record.answer)
    if record.correct:
        return f"{grader} accepts it{'' if record.strict else ', though not strictly'}."
    if record.error:
        return f"{grader} rejects it, for the reason above."
    if record.grader != "auto" or not record.expected:
        return f"{grader} rejects it."
    if names.find(expected := fold(record.expected), fold(answer).lower()):
        return (
            f"{grader} rejects it. The expected text is in the answer, but was not read as its "
            "one claim: look for a denial, a second guess or another value."
        )
    if names.find(expected, fold(record.answer).lower()):
        return (
            f"{grader} rejects it. The expected text is in the reply, but not in its marked answer."
        )
    return f"{grader} rejects it. The expected text is not in the answer."


class Transcript(Observer):
    """Prints stored episodes, or those that it observes as they run."""

    def __init__(self, console: Console) -> None:
        self._console = console

    def task(self, traces: Sequence[tuple[str, EpisodeRecord]], with_prompts: bool) -> None:
        """Print the labelled episodes of one task, side by side as far as they fit."""
        first = traces[0][1]
        self.say(f"{first.suite}/{first.task}", "bold")
        for question in [first.question, *first.follow_ups]:
            self.say(f"Question: {question}")
        if first.expected:
            self.say(f"Expected: {' or '.join([first.expected, *first.also_accepted])}")
        if first.rubric:
            self.say(f"Rubric: {first.rubric}")
        bands = -(-len(traces) // max(1, self._console.width // NARROWEST))
        across = -(-len(traces) // bands)
        for start in range(0, len(traces), across):
            band = traces[start : start + across]
            table = Table(box=box.SQUARE, expand=True, show_lines=True)
            for label, record in band:
                colour = "green" if record.correct else "yellow" if record.is_unsure else "red"
                verdict = self._text(cause(record) or "right", colour)
                head = Group(self._text(label), verdict, self._text(totals(record), "dim"))
                table.add_column(head, ratio=1, overflow="fold")
            table.add_row(*(Group(*self._steps(record, with_prompts)) for _, record in band))
            table.add_row(*(self._text(ending(record), "bold") for _, record in band))
            self._console.print(table)

    def started(self, key: EpisodeKey, upper_bound: bool) -> None:
        self.say(f"== {key.arm} (upper bound)" if upper_bound else f"== {key.arm}", "bold")

    def step(self, step: Step) -> None:
        for part in self._step(step):
            self._console.print(part, soft_wrap=True)

    def finished(self, record: EpisodeRecord) -> None:
        if record.outcome == "server_error":
            return  # The command ends with this error, and prints it then.
        self.say(ending(record), "bold")
        self.say(f"{totals(record)}\n", "dim")

    def warning(self, message: str) -> None:
        self.say(f"Warning: {message}")

    def say(self, line: str, style: str = "") -> None:
        self._console.print(self._text(line, style), soft_wrap=True)

    def _steps(self, record: EpisodeRecord, with_prompts: bool) -> Iterator[Text]:
        whole = prompts(record.steps)
        for step in record.steps:
            if with_prompts and isinstance(step, ModelStep):
                for message in next(whole):
                    yield self._text(f"[{message.role}] {describe_message(message)}", "dim")
            yield from self._step(step)

    def _step(self, step: Step) -> Iterator[Text]:
        kind, heading, body = describe_step(step)
        yield self._text(heading, STYLES[kind])
        yield self._text(body)

    def _text(self, line: str, style: str = "") -> Text:
        return Text(text.encodable(text.block(line), self._console), style)
