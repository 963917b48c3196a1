"""`patternbench import`."""

import shlex
from pathlib import Path

import click


@click.command("import")
@click.argument("benchmark", type=click.Choice(["hotpotqa", "gsm8k", "wtq"], case_sensitive=False))
@click.argument("path", type=Path)
@click.option(
    "--out", type=Path, metavar="DIR", help="A new or empty folder.  [default: suites/<benchmark>]"
)
def importing(benchmark: str, path: Path, out: Path | None) -> None:
    """Turn a public benchmark into a suite.

    PATH is the benchmark's download: a file of questions, or the folder that holds it.
    """
    from patternbench.importers import import_benchmark

    out = out or Path("suites") / benchmark
    tasks, left_out = import_benchmark(benchmark, path, out)
    for task in left_out:
        click.echo(f"Left out {task.id!r}: its answer {task.answer!r} cannot be graded.", err=True)
    # A bare name could be taken for a built-in suite.
    folder = shlex.quote(str(out) if len(out.parts) > 1 else f"./{out}")
    click.echo(
        f"Wrote {len(tasks):,} task{'s' * (len(tasks) != 1)} to {out}. "
        "Its suite.toml has the credit and the licence.\n"
        f"Try a few:\n  patternbench run -s {folder} --limit 5"
    )
