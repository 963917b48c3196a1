"""`patternbench run`"""

import gc
import sys
from contextlib import redirect_stdout
from typing import Any

import click

from patternbench.cli import options
from patternbench.cli.report import default_out, present, study
from patternbench.errors import IncompleteError


@click.command()
@options.agent
@click.option("--out", metavar="DIR", help="The run's folder. An existing run is continued.")
@click.option(
    "--tag", "tags", multiple=True, help="Only tasks with this tag, and any others given."
)
@click.option("--repeats", type=int, help="Episodes of each arm on each task.")
@click.option("--limit", type=int, help="Tasks from each suite, spread over its templates.")
@click.option("--concurrency", type=int, metavar="N", help="Episodes at once on each host.")
@click.option("--race/--no-race", default=None, help="Drop arms once they are clearly beaten.")
@click.option("--shard", metavar="I/N", help="Run the I-th of N parts of the tasks.")
@click.option("--ray", metavar="ADDRESS", help="Run on this Ray cluster, such as auto.")
@click.option("--replay", metavar="RUN", help="Take the model's replies from this run.")
@options.limits
@click.option("--report", "with_report", is_flag=True, help="Then write a report to reports/.")
def run(with_report: bool, **flags: Any) -> None:
    """Run patterns over suites on Ollama models. The same command continues a run."""
    from patternbench.settings import load_settings

    settings = load_settings(**flags)

    from rich.console import Console

    from patternbench.runner.execute import execute

    # Or the collector would walk all that was imported, on some episode's clock.
    gc.freeze()
    try:
        with redirect_stdout(sys.stderr):  # What a user's tool prints is no result.
            result = execute(settings, Console(stderr=True, highlight=False, soft_wrap=True))
    except KeyboardInterrupt:
        click.echo("\nInterrupted. The same command continues the run.", err=True, nl=False)
        raise
    findings = study([result.folder], settings)
    wanted = with_report and len(findings.runs.episodes)
    present(findings, default_out(result.folder) if wanted else None)
    if result.problem:
        raise IncompleteError(result.problem)
