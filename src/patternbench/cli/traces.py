"""`patternbench show` and `patternbench ask`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from patternbench.cli import options


@click.command()
@click.argument("run", type=Path)
@click.argument("task")
@click.option("-p", "--pattern", "patterns", multiple=True, help="Only this pattern.")
@click.option("--prompts", is_flag=True, help="Show what the model was sent, too.")
def show(run: Path, task: str, patterns: tuple[str, ...], prompts: bool) -> None:
    """Print every arm's steps on a task, named by its id, SUITE/ID, or words of its question."""
    from rich.console import Console

    from patternbench.analysis.load import load_runs
    from patternbench.report.traces import Transcript, find_task

    Transcript(Console()).task(find_task(load_runs(run), task, patterns), prompts)


@click.command()
@click.argument("question")
@options.agent
def ask(question: str, **flags: Any) -> None:
    """Put one question to each pattern, with a suite's tools, and watch the steps."""
    from patternbench.settings import load_settings

    settings = load_settings(**flags)

    from rich.console import Console

    from patternbench.report.traces import Transcript
    from patternbench.runner.ask import ask_each

    progress = Console(stderr=True, highlight=False, soft_wrap=True)
    transcript = Transcript(Console(file=sys.stdout))
    with redirect_stdout(sys.stderr):
        ask_each(question, settings, progress, transcript)
