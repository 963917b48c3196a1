"""The command line: wiring, messages and exit codes. Commands import heavy libraries late."""

import errno
import gc
import os
import sys
import threading
import traceback

import click

from patternbench.cli.label import label
from patternbench.cli.results import baseline, gate, recommend, report, rescore, show
from patternbench.cli.run import ask, choose, record, run, serve
from patternbench.cli.setup import doctor, importing, init, listing, prompt
from patternbench.errors import IncompleteError, InputError, OutsideFault
from patternbench.report.text import block
from patternbench.streams import tolerant_streams

COMMANDS = [
    *(run, choose, ask, rescore, label, report, recommend, show, record, baseline, gate, serve),
    *(init, importing, listing, prompt, doctor),
]
EXIT_TIMEOUT_S = 3


@click.group(commands=COMMANDS)
@click.version_option(package_name="patternbench")
def cli() -> None:
    """Find out which agent pattern to ship on your local Ollama model."""


def main() -> None:
    # At the default of 700, collecting garbage takes a tenth of the time that imports do.
    gc.set_threshold(50_000)
    with tolerant_streams() as stdout:
        code = _run_command()
        stdout.flush()
        # A reader that has left, as `head` does, wanted no more. A full disk has lost the result.
        for error in (e for e in stdout.errors_seen if e.errno not in (errno.EPIPE, errno.EIO)):
            click.echo(f"Error: cannot write to stdout: {error.strerror}", err=True)
            code = code or 3
        sys.stderr.flush()
    _exit_soon(code)


def _run_command() -> int:
    """Return the exit code. Only the gate may give 1, which Python would give for any crash."""
    try:
        return int(cli.main(prog_name="patternbench", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return 2
    except click.Abort:
        return 130
    except (InputError, IncompleteError, OutsideFault, OSError) as error:
        click.echo(f"Error: {block(str(error))}", err=True)
        return 2 if isinstance(error, InputError) else 3
    except Exception:
        traceback.print_exc()
        return 3


def _exit_soon(code: int) -> None:
    """Exit, even if an abandoned tool has left a thread that Python would wait for."""
    timer = threading.Timer(EXIT_TIMEOUT_S, os._exit, [code])
    timer.daemon = True
    timer.start()
    sys.exit(code)
