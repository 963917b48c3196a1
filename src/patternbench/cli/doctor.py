"""`patternbench doctor`."""

import click


@click.command()
@click.option("--host", metavar="URL", help="The Ollama server. Default: the one a run uses.")
def doctor(host: str | None) -> None:
    """Say what a run needs and lacks, and how to mend it. Installs nothing."""
    from patternbench.ollama.checks import examine
    from patternbench.settings import load_settings

    findings = examine(load_settings(hosts=host).first_host)
    for finding in findings:
        click.echo(f"{finding.state:<8}{finding.subject:<9}{finding.text}")
    if any(finding.state == "problem" for finding in findings):
        click.echo("A run cannot go ahead.")
        click.get_current_context().exit(3)
    click.echo("A run can go ahead.")
