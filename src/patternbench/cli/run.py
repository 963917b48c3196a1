"""`patternbench run`"""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from patternbench.errors import IncompleteError


@click.command()
@click.option("-s", "--suite", "suites", multiple=True, help="A built-in name, a folder or a file.")
@click.option("-p", "--pattern", "patterns", multiple=True, help="A built-in name, or a .py file.")
@click.option("-m", "--model", "models", multiple=True, help="An Ollama name, or hf:ORG/NAME.")
@click.option("--host", "hosts", multiple=True, metavar="URL", help="The Ollama server.")
@click.option("--out", metavar="DIR", help="The run's folder. An existing run is continued.")
@click.option(
    "--protocol",
    "protocols",
    multiple=True,
    type=click.Choice(["auto", "native", "json", "text"]),
    help="How the model asks for a tool.",
)
@click.option("--tools", multiple=True, metavar="FILE.py", help="Functions to offer as tools.")
@click.option("--data", multiple=True, metavar="FILE", help="Tables for the SQL tool.")
@click.option("--mcp", multiple=True, metavar="COMMAND_OR_URL", help="An MCP server's tools.")
@click.option(
    "--tag", "tags", multiple=True, help="Only tasks with this tag, and any others given."
)
@click.option("--repeats", type=int, help="Episodes of each arm on each task.")
@click.option("--limit", type=int, help="Tasks from each suite, spread over its templates.")
@click.option("--seed", type=int, help="For the sample of tasks, and for the model.")
@click.option("--temperature", type=float, help="The sampling temperature.")
@click.option("--timeout", type=float, metavar="SECONDS", help="For each episode.")
@click.option("--config", metavar="FILE", help="Settings.  [default: bench.toml]")
@click.option("--report", "with_report", is_flag=True, help="Then write a report to reports/.")
def run(with_report: bool, **flags: Any) -> None:
    """Run patterns over suites on Ollama models. The same command continues a run."""
    from patternbench.settings import load_settings

    settings = load_settings(**flags)

    from rich.console import Console

    from patternbench.runner.execute import execute

    try:
        with redirect_stdout(sys.stderr):  # What a user's tool prints is no result.
            result = execute(settings, Console(stderr=True, highlight=False, soft_wrap=True))
    except KeyboardInterrupt:
        click.echo("\nInterrupted. The same command continues the run.", err=True, nl=False)
        raise
    _show(result.folder, with_report)
    if result.problem:
        raise IncompleteError(result.problem)


def _show(folder: Path, with_report: bool) -> None:
    from rich.console import Console

    from patternbench.analysis.load import load_runs
    from patternbench.cli.report import report
    from patternbench.report.table import print_results

    if with_report:
        click.get_current_context().invoke(report, folders=(folder,))
    else:
        print_results(load_runs(folder), Console())
