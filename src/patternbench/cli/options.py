"""Flags that several commands share. Each sets the key of `bench.toml` that it is named for."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

Command = Callable[..., Any]


def _all_of(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _several(*names: str, **details: Any) -> Callable[[Command], Command]:
    return click.option(*names, multiple=True, **details)


def _think_levels(context: click.Context, option: click.Parameter, words: tuple[str, ...]) -> Any:
    levels = tuple({"on": True, "off": False}.get(word, word) for word in dict.fromkeys(words))
    if len(levels) > 1 and context.command.name in ("doctor", "serve"):
        raise click.BadParameter(f"{context.command.name} takes only one")
    return levels[0] if len(levels) == 1 else levels


def _pairs(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> Any:
    values = {}
    for key, equals, text in (pair.partition("=") for pair in pairs):
        if not key.strip() or not equals:
            raise click.BadParameter("write it as KEY=VALUE")
        values[key.strip()] = text
        with suppress(ValueError):
            values[key.strip()] = json.loads(text, parse_constant=str)
    return values or None


runs = click.argument("folders", metavar="RUN...", nargs=-1, required=True, type=Path)
config = click.option("--config", metavar="FILE", help="Settings.  [default: bench.toml]")
details = click.option("--details", is_flag=True, help="Print every figure, reason and note too.")
tool_sources = _all_of(
    _several("--tools", metavar="FILE.py", help="Functions to offer as tools, or MODULE:NAME."),
    _several("--data", metavar="FILE", help="Tables for the SQL tool."),
    _several("--mcp", metavar="COMMAND_OR_URL", help="An MCP server's tools."),
    _several("--docs", metavar="DIR", help="Documents to search and read."),
)
model_options = _all_of(
    _several(
        "--think",
        type=click.Choice(["on", "off", "low", "medium", "high"], case_sensitive=False),
        callback=_think_levels,
        help="Whether the model thinks before it replies, or how much. Repeat it to compare.",
    ),
    click.option("--num-ctx", type=int, metavar="N", help="The context size, in tokens."),
)
agent = _all_of(
    _several("-s", "--suite", "suites", help="A built-in name, a folder or a file."),
    _several(
        "-p",
        "--pattern",
        "patterns",
        help="A built-in name, all, a .py file, MODULE:NAME, cmd:COMMAND or a2a:URL.",
    ),
    _several("-m", "--model", "models", help="A name on the server, or hf:ORG/NAME."),
    _several(
        "--host",
        "hosts",
        metavar="URL",
        help="An Ollama server, or an OpenAI-compatible URL ending in /v1.",
    ),
    _several(
        "--protocol",
        "protocols",
        type=click.Choice(["auto", "native", "json", "text"]),
        help="How the model asks for a tool.",
    ),
    tool_sources,
    click.option("--instructions", metavar="FILE", help="A policy for the built-in arms."),
    _several(
        "--configurable",
        metavar="KEY=VALUE",
        callback=_pairs,
        help="A value for tools and graphs: JSON, or else text.",
    ),
    _several("--needs-approval", metavar="TOOL", help="A tool whose calls must be approved."),
    click.option("--seed", type=int, help="For the sample of tasks, and for the model."),
    click.option("--temperature", type=float, help="The sampling temperature."),
    model_options,
    click.option(
        "--checkup/--no-checkup",
        default=None,
        help="Check each model's set-up first.  [default: on]",
    ),
    click.option(
        "--reuse-worker/--no-reuse-worker",
        default=None,
        help="Import your code once, and let episodes share its state.  [default: off]",
    ),
    click.option("--timeout", type=float, metavar="SECONDS", help="For each episode."),
    config,
)
judging = _all_of(
    click.option("--judge", metavar="MODEL", help="The model for the grader `judge`."),
    click.option("--judge-host", metavar="URL", help="Its server.  [default: the run's]"),
)
limits = _all_of(
    click.option("--min-accuracy", type=float, metavar="A", help="A share, from 0 to 1."),
    click.option("--max-latency", type=float, metavar="S", help="Median seconds per episode."),
    click.option("--p95-latency", type=float, metavar="S", help="Seconds for 95% of episodes."),
    click.option("--max-tokens", type=float, metavar="N", help="Mean tokens per episode."),
    click.option(
        "--cost-weight",
        type=float,
        metavar="W",
        help="The accuracy that you would give to halve the cost.  [default: 0.02]",
    ),
)
# What `run` and `record` take besides `agent`.
episodes = _all_of(
    click.option(
        "--tag", "tags", multiple=True, help="Only tasks with this tag, and any others given."
    ),
    click.option("--repeats", type=int, help="Episodes of each arm on each task."),
    click.option("--limit", type=int, help="Tasks from each suite, spread over its templates."),
    click.option("--concurrency", type=int, metavar="N", help="Episodes at once on each host."),
    click.option("--race/--no-race", default=None, help="Drop arms once they are clearly beaten."),
    click.option("--shard", metavar="I/N", help="Run the I-th of N parts of the tasks."),
    click.option("--ray", metavar="ADDRESS", help="Run on this Ray cluster, such as auto."),
    click.option("--grader", metavar="G", help="For tasks that name none.  [default: auto]"),
    judging,
    click.option(
        "--no-answers", is_flag=True, default=None, help="Allow questions with no answer."
    ),
    limits,
)
run = _all_of(
    agent,
    episodes,
    click.option("--out", metavar="DIR", help="The run's folder. An existing run is continued."),
    click.option("--replay", metavar="RUN", help="Take the model's replies from this run."),
    click.option("--report", "with_report", is_flag=True, help="Then write a report to reports/."),
    details,
    click.option(
        "--dry-run", is_flag=True, help="Check the inputs and show the plan. Calls no model."
    ),
)
