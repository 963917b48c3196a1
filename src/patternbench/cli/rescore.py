"""`patternbench rescore`"""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import click

from patternbench.errors import IncompleteError

if TYPE_CHECKING:
    from patternbench.runner.rescore import Rescored

LISTED = 20
VERDICTS = {True: "right", False: "wrong", None: "no verdict"}


@click.command()
@click.argument("run", type=Path)
@click.option("-s", "--suite", "suites", multiple=True, help="The run's suite, as it is now.")
@click.option("--grader", metavar="G", help="Grade every task with this, such as number:0.01.")
@click.option("--out", type=Path, metavar="DIR", help="The new run.  [default: RUN-rescored]")
@click.option("--tools", multiple=True, type=Path, metavar="FILE.py", help="As given to run.")
@click.option("--data", multiple=True, type=Path, metavar="FILE", help="As given to run.")
@click.option("--mcp", multiple=True, metavar="COMMAND_OR_URL", help="As given to run.")
def rescore(
    run: Path,
    suites: tuple[str, ...],
    grader: str | None,
    out: Path | None,
    tools: tuple[Path, ...],
    data: tuple[Path, ...],
    mcp: tuple[str, ...],
) -> None:
    """Grade a stored run again, with no model. The original is kept."""
    from patternbench.runner.rescore import rescore as grade_again
    from patternbench.suite.suite import ToolSources

    result = grade_again(run, suites, grader, out, ToolSources(tools, data, mcp))
    _show(result)
    if result.ungraded:
        raise IncompleteError(
            f"{len(result.ungraded)} episodes have no verdict. The first is {result.ungraded[0]}"
        )


def _show(result: "Rescored") -> None:
    from patternbench.report.text import plain

    for warning in result.warnings:
        click.echo(plain(f"Warning: {warning}"), err=True)
    kinds = [f"{VERDICTS[flip.before]} to {VERDICTS[flip.after]}" for flip in result.flips]
    counts = ", ".join(f"{number} {kind}" for kind, number in Counter(kinds).items())
    changed = f"{len(kinds)} of {result.episodes} verdicts changed"
    click.echo(f"{changed}: {counts}." if counts else f"{changed}.")
    for (key, _, _), kind in zip(result.flips[:LISTED], kinds, strict=False):
        arm = f"{key.pattern}, {key.model}, {key.protocol}, repeat {key.repeat}"
        click.echo(plain(f"  {key.suite}/{key.task} ({arm}): {kind}"))
    if len(kinds) > LISTED:
        click.echo(f"  and {len(kinds) - LISTED} more")
    click.echo(plain(f"The new run is in {result.folder}"))
