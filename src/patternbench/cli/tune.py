"""The command `tune`."""

import gc
import shlex
from typing import TYPE_CHECKING, Any

import click

from patternbench.cli import options
from patternbench.cli.results import load_findings, print_answer
from patternbench.errors import IncompleteError, InputError
from patternbench.report.text import listed, plain

if TYPE_CHECKING:
    from patternbench.tuning.holdout import Tuned

TUNE_S = 3600.0


@click.command()
@options.run
@click.option("--time", metavar="T", help="For tuning and measuring together.  [default: 1h]")
@click.option("--teacher", metavar="MODEL", help="A larger model, for examples and prompts.")
@click.option("--teacher-host", metavar="URL", help="Its server.  [default: the run's]")
@click.option("--json", "as_json", is_flag=True, help="For programs.")
def tune(
    teacher: str | None,
    teacher_host: str | None,
    as_json: bool,
    with_report: bool,
    details: bool,
    dry_run: bool,
    **flags: Any,
) -> None:
    """Improve each pattern on some of your tasks, and measure it on the others."""
    from patternbench.base.workers import prepare_workers
    from patternbench.records.events import progress_console
    from patternbench.records.settings import load_settings

    if teacher_host and not teacher:
        raise InputError("--teacher-host needs a model: name it with --teacher")
    settings = load_settings(**flags)
    # A time in the settings file is that of `run`.
    seconds = settings.time if flags["time"] and isinstance(settings.time, float) else TUNE_S
    settings = settings if flags["out"] else settings.model_copy(update={"out": None})
    prepare_workers()

    from patternbench import tuning
    from patternbench.tuning.inputs import open_inputs

    if dry_run:
        with open_inputs(settings) as inputs:
            names = listed([pattern.name for pattern in inputs.tunable], 20)
            click.echo(plain(f"{inputs} To be tuned: {names}."))
        return
    gc.freeze()
    taught_by = tuning.Teacher(teacher, teacher_host) if teacher else None
    try:
        with tuning.tune(settings, seconds, taught_by, progress_console()) as tuned:
            _write_up(tuned, as_json, details, flags)
    except KeyboardInterrupt:
        click.echo("\nInterrupted. The same command continues.", err=True, nl=False)
        raise
    if tuned.problem:
        raise IncompleteError(tuned.problem)


def _write_up(tuned: "Tuned", as_json: bool, details: bool, flags: dict[str, Any]) -> None:
    from patternbench.deploy.shipping import ship_with_report
    from patternbench.records.agent_file import AGENT_FILE
    from patternbench.records.settings import DEFAULT_FILE
    from patternbench.report import exports
    from patternbench.report.write import write_report
    from patternbench.tuning.holdout import HOLDOUT
    from patternbench.tuning.settings_file import write_settings

    folder = tuned.folder
    findings = load_findings([folder / HOLDOUT], tuned.settings)
    if findings.runs.episodes.empty:
        return
    snippet = ship_with_report(findings, folder)
    write_report(findings, folder / "report", snippet)
    notes = [f"Open {folder / 'report' / 'index.html'}"]
    if not tuned.problem:
        pick = findings.recommendation.ship
        spec = pick and tuned.specs.get(pick.pattern)
        patterns = [spec] if spec else list(tuned.specs.values())
        if left_out := write_settings(tuned.settings, tuned.variants, patterns, folder):
            notes.append(f"Give {listed(left_out)} again, since no key is written to a file.")
        config = shlex.quote(str(folder / DEFAULT_FILE))
        notes.append(f"To guard it in CI: patternbench record ci/recording --config {config}")
    if as_json:
        saved = folder / AGENT_FILE
        found = exports.tuning(findings) | {"config": str(saved) if saved.exists() else None}
        click.echo(exports.to_json(found).encode(), nl=False)
        click.echo("\n".join(map(plain, notes)), err=True)
    else:
        print_answer(findings, snippet, notes, details, flags)
