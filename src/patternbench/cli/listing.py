"""`patternbench list`"""

import ast

import click

from patternbench.errors import IncompleteError


@click.command("list")
@click.option("--host", metavar="URL", help="The Ollama server.")
def listing(host: str | None) -> None:
    """Show the built-in patterns and suites, and the models that are ready to use."""
    from patternbench.catalog.patterns import builtin_patterns
    from patternbench.ollama.models import available_models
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
        models = available_models(load_settings(hosts=host).first_host)
    except IncompleteError as error:
        models = [f"Unknown: {error}"]
    for model in models or ["None yet. A run fetches the models that it needs."]:
        click.echo(f"  {model}")
