"""The command `label`: a person's verdicts on a run's answers."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from patternbench.cli.results import print_changes
from patternbench.report.text import block, counted

if TYPE_CHECKING:
    from patternbench.records.episode import EpisodeRecord
    from patternbench.runner.labels import Unlabelled

KEYS = {
    "y": True,
    "yes": True,
    "對": True,
    "对": True,
    "n": False,
    "no": False,
    "錯": False,
    "错": False,
}
PROMPT = "Is it right? y(es), n(o), s(kip), b(ack), q(uit): "


@click.command()
@click.argument("run", type=Path)
@click.option("--out", type=Path, metavar="DIR", help="The new run.  [default: RUN-labelled]")
def label(run: Path, out: Path | None) -> None:
    """Give your own verdicts on a run's answers, and write a new run that has them."""
    from patternbench.records.labels import LABELS, read_labels
    from patternbench.records.store import read_manifest
    from patternbench.runner.labels import unlabelled_answers
    from patternbench.runner.rescore import destination, relabel

    read_manifest(run)
    out = destination(run, out, "labelled")
    answers = unlabelled_answers(run)
    unsure = sum(answer.record.is_unsure for answer in answers)
    first = f", the {unsure:,} unsure first" if unsure else ""
    to_label = f"{counted(len(answers), 'answer')} to label{first}."
    click.echo(block(f"{to_label} Each verdict is saved in {run / LABELS}."))
    _ask(run, answers)
    if read_labels(run):
        click.echo()
        print_changes(relabel(run, out))


def _ask(run: Path, answers: list["Unlabelled"]) -> None:
    from patternbench.records.labels import add_label

    place = 0
    while place < len(answers):
        _show(answers[place], f"{place + 1} of {len(answers)}")
        while True:
            click.echo(PROMPT, nl=False)
            typed = (sys.stdin.readline() or "q").strip().lower()
            if typed in (*KEYS, "s", "skip", "b", "back", "q", "quit"):
                break
        if typed in KEYS:
            add_label(run, answers[place].record, KEYS[typed])
        elif typed.startswith("q"):
            return
        place = max(0, place - 1) if typed.startswith("b") else place + 1


def _show(answer: "Unlabelled", position: str) -> None:
    from patternbench.records.answers import graded_text
    from patternbench.records.labels import calls_matter

    record = answer.record
    fields = [
        *(("Question", question) for question in [record.question, *record.follow_ups]),
        ("Expected", record.expected),
        *(("Or", other) for other in record.also_accepted),
        ("Rubric", record.rubric),
        ("Calls", _calls(record) if calls_matter(record) else ""),
        ("Answer", graded_text(record).strip() or "(empty)"),
    ]
    click.secho(f"\n{position}, given in {counted(answer.episodes, 'episode')}", bold=True)
    for name, text in fields:
        if text:
            click.echo(f"{name + ':':10}" + block(text).replace("\n", "\n" + " " * 10))


def _calls(record: "EpisodeRecord") -> str:
    from patternbench.records.episode import Call
    from patternbench.records.labels import tool_calls

    if (steps := tool_calls(record)) is None:
        return "(not known)"
    lines = (
        f"{Call(tool=step['tool'], arguments=step['arguments'])}\n→ {step['result']}"
        for step in steps
    )
    return "\n".join(lines) or "(none)"
