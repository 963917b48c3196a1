"""`patternbench report`."""

from pathlib import Path

import click


@click.command()
@click.argument("folders", metavar="RUN...", nargs=-1, required=True, type=Path)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to write.  [default: reports/<name of the first run>]",
)
def report(folders: tuple[Path, ...], out: Path | None) -> None:
    """Draw charts and write summary.json for one or more runs."""
    from rich.console import Console

    from patternbench.analysis.load import load_runs
    from patternbench.report.table import print_results
    from patternbench.report.text import plain
    from patternbench.report.write import write_report

    runs = load_runs(folders)
    print_results(runs, Console())
    out = out or Path("reports") / folders[0].resolve().name
    write_report(runs, out)
    click.echo(f"\nCharts (PNG and SVG) and summary.json are in {plain(str(out))}")
