"""The commands that run patterns: `run`, `ask` and `serve`."""

import gc
import sys
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from patternbench.cli import options
from patternbench.cli.results import default_out, load_findings, present
from patternbench.errors import IncompleteError, InputError
from patternbench.report.text import plain


@click.command()
@options.agent
@options.episodes
@click.option("--out", metavar="DIR", help="The run's folder. An existing run is continued.")
@click.option("--replay", metavar="RUN", help="Take the model's replies from this run.")
@click.option("--report", "with_report", is_flag=True, help="Then write a report to reports/.")
@click.option("--dry-run", is_flag=True, help="Check the inputs and show the plan. Calls no model.")
def run(with_report: bool, dry_run: bool, **flags: Any) -> None:
    """Run patterns over suites on Ollama models. The same command continues a run."""
    from patternbench.settings import load_settings

    settings = load_settings(**flags)

    from patternbench.events import progress_console
    from patternbench.runner.execute import execute

    if dry_run:
        from patternbench.runner import dry_run as planning

        with redirect_stdout(sys.stderr):
            lines = list(planning.dry_run(settings, progress_console()))
        click.echo("\n".join(map(plain, lines)))
        return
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
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@options.agent
@options.episodes
@click.option(
    "--baseline",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="[default: baseline.json in DIR, or beside it if DIR is named recording]",
)
def record(folder: Path, baseline: Path | None, **flags: Any) -> None:
    """Make or refresh a recording and its baseline. Only changed episodes call the model."""
    from patternbench.events import progress_console
    from patternbench.gate import gate, write_baseline
    from patternbench.gate.baseline import read_baseline
    from patternbench.runner.record import Recorder
    from patternbench.settings import load_settings

    baseline = (
        baseline or (folder.parent if folder.name == "recording" else folder) / "baseline.json"
    )
    if baseline.exists():
        read_baseline(baseline)  # Another kind of file is never replaced.
    recorder = Recorder(folder, load_settings(**flags), progress_console())
    with redirect_stdout(sys.stderr):
        summary = recorder.run()
    write_baseline(recorder.ready, recorder.draft / "baseline.json")
    if baseline.exists():
        verdict = gate(recorder.ready, baseline, config=flags["config"])
        click.echo(f"Against the old baseline, the gate says: {verdict}\n")
    recorder.publish(recorder.draft / "baseline.json", baseline)
    click.echo(plain(f"Recorded {summary} Commit {folder} and {baseline}."))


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
