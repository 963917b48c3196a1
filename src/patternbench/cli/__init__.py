"""The command line: wiring, messages and exit codes. Commands import heavy libraries late."""

import gc
import os
import sys
import threading

import click

from patternbench.cli.results import baseline, gate, recommend, report, rescore, show
from patternbench.cli.run import ask, run, serve
from patternbench.cli.setup import doctor, importing, init, listing
from patternbench.errors import IncompleteError, InputError
from patternbench.report.text import block

COMMANDS = [
    *(run, ask, rescore, report, recommend, show, baseline, gate, serve),
    *(init, importing, listing, doctor),
]
EXIT_TIMEOUT_S = 3


@click.group(commands=COMMANDS)
@click.version_option(package_name="patternbench")
def cli() -> None:
    """Find out which agent pattern to ship on your local Ollama model."""


def main() -> None:
    # At the default of 700, collecting garbage takes a tenth of the time that imports do.
    gc.set_threshold(50_000)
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
    _exit_soon(code or 0)


def _exit_soon(code: int) -> None:
    """Exit, even if an abandoned tool has left a thread that Python would wait for."""
    timer = threading.Timer(EXIT_TIMEOUT_S, os._exit, [code])
    timer.daemon = True
    sys.stdout.flush()
    timer.start()
    sys.exit(code)
