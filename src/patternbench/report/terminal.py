"""The answer and its details, for a terminal or a pipe."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from patternbench.analysis import Findings
from patternbench.report import text
from patternbench.report.advice import details
from patternbench.report.answer import answer
from patternbench.report.snippet import Snippet
from patternbench.report.tables import Table, facts, standings, tables

WIDTH = 100
# The answer has this many lines, and one for each arm.
LINES = 20
NARROWEST_WORDS = 14
DETAILED = ("tuning", "results", "repeats", "cost", "pairs", "failures", "judge")


class Terminal:
    def __init__(self, console: Console | None = None) -> None:
        self._console = console or Console()
        if not console:
            self._console.width = min(WIDTH, self._console.width) if self._is_terminal else WIDTH

    @property
    def _is_terminal(self) -> bool:
        return self._console.is_terminal

    def answer(
        self, findings: Findings, snippet: Snippet, pointers: Sequence[str], is_whole: bool = False
    ) -> None:
        """`pointers` say where there is more. Unless `is_whole`, warnings print if they fit."""
        given, table = answer(findings), standings(findings)
        above = self._wrap(f"{facts(findings)}.", "bold") if table.rows else []
        below = self._wrap(table.note, "dim") if table.rows else []
        below += [Text(), *self._wrap(given.headline, "bold")]
        below += [*self._wrap(str(given.confidence or ""), "bold"), *self._wrap(given.tuning)]
        words, command = given.next_step
        closing = [Text(), *self._wrap(words and f"Next: {words}")]
        # Commands and code are never wrapped, so that they can be copied.
        closing += [self._text(line) for line in [command and f"  {command}", *pointers] if line]
        closing += [line for note in snippet.notes for line in self._wrap(note)]
        if snippet.code:
            closing += map(self._text, ["To use it in your own program:", *snippet.code])
        room = LINES - 1 - len(above + below + closing)
        for number, warning in enumerate(given.warnings):
            lines, left = self._wrap(f"Warning: {warning}", "yellow"), len(given.warnings) - number
            if number and not is_whole and len(lines) + (left > 1) > room:
                below += self._wrap(f"The details have {text.counted(left, 'more warning')}.")
                break
            below += lines
            room -= len(lines)
        self._print(above)
        self._table(table)
        self._print(below + closing)

    def details(self, findings: Findings, snippet: Snippet) -> None:
        found = tables(findings) if len(findings.runs.episodes) else {}
        for table in (found[name] for name in DETAILED if name in found):
            self._table(table)
            self._paragraph([table.note])
        for sentences in (*details(findings, answer(findings)), snippet.details):
            self._paragraph(sentences)

    def _paragraph(self, sentences: Sequence[str]) -> None:
        for sentence in filter(None, sentences):
            # A pipe gets whole lines, which a script can search.
            self._print(self._wrap(sentence) if self._is_terminal else [self._text(sentence)])
        if sentences:
            self._console.print()

    def _table(self, table: Table) -> None:
        """Only the columns of words fold. If that is not enough, it is wider than the console."""
        if not table.rows:
            return
        rows = [[self._text(cell) for cell in row] for row in table.rows]
        widths = [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]
        headers = [text.encodable(header, self._console) for header in table.headers]
        room = self._console.width - 2 * (len(widths) - 1)
        whole = [
            max(width, cell_len(header)) for width, header in zip(widths, headers, strict=True)
        ]
        if sum(whole) <= room:
            widths = whole
        else:
            widths = [
                max(w, *map(cell_len, h.split())) for w, h in zip(widths, headers, strict=True)
            ]
        while sum(widths) > room and (widest := max(widths[: table.words])) > NARROWEST_WORDS:
            widths[widths.index(widest)] -= 1
        grid = Grid(box=None, padding=(0, 0, 0, 2), pad_edge=False, header_style="underline")
        grid.width = sum(widths) + 2 * (len(widths) - 1)
        for number, (header, width) in enumerate(zip(headers, widths, strict=True)):
            is_words = number < table.words
            grid.add_column(
                Text(header), width=width, justify="left" if is_words else "right", overflow="fold"
            )
        for number, row in enumerate(rows):
            grid.add_row(*row, style="bold green" if number == table.pick else "")
        self._console.print(grid, crop=False)

    def _text(self, line: str, style: str = "") -> Text:
        return Text(text.encodable(text.plain(line), self._console), style)

    def _wrap(self, sentence: str, style: str = "") -> list[Text]:
        lines = self._text(sentence, style).wrap(
            self._console, self._console.width, overflow="fold"
        )
        return list(lines) if sentence else []

    def _print(self, lines: Sequence[Text]) -> None:
        for line in lines:
            line.rstrip()
            self._console.print(line, soft_wrap=True)
