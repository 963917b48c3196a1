"""The commands that read stored runs: report, recommend, show, rescore, baseline and gate."""

import gc
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from patternbench.cli import options
from patternbench.errors import IncompleteError
from patternbench.report.text import encodable, plain

if TYPE_CHECKING:
    from patternbench.analysis import Findings
    from patternbench.records.manifest import Manifest
    from patternbench.records.settings import Settings
    from patternbench.report.snippet import Snippet
    from patternbench.runner.rescore import Rescored

LISTED = 20
# The flags that bear on the pick, which a command that we suggest must repeat.
PICK_FLAGS = ("min_accuracy", "max_latency", "p95_latency", "max_tokens", "cost_weight", "config")


@click.command()
@options.runs
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to write.  [default: reports/<name of the first run>]",
)
@options.details
@options.limits
@options.config
def report(folders: tuple[Path, ...], out: Path | None, details: bool, **flags: Any) -> None:
    """Write a page, charts and summaries of one or more runs."""
    from patternbench.records.settings import load_settings

    findings = load_findings(folders, load_settings(**flags))
    present(findings, out or default_out(folders[0]), details, flags)


@click.command()
@options.runs
@click.option("--json", "as_json", is_flag=True, help="For programs.")
@click.option("--save", type=Path, metavar="FILE", help="Write the pick as an agent.toml.")
@options.details
@options.limits
@options.config
def recommend(
    folders: tuple[Path, ...], as_json: bool, save: Path | None, details: bool, **flags: Any
) -> None:
    """Name the arm to ship, and say how sure that is."""
    from patternbench.deploy.shipping import ship
    from patternbench.records.settings import load_settings
    from patternbench.report import exports

    findings = load_findings(folders, load_settings(**flags))
    snippet = ship(findings, save)
    if save:  # What the file lacks is then no detail.
        snippet = snippet._replace(notes=snippet.details or snippet.notes, details=())
    if as_json:
        click.echo(exports.to_json(exports.recommendation(findings)).encode(), nl=False)
        for note in snippet.notes if save else []:
            click.echo(plain(note), err=True)
    else:
        saved = [f"Wrote {save}"] if save and snippet.code else []
        print_answer(findings, snippet, saved, details, flags)
    if findings.recommendation.verdict == "no_data":
        raise IncompleteError("there is nothing to recommend")
    if save and not snippet.code:
        raise IncompleteError(f"no complete agent was saved to {save}")


def load_findings(folders: Sequence[Path], settings: "Settings") -> "Findings":
    from patternbench.analysis import Findings
    from patternbench.analysis.load import load_runs

    return Findings(load_runs(folders), settings.limits, settings.prices, settings.cost_weight)


def default_out(run: Path) -> Path:
    return Path("reports") / run.resolve().name


def write(findings: "Findings", out: Path) -> "Snippet":
    """Write the report, and return the code that ships its pick."""
    from patternbench.deploy.shipping import ship_with_report
    from patternbench.report.write import write_report

    snippet = ship_with_report(findings, out)
    gc.freeze()  # Or freeing each chart would scan all that was imported.
    write_report(findings, out, snippet)
    return snippet


def present(
    findings: "Findings", out: Path | None, details: bool, flags: Mapping[str, Any]
) -> None:
    """Write the report, if there is a place for it, and print the answer."""
    from patternbench.deploy.shipping import ship

    snippet = write(findings, out) if out else ship(findings, None)
    print_answer(findings, snippet, [f"Open {out / 'index.html'}"] if out else [], details, flags)


def print_answer(
    findings: "Findings",
    snippet: "Snippet",
    pointers: list[str],
    details: bool,
    flags: Mapping[str, Any],
) -> None:
    from patternbench.report.terminal import Terminal

    terminal = Terminal()
    if details:
        terminal.details(findings, snippet)
    else:
        given = [name for name in PICK_FLAGS if flags[name] is not None]
        words = [path.as_posix() for path in findings.runs.paths]
        words += [f"--{name.replace('_', '-')}={flags[name]}" for name in given]
        pointers = [*pointers, f"Details: patternbench recommend {shlex.join(words)} --details"]
    terminal.answer(findings, snippet, pointers, is_whole=details)


@click.command()
@click.argument("run", type=Path)
@click.argument("task", required=False)
@click.option("--failed", is_flag=True, help="In place of a task, list the failures by cause.")
@click.option("-p", "--pattern", "patterns", multiple=True, help="Only this pattern.")
@click.option("--prompts", is_flag=True, help="Show what the model was sent, too.")
def show(
    run: Path, task: str | None, failed: bool, patterns: tuple[str, ...], prompts: bool
) -> None:
    """Print every arm's steps on a task, named by its id, SUITE/ID, or words of its question."""
    if failed == (task is not None):
        raise click.UsageError("Name a task, or give --failed.")
    if failed and prompts:
        raise click.UsageError("--prompts needs a task.")

    from rich.console import Console

    from patternbench.analysis.load import load_runs
    from patternbench.report.failures import failure_lines
    from patternbench.report.traces import Transcript, find_task

    runs = load_runs(run)
    _name_absent_shards(runs.manifests)
    transcript = Transcript(Console())
    if task is not None:
        transcript.task(find_task(runs, task, patterns), prompts)
        return
    for line, style in failure_lines(runs, patterns):
        transcript.say(line, style)


