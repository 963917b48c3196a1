"""The commands that prepare for a run: `init`, `import`, `list` and `doctor`."""

import ast
import shlex
from pathlib import Path
from typing import Any

import click

from patternbench.cli import options
from patternbench.errors import IncompleteError, InputError
from patternbench.report.text import counted, plain

STARTER = Path(__file__).with_name("starter")


@click.command()
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(path_type=Path))
def init(folder: Path) -> None:
    """Write a small working suite, a pattern and a bench.toml to edit."""
    copies = {
        folder / source.relative_to(STARTER): source
        for source in sorted(STARTER.rglob("*"))
        if source.is_file() and source.parent.name != "__pycache__"
    }
    try:
        if taken := [str(path) for path in copies if path.exists() or path.is_symlink()]:
            raise InputError(
                f"nothing was written, since it would overwrite {', '.join(taken)}. "
                "Name a new folder: patternbench init DIR"
            )
        for path in copies:
            path.parent.mkdir(parents=True, exist_ok=True)
        for path, source in copies.items():
            with path.open("xb") as file:
                file.write(source.read_bytes())
            click.echo(f"Wrote {path}")
    except OSError as error:
        raise InputError(f"{error.filename or folder}: {error.strerror}") from error
    move = "" if folder.resolve() == Path.cwd() else f"cd {shlex.quote(str(folder))} && "
    click.echo(f"\nNext, run it, with -m MODEL if you have one in mind:\n  {move}patternbench run")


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
        f"Wrote {counted(len(tasks), 'task')} to {out}. "
        "Its suite.toml has the credit and the licence.\n"
        f"Try a few:\n  patternbench run -s {folder} --limit 5"
    )


@click.command("list")
@click.option("--host", metavar="URL", help="The server.")
def listing(host: str | None) -> None:
    """Show the built-in patterns and suites, and the models that are ready to use."""
    from patternbench.runner.doctor import ready_models
    from patternbench.runner.patterns import builtin_patterns
    from patternbench.settings import load_settings
    from patternbench.suite import builtin_suites, find_suite

    click.echo("Patterns")
    for name, path in builtin_patterns().items():
        summary = (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]
        click.echo(f"  {name:17} {summary}")
    click.echo("\nSuites")
    for suite in map(find_suite, builtin_suites()):
        click.echo(f"  {suite.name:17} {len(suite.tasks)} tasks. {suite.description}")
        suite.close()
    click.echo("\nModels")
    try:
        models = ready_models(load_settings(hosts=host).first_host)
    except IncompleteError as error:
        models = [f"Unknown: {error}"]
    for model in models or ["None yet. A run fetches the models that it needs."]:
        click.echo(plain(f"  {model}"))


@click.command()
@click.option("--host", metavar="URL", help="The server. Default: the one a run uses.")
@click.option("-m", "--model", "models", multiple=True, help="Fetch this model, and check it.")
@options.model_options
def doctor(host: str | None, models: tuple[str, ...], **flags: Any) -> None:
    """Say what a run needs and lacks, and how to fix it. Without -m, it installs nothing."""
    from patternbench.events import progress_console
    from patternbench.runner.doctor import examine, examine_models
    from patternbench.settings import load_settings

    settings = load_settings(hosts=host, models=models, **flags)
    findings = examine(settings.first_host)
    if models and not any(finding.state == "problem" for finding in findings):
        findings += examine_models(settings, progress_console())
    for finding in findings:
        click.echo(plain(f"{finding.state:<8}{finding.subject:<9}{finding.text}"))
    if any(finding.state == "problem" for finding in findings):
        click.echo("A run cannot go ahead.")
        click.get_current_context().exit(3)
    click.echo("A run can go ahead.")
