"""The command line: wiring, messages and exit codes. Commands import heavy libraries late."""

import errno
import gc
import sys
import traceback
from typing import Any

import click

from patternbench.cli.label import label
from patternbench.cli.results import baseline, gate, recommend, report, rescore, show
from patternbench.cli.run import ask, choose, record, run, serve
from patternbench.cli.setup import doctor, importing, init, listing, prompt
from patternbench.cli.tune import tune
from patternbench.errors import IncompleteError, InputError, OutsideFault
from patternbench.report.text import block

COMMANDS = [
    *(run, choose, tune, ask, rescore, label, report, recommend, show, record, baseline, gate),
    *(serve, init, importing, listing, prompt, doctor),
]


@click.group(commands=COMMANDS)
@click.version_option(package_name="patternbench")
def cli() -> None:
    """Find out which agent pattern to ship on your local Ollama model."""


def main() -> None:
    # At the default of 700, collecting garbage takes a tenth of the time that imports do.
    gc.set_threshold(50_000)
    failed = _ignore_failed_writes(sys.stdout)
    _ignore_failed_writes(sys.stderr)
    code = _run_command()
    click.echo(nl=False)  # This flushes.
    # A reader that has left, as `head` does, wanted no more. A full disk has lost the result.
    if failed and failed[0].errno not in (errno.EPIPE, errno.EIO):
        click.echo(f"Error: cannot write to stdout: {failed[0].strerror}", err=True)
        code = code or 3
    sys.exit(code)


def _ignore_failed_writes(stream: Any) -> list[OSError]:
    """Let a command outlive its terminal or its reader. The list gets the first error."""
    errors: list[OSError] = []
    if stream:
        file = getattr(stream.buffer, "raw", stream.buffer)
        write = file.write

        def write_or_drop(data: bytes) -> int:
            try:
                return int(write(data) or 0)
            except OSError as error:
                errors[:] = errors or [error]
                return len(data)

        file.write = write_or_drop
    return errors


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
