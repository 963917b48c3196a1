"""The commands that prepare for a run: `init`, `import`, `list` and `doctor`."""

import ast
import json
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
@click.option("--ci", is_flag=True, help="Write a workflow and a pytest file for this project.")
def init(folder: Path, ci: bool) -> None:
    """Write a small working suite, a pattern and a bench.toml to edit."""
    copies = {
        folder / source.relative_to(STARTER): source.read_bytes()
        for source in sorted(STARTER.rglob("*"))
        if source.is_file() and source.parent.name != "__pycache__"
    }
    if ci:
        copies = ({} if (folder / "bench.toml").exists() else copies) | _ci_files(folder)
    try:
        if taken := [str(path) for path in copies if path.exists() or path.is_symlink()]:
            raise InputError(
                f"nothing was written, since it would overwrite {', '.join(taken)}. "
                "Name a new folder: patternbench init DIR"
            )
        for path in copies:
            path.parent.mkdir(parents=True, exist_ok=True)
        for path, content in copies.items():
            with path.open("xb") as file:
                file.write(content)
            click.echo(f"Wrote {path}")
    except OSError as error:
        raise InputError(f"{error.filename or folder}: {error.strerror}") from error
    move = "" if folder.resolve() == Path.cwd() else f"cd {shlex.quote(str(folder))} && "
    if not ci:
        click.echo(
            f"\nNext, run it, with -m MODEL if you have one in mind:\n  {move}patternbench run"
        )
        return
    if b"patternbench" not in (folder / "requirements.txt").read_bytes():
        click.echo(f"\nAdd this line to requirements.txt:\n  {_requirement()}")
    elif " @ file:" in _requirement() and folder / "requirements.txt" in copies:
        click.echo(
            "\nrequirements.txt names a local copy of patternbench. Make it one that CI can reach."
        )
    click.echo(
        "\nNext, record it on a real model, and commit ci/ with these files:\n  "
        f"{move}patternbench record ci/recording"
    )


def _ci_files(folder: Path) -> dict[Path, bytes]:
    from patternbench.base.source import builtin

    places = {"agent-gate.yml": ".github/workflows", "test_agent.py": "tests"}
    files = {
        folder / to / name: (builtin("examples") / name).read_bytes() for name, to in places.items()
    }
    if not (folder / "requirements.txt").exists():
        own = "-e .\n" if (folder / "pyproject.toml").exists() else ""
        files[folder / "requirements.txt"] = f"{own}{_requirement()}\n".encode()
    return files


def _requirement() -> str:
    """Name this copy of patternbench by where it was installed from."""
    from importlib.metadata import distribution

    installed = distribution("patternbench")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        return f"patternbench @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return f"patternbench @ {origin['url']}" if origin else f"patternbench=={installed.version}"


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
    from patternbench.suite.importers import import_benchmark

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
    from patternbench.job.pattern_code import builtin_patterns, missing_extra
    from patternbench.records.settings import load_settings
    from patternbench.runner.doctor import ready_models
    from patternbench.suite import builtin_suites, find_suite

    click.echo("Patterns")
    for name, path in builtin_patterns().items():
        tree = ast.parse(path.read_bytes())
        summary = (ast.get_docstring(tree) or "").partition("\n")[0]
        assigned = (node for node in tree.body if isinstance(node, ast.Assign))
        roles = (
            ast.literal_eval(n.value) for n in assigned if ast.unparse(n.targets[0]) == "ROLES"
        )
        click.echo(f"  {name:17} {summary}\n  {'':17} Roles: {', '.join(next(roles, ['agent']))}")
        if reason := missing_extra(name):
            click.echo(f"  {'':17} Not installed: {reason}")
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
@click.argument("pattern")
@click.argument("role", required=False)
def prompt(pattern: str, role: str | None) -> None:
    """Print a role's system prompt, as the start of a variant's own."""
    from patternbench.job.pattern_code import PatternCode
    from patternbench.job.patterns import find_pattern

    templates = find_pattern(PatternCode(pattern)).templates
    role = role or (next(iter(templates)) if len(templates) == 1 else None)
    if role not in templates:
        raise InputError(
            f"name one of the roles of {pattern}: {', '.join(templates) or 'it has none'}"
        )
    click.echo(templates[role])


@click.command()
@click.option("--host", metavar="URL", help="The server. Default: the one a run uses.")
@click.option("-m", "--model", "models", multiple=True, help="Fetch this model, and check it.")
@options.model_options
def doctor(host: str | None, models: tuple[str, ...], **flags: Any) -> None:
    """Say what a run needs and lacks, and how to fix it. Without -m, it installs nothing."""
    from patternbench.records.events import progress_console
    from patternbench.records.settings import load_settings
    from patternbench.runner.doctor import examine, examine_models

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
