"""`patternbench baseline` and `patternbench gate`."""

from pathlib import Path

import click

from patternbench.cli import options
from patternbench.report.text import encodable, plain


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

    from patternbench.gate import gate as hold
    from patternbench.gate import verdict as formats

    verdict = hold(folders, stored, config=config, margin=margin)
    click.echo(encodable(str(verdict), Console()))
    if junit:
        formats.write_file(junit, formats.junit(verdict))
    if markdown:
        formats.write_file(markdown, formats.markdown(verdict))
    click.get_current_context().exit(verdict.exit_code)
