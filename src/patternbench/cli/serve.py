"""`patternbench serve`"""

import sys
from contextlib import redirect_stdout
from typing import Any

import click

from patternbench.cli import options


@click.command()
@options.agent
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 picks one."
)
@click.option(
    "--bind",
    metavar="ADDRESS",
    default="127.0.0.1",
    show_default=True,
    help="Beyond loopback, PATTERNBENCH_A2A_TOKEN must be set.",
)
@click.option("--concurrency", type=int, metavar="N", help="Messages answered at once.")
def serve(port: int, bind: str, **flags: Any) -> None:
    """Publish one pattern and one model, with a suite's tools, as an A2A agent."""
    from patternbench.settings import load_settings

    settings = load_settings(**flags)

    from rich.console import Console

    from patternbench.serve.server import open_server
    from patternbench.threads import run_to_end

    console = Console(stderr=True, highlight=False, soft_wrap=True)
    with redirect_stdout(sys.stderr), open_server(settings, bind, port, console) as server:
        run_to_end(server.run())
