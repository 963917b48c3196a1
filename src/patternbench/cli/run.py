"""The commands that run patterns: `run`, `ask` and `serve`."""

import gc
import sys
from contextlib import redirect_stdout
from importlib.util import find_spec
from typing import Any

import click

from patternbench.cli import options
from patternbench.cli.results import default_out, load_findings, present
from patternbench.errors import IncompleteError, InputError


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
@click.option("--grader", metavar="G", help="For tasks that name none.  [default: auto]")
@options.judging
@click.option("--no-answers", is_flag=True, default=None, help="Allow questions with no answer.")
@options.limits
@click.option("--report", "with_report", is_flag=True, help="Then write a report to reports/.")
def run(with_report: bool, **flags: Any) -> None:
    """Run patterns over suites on Ollama models. The same command continues a run."""
    from patternbench.settings import load_settings

    settings = load_settings(**flags)

    from patternbench.events import progress_console
    from patternbench.runner.execute import execute

    # Or the collector would scan all that was imported, during some episode.
    gc.freeze()
    try:
        with redirect_stdout(sys.stderr):  # What a user's tool prints is no result.
            result = execute(settings, progress_console())
    except KeyboardInterrupt:
        click.echo("\nInterrupted. The same command continues the run.", err=True, nl=False)
        raise
    findings = load_findings([result.folder], settings)
    wanted = with_report and len(findings.runs.episodes)
    present(findings, default_out(result.folder) if wanted else None)
    if result.problem:
        raise IncompleteError(result.problem)


@click.command()
@click.argument("question")
@options.agent
def ask(question: str, **flags: Any) -> None:
    """Put one question to each pattern, with a suite's tools, and watch the steps."""
    from patternbench.settings import load_settings

    settings = load_settings(**flags)

    from rich.console import Console

    from patternbench.events import progress_console
    from patternbench.report.traces import Transcript
    from patternbench.runner.ask import ask_each

    progress = progress_console()
    transcript = Transcript(Console(file=sys.stdout))
    with redirect_stdout(sys.stderr):
        ask_each(question, settings, progress, transcript)


@click.command()
@options.agent
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 picks one."
)
@click.option(
    "--bind",
    metavar="ADDRESS",
    default="127.0.0.1",
    show_default=True,
    help="Beyond loopback, PATTERNBENCH_A2A_TOKEN must be set.",
)
@click.option("--concurrency", type=int, metavar="N", help="Messages answered at once.")
def serve(port: int, bind: str, **flags: Any) -> None:
    """Publish one pattern and one model, with a suite's tools, as an A2A agent."""
    from patternbench.settings import load_settings

    settings = load_settings(**flags)

    if not all(map(find_spec, ["a2a", "sse_starlette", "uvicorn"])):
        raise InputError('serve needs the a2a extra. In a clone, run: pip install ".[a2a]"')

    from patternbench.a2a.server import open_agent_server
    from patternbench.events import progress_console
    from patternbench.threads import run_to_end

    console = progress_console()
    with redirect_stdout(sys.stderr), open_agent_server(settings, bind, port, console) as server:
        run_to_end(server.run())
