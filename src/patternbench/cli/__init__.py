"""The command line: wiring, messages and exit codes. Commands import heavy libraries late."""

import os
import sys
import threading

import click

from patternbench.cli.doctor import doctor
from patternbench.cli.gate import baseline, gate
from patternbench.cli.importing import importing
from patternbench.cli.init import init
from patternbench.cli.listing import listing
from patternbench.cli.report import recommend, report
from patternbench.cli.rescore import rescore
from patternbench.cli.run import run
from patternbench.cli.serve import serve
from patternbench.cli.traces import ask, show
from patternbench.errors import IncompleteError, InputError
from patternbench.report.text import block

COMMANDS = [
    *(run, ask, rescore, report, recommend, show, baseline, gate, serve),
    *(init, importing, listing, doctor),
]
EXIT_PATIENCE_S = 3


@click.group(commands=COMMANDS)
@click.version_option(package_name="patternbench")
def cli() -> None:
    """Find out which agent pattern to ship on your local Ollama model."""


def main() -> None:
    try:
        code = cli.main(prog_name="patternbench", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        code = 2
    except click.Abort:
        code = 130
    except (InputError, IncompleteError) as error:
        click.echo(f"Error: {block(str(error))}", err=True)
        code = 2 if isinstance(error, InputError) else 3
    _leave(code or 0)


def _leave(code: int) -> None:
    """Exit, even if an abandoned tool has left a thread that Python would wait for."""
    backstop = threading.Timer(EXIT_PATIENCE_S, os._exit, [code])
    backstop.daemon = True
    sys.stdout.flush()
    backstop.start()
    sys.exit(code)
