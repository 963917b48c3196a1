"""`patternbench report` and `patternbench recommend`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from patternbench.cli import options
from patternbench.errors import IncompleteError

if TYPE_CHECKING:
    from patternbench.analysis import Findings
    from patternbench.settings import Settings


@click.command()
@options.runs
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to write.  [default: reports/<name of the first run>]",
)
@options.limits
@options.config
def report(folders: tuple[Path, ...], out: Path | None, **flags: Any) -> None:
    """Write a page, charts and summaries of one or more runs."""
    from patternbench.settings import load_settings

    present(study(folders, load_settings(**flags)), out or default_out(folders[0]))


@click.command()
@options.runs
@click.option("--json", "as_json", is_flag=True, help="For programs.")
@options.limits
@options.config
def recommend(folders: tuple[Path, ...], as_json: bool, **flags: Any) -> None:
    """Say which arm to choose, and how sure that is."""
    from rich.console import Console

    from patternbench.report import exports, terminal
    from patternbench.settings import load_settings

    findings = study(folders, load_settings(**flags))
    if as_json:
        click.echo(exports.to_json(exports.recommendation(findings)).encode(), nl=False)
    else:
        terminal.print_advice(findings, Console())
    if findings.recommendation.verdict == "no_data":
        raise IncompleteError("there is nothing to recommend")


def study(folders: Sequence[Path], settings: "Settings") -> "Findings":
    from patternbench.analysis import Findings
    from patternbench.analysis.load import load_runs

    return Findings(load_runs(folders), settings.limits, settings.prices)


def default_out(run: Path) -> Path:
    return Path("reports") / run.resolve().name


def present(findings: "Findings", out: Path | None) -> None:
    """Print the table, write the report if there is a place for it, and end with the advice."""
    from rich.console import Console

    from patternbench.report import terminal, text

    terminal.print_results(findings, Console())
    if out:
        from patternbench.report.write import write_report

        write_report(findings, out)
        click.echo(f"\nOpen {text.plain(str(out / 'index.html'))}. Its charts are beside it.")
    if not findings.runs.episodes.empty:
        click.echo()
        terminal.print_advice(findings, Console())