def _name_absent_shards(manifests: Sequence["Manifest"]) -> None:
    from patternbench.records.manifest import absent_shards

    if absent := absent_shards(manifests):
        click.echo(f"Warning: this is part of a run: {absent}.", err=True)


@click.command()
@click.argument("run", type=Path)
@click.option("-s", "--suite", "suites", multiple=True, help="The run's suite, as it is now.")
@click.option("--grader", metavar="G", help="Grade every task with this, such as number:0.01.")
@click.option("--out", type=Path, metavar="DIR", help="The new run.  [default: RUN-rescored]")
@click.option("--tools", multiple=True, type=Path, metavar="FILE.py", help="As given to run.")
@click.option("--data", multiple=True, type=Path, metavar="FILE", help="As given to run.")
@click.option("--mcp", multiple=True, metavar="COMMAND_OR_URL", help="As given to run.")
@click.option("--docs", multiple=True, type=Path, metavar="DIR", help="As given to run.")
@options.judging
@options.config
def rescore(
    run: Path,
    suites: tuple[str, ...],
    grader: str | None,
    out: Path | None,
    tools: tuple[Path, ...],
    data: tuple[Path, ...],
    mcp: tuple[str, ...],
    docs: tuple[Path, ...],
    **flags: Any,
) -> None:
    """Grade a stored run again, with no model but a judge. The original is kept."""
    from patternbench.records.settings import load_settings
    from patternbench.records.store import read_manifest
    from patternbench.runner.rescore import rescore as grade_again
    from patternbench.suite.suite import ToolSources

    extra = ToolSources(tools, data, mcp, docs=docs)
    result = grade_again(run, suites, grader, out, extra, load_settings(**flags))
    _name_absent_shards([read_manifest(run)])
    print_changes(result)
    if result.ungraded:
        raise IncompleteError(
            f"{len(result.ungraded)} episodes have no verdict. The first is {result.ungraded[0]}"
        )


def print_changes(result: "Rescored") -> None:
    for warning in result.warnings:
        click.echo(plain(f"Warning: {warning}"), err=True)
    kinds = [f"{flip.before} to {flip.after}" for flip in result.flips]
    counts = ", ".join(f"{number} {kind}" for kind, number in Counter(kinds).items())
    changed = f"{len(kinds)} of {result.episodes} verdicts changed"
    click.echo(f"{changed}: {counts}." if counts else f"{changed}.")
    for (key, _, _), kind in zip(result.flips[:LISTED], kinds, strict=False):
        arm = f"{key.pattern}, {key.model}, {key.protocol}, repeat {key.repeat}"
        click.echo(plain(f"  {key.suite}/{key.task} ({arm}): {kind}"))
    if len(kinds) > LISTED:
        click.echo(f"  and {len(kinds) - LISTED} more")
    click.echo(plain(f"The new run is in {result.folder}"))


@click.command()
@options.runs
@click.option("--out", required=True, type=Path, metavar="FILE", help="The file to commit.")
def baseline(folders: tuple[Path, ...], out: Path) -> None:
    """Store a complete run's results, for the gate to compare later runs with."""
    from patternbench.gate import write_baseline

    write_baseline(folders, out)
    click.echo(f"Wrote {plain(str(out))}")


@click.command()
@options.runs
@click.option("--baseline", "stored", required=True, type=Path, metavar="FILE")
@click.option("--junit", type=Path, metavar="FILE", help="Write JUnit XML.")
@click.option("--markdown", type=Path, metavar="FILE", help="Write a job summary.")
@click.option("--margin", type=float, help="Pass only if a larger drop is ruled out, as in 0.1.")
@options.config
def gate(
    folders: tuple[Path, ...],
    stored: Path,
    junit: Path | None,
    markdown: Path | None,
    margin: float | None,
    config: str | None,
) -> None:
    """Compare a run with a baseline. Exits with 1 on a regression, and 3 with no verdict."""
    from rich.console import Console

    from patternbench.gate import gate as run_gate
    from patternbench.gate import verdict as formats

    verdict = run_gate(folders, stored, config=config, margin=margin)
    click.echo(encodable(str(verdict), Console()))
    if junit:
        formats.write_file(junit, formats.junit(verdict))
    if markdown:
        formats.write_file(markdown, formats.markdown(verdict))
    click.get_current_context().exit(verdict.exit_code)
