"""Results and advice, for a terminal or a pipe."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from patternbench.analysis import Findings
from patternbench.analysis.arms import shared_names
from patternbench.analysis.summary import ArmSummary
from patternbench.report import text
from patternbench.report.advice import advise
from patternbench.report.notes import notes
from patternbench.report.snippet import Snippet
from patternbench.report.tables import episodes, tuning_table
from patternbench.report.text import encodable

HEADERS = (
    *("episodes", "accuracy\n(95% CI)", "p50\ns", "p95\ns"),
    *("model\ncalls", "tool\ncalls", "input\ntokens", "output\ntokens"),
)
NARROWEST_NAME = 14


def print_results(findings: Findings, console: Console) -> None:
    runs, arms, say = findings.runs, findings.arms, partial(_say, console)
    if runs.episodes.empty:
        say("No results yet." if runs.time_boxes else "No episodes yet.")
    else:
        shared = shared_names(runs.arms)
        say(f"Results for {shared}" if shared else "Results", "bold")
        several = runs.arms["model"].nunique() > 1
        for model, table in _tables(arms, console):
            if several:
                say("")
                say(model, "bold")
            console.print(table, crop=False)
        say("p50 and p95 are latency; calls and tokens are means per episode.", "dim")
        if failures := [(arm, found) for arm in arms if (found := _failures(arm))]:
            say("")
            say("Failures, besides wrong answers", "bold")
            for arm, found in failures:
                say(f"  {arm.short_name}: {found}")
    if found_notes := notes(findings):
        say("")
        for note in found_notes:
            say(note)


def print_gains(findings: Findings, console: Console) -> None:
    found = tuning_table(findings)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    columns = [0, *range(found.words, len(found.headers)), 1]
    for column in columns:
        header = found.headers[column].replace(" ", "\n")
        table.add_column(header, justify="left" if column < found.words else "right")
    for row in found.rows:
        table.add_row(*(Text(encodable(row[column], console)) for column in columns))
    console.print(table)
    changes = [f"Changed in {pattern}: {what}." for pattern, _, what, *_ in found.rows]
    for line in ["", *changes, found.note, *notes(findings), ""]:
        _say(console, line)


def print_advice(findings: Findings, snippet: Snippet, console: Console) -> None:
    headline, *rest = advise(findings)
    _say(console, headline, "bold")
    for sentence in rest:
        _say(console, sentence)
    if lines := snippet.code:
        _say(console, "")
        _say(console, "To use it in your own program:")
        for line in ["", *lines]:
            # Never wrapped, so that it can be copied.
            console.print(Text(encodable(line, console)), soft_wrap=True)
    for note in ["", *snippet.notes] if snippet.notes else []:
        _say(console, note)


def _say(console: Console, line: str, style: str = "") -> None:
    # A pipe gets whole lines, which a script can search.
    shown = Text(encodable(text.plain(line), console), style)
    console.print(shown, soft_wrap=not console.is_terminal)


def _tables(arms: list[ArmSummary], console: Console) -> Iterator[tuple[str, Table]]:
    """Yield a table for each model, since model names are long. Their columns line up."""
    rows = [[encodable(cell, console) for cell in _cells(arm)] for arm in arms]
    names, *columns = zip(*rows, strict=True)
    widths = [
        max(map(cell_len, [*header.splitlines(), *column]))
        for header, column in zip(HEADERS, columns, strict=True)
    ]
    # Only the names' column shrinks: they fold, and then the table grows wider than the console.
    longest = max(map(cell_len, ["arm", *names]))
    gap = 2 if longest + sum(widths) + 2 * len(widths) <= console.width else 1
    figures = sum(widths) + gap * len(widths)
    name_width = min(longest, max(NARROWEST_NAME, console.width - figures))
    for model in dict.fromkeys(arm.model for arm in arms):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0, width=name_width + figures)
        table.add_column("arm", width=name_width, overflow="fold")
        for header, width in zip(HEADERS, widths, strict=True):
            table.add_column(header, width=width + gap - 1, justify="right", no_wrap=True)
        for arm, row in zip(arms, rows, strict=True):
            if arm.model == model:
                table.add_row(*map(Text, row))
        yield model, table


def _cells(arm: ArmSummary) -> list[str]:
    return [
        text.name(replace(arm, short_name=arm.label.replace(f" · {arm.model}", "", 1))),
        episodes(arm),
        text.accuracy(arm),
        *map(text.amount, (arm.latency_p50_s, arm.latency_p95_s)),
        *map(text.amount, (arm.model_calls_mean, arm.tool_calls_mean)),
        text.tokens(arm.input_tokens_mean, arm.input_tokens_lower_bound),
        text.tokens(arm.output_tokens_mean, arm.output_tokens_lower_bound),
    ]


def _failures(arm: ArmSummary) -> str:
    return ", ".join(
        f"{n:,} {outcome}" for outcome, n in arm.outcomes.items() if outcome != "answered"
    )
