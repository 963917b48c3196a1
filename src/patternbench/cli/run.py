"""The commands that run patterns: `run`, `choose`, `record`, `ask` and `serve`."""

import gc
import sys
from contextlib import redirect_stdout
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from patternbench.cli import options
from patternbench.cli.results import default_out, load_findings, present, write
from patternbench.errors import IncompleteError, InputError
from patternbench.report.text import listed, plain

if TYPE_CHECKING:
    from patternbench.records.settings import Settings

CHOOSE_S = 30 * 60.0


@click.command()
@options.run
@click.option(
    "--time",
    metavar="T",
    help="Stop after this long, such as 30m, and report. auto: 30m on a GPU, 15m on a CPU.",
)
def run(with_report: bool, details: bool, dry_run: bool, **flags: Any) -> None:
    """Run patterns over suites on local models. The same command continues an unfinished run."""
    from patternbench.records.settings import load_settings

    settings = load_settings(**flags)
    is_boxed = bool(settings.time) and not settings.replay
    renew = partial(_renew_report, settings)
    _run(settings, with_report or is_boxed, details, dry_run, flags, renew_report=renew)


def _renew_report(settings: "Settings", folder: Path) -> None:
    write(load_findings([folder], settings), out := default_out(folder))
    click.echo(plain(f"The report so far is {out / 'index.html'}"), err=True)


@click.command()
@options.run
@click.option("--time", metavar="T", help="How long this command may take.  [default: 30m]")
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1),
    default=0.05,
    show_default=True,
    help="Stop once no arm can score this much more than the pick.",
)
def choose(tolerance: float, with_report: bool, details: bool, dry_run: bool, **flags: Any) -> None:
    """Pick an arm in a given time, by running episodes only where the pick is open."""
    from patternbench.records.settings import load_settings
    from patternbench.runner.choose import Chooser, Goal

    flags["race"] = False
    settings = load_settings(**flags)
    goal = Goal(settings.time if isinstance(settings.time, float) else CHOOSE_S, tolerance)
    if settings.shard or settings.replay:
        raise InputError(
            f"choose does not combine with --{'shard' if settings.shard else 'replay'}"
        )
    if settings.no_answers and not settings.judge:
        raise InputError("choose needs verdicts: give answers, or --judge")

    from patternbench.records.events import progress_console

    chooser = partial(Chooser, goal, console=progress_console())
    settings = settings.model_copy(update={"race": True, "time": goal.seconds})
    _run(settings, with_report, details, dry_run, flags, choose=chooser)


def _run(
    settings: "Settings",
    with_report: bool,
    details: bool,
    dry_run: bool,
    flags: dict[str, Any],
    **hooks: Any,
) -> None:
    from patternbench.base.workers import prepare_workers
    from patternbench.records.events import progress_console

    if dry_run:
        from patternbench.runner import dry_run as planning

        click.echo("\n".join(map(plain, planning.dry_run(settings, progress_console()))))
        return
    prepare_workers()  # First, so that it loads while this process does.

    from patternbench.runner.execute import execute

    # Or the collector would scan all that was imported, during some episode.
    gc.freeze()
    try:
        result = execute(settings, progress_console(), **hooks)
    except KeyboardInterrupt:
        click.echo("\nInterrupted. The same command continues the run.", err=True, nl=False)
        raise
    findings = load_findings([result.folder], settings)
    wanted = with_report and len(findings.runs.episodes)
    present(findings, default_out(result.folder) if wanted else None, details, flags)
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
@click.option("--accept", is_flag=True, help="Replace the baseline even if the gate would fail.")
def record(folder: Path, baseline: Path | None, accept: bool, **flags: Any) -> None:
    """Make or refresh a recording and its baseline. Only changed episodes call the model."""
    from patternbench.gate import gate, write_baseline
    from patternbench.gate.baseline import read_baseline
    from patternbench.gate.verdict import MOST_NAMED
    from patternbench.records.events import progress_console
    from patternbench.records.settings import load_settings
    from patternbench.records.store import EPISODES, MANIFEST
    from patternbench.runner.record import Recorder

    baseline = (
        baseline or (folder.parent if folder.name == "recording" else folder) / "baseline.json"
    )
    if baseline.name in (EPISODES, MANIFEST):
        raise InputError(f"{baseline}: that is the name of a run's own file. Choose another.")
    old = read_baseline(baseline) if baseline.exists() else None
    paired = old.recording if old else None
    recorder = Recorder(folder, load_settings(**flags), progress_console(), paired, accept)
    summary, new = recorder.run(), recorder.draft / "baseline.json"
    write_baseline(recorder.ready, new)
    # A first recording can still break a rule.
    verdict = gate(recorder.ready, baseline if old else new, config=flags["config"])
    if old or verdict.may_be_worse:
        click.echo(f"The gate says: {verdict}\n")
    broke = sorted(recorder.broke & {task for arm in verdict.arms for task in arm.broke})
    refusal = None
    if verdict.may_be_worse:
        refusal = "the gate does not pass the new results"
    elif broke:
        refusal = f"on the same replies, these tasks broke: {listed(broke, MOST_NAMED)}"
    elif old and paired != recorder.old_hash:
        refusal = f"{baseline} is the baseline of another run"
    if refusal and not accept:
        advice = "Nothing was replaced. To keep the new results, give the same command --accept."
        click.echo(plain(f"Not recorded: {refusal}. {advice}"), err=True)
        raise click.exceptions.Exit(1)
    recorder.publish(new, baseline)
    click.echo(plain(f"Recorded {summary} Commit {folder} and {baseline}."))


@click.command()
@click.argument("question")
@options.agent
def ask(question: str, **flags: Any) -> None:
    """Put one question to each pattern, with a suite's tools, and watch the steps."""
    from patternbench.records.settings import load_settings

    settings = load_settings(**flags)

    from rich.console import Console

    from patternbench.deploy.ask import ask_each
    from patternbench.records.events import progress_console
    from patternbench.report.traces import Transcript

    ask_each(question, settings, progress_console(), Transcript(Console()))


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
    from patternbench.records.settings import load_settings

    settings = load_settings(**flags)

    if not all(map(find_spec, ["a2a", "sse_starlette", "uvicorn"])):
        raise InputError('serve needs the a2a extra. In a clone, run: pip install ".[a2a]"')

    from patternbench.base.threads import run_to_end
    from patternbench.deploy.a2a_server import open_agent_server
    from patternbench.records.events import progress_console

    console = progress_console()
    with redirect_stdout(sys.stderr), open_agent_server(settings, bind, port, console) as server:
        run_to_end(server.run())
