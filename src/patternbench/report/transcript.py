"""Traces in the terminal."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from patternbench.analysis.causes import cause
from patternbench.records.episode import EpisodeRecord, ModelStep, Step, prompts
from patternbench.report import text
from patternbench.report.traces import describe_step, ending, totals

NARROWEST = 38
STYLES = {"model": "blue", "tool": "cyan", "problem": "red"}


class Transcript:
    def __init__(self, console: Console) -> None:
        self._console = console

    def task(self, traces: Sequence[tuple[str, EpisodeRecord]], with_prompts: bool) -> None:
        """Labelled episodes of one task, side by side as far as they fit."""
        first = traces[0][1]
        self.say(f"{first.suite}/{first.task}", "bold")
        for question in [first.question, *first.follow_ups]:
            self.say(f"Question: {question}")
        self.say(f"Expected: {first.expected}")
        bands = -(-len(traces) // max(1, self._console.width // NARROWEST))
        across = -(-len(traces) // bands)
        for start in range(0, len(traces), across):
            band = traces[start : start + across]
            table = Table(box=box.SQUARE, expand=True, show_lines=True)
            for label, record in band:
                verdict = self._text(cause(record) or "right", "green" if record.correct else "red")
                head = Group(self._text(label), verdict, self._text(totals(record), "dim"))
                table.add_column(head, ratio=1, overflow="fold")
            table.add_row(*(Group(*self._steps(record, with_prompts)) for _, record in band))
            table.add_row(*(self._text(ending(record), "bold") for _, record in band))
            self._console.print(table)

    def begin(self, label: str) -> None:
        self.say(f"== {label}", "bold")

    def step(self, step: Step) -> None:
        for part in self._step(step):
            self._console.print(part, soft_wrap=True)

    def end(self, record: EpisodeRecord) -> None:
        self.say(ending(record), "bold")
        self.say(f"{totals(record)}\n", "dim")

    def say(self, line: str, style: str = "") -> None:
        self._console.print(self._text(line, style), soft_wrap=True)

    def _steps(self, record: EpisodeRecord, with_prompts: bool) -> Iterator[Text]:
        whole = prompts(record.steps)
        for step in record.steps:
            if with_prompts and isinstance(step, ModelStep):
                for message in next(whole):
                    yield self._text(str(message), "dim")
            yield from self._step(step)

    def _step(self, step: Step) -> Iterator[Text]:
        kind, heading, body = describe_step(step)
        yield self._text(heading, STYLES[kind])
        yield self._text(body)

    def _text(self, line: str, style: str = "") -> Text:
        return Text(text.encodable(text.block(line), self._console), style)
