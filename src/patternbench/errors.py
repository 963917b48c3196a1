"""Failures that the user can mend. The CLI prints them as one message, with no traceback."""

from pydantic import ValidationError


class InputError(Exception):
    """Wrong usage or bad input. The message names the file, the place and the cause."""


class IncompleteError(Exception):
    """The work could not be finished, through no fault of the input: a dead server, a full disk."""


def explain(error: ValidationError) -> str:
    """Say in one line which fields are wrong, and why."""
    problems = []
    for problem in error.errors():
        place = ".".join(str(part) for part in problem["loc"])
        cause = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"]
        cause = cause.removeprefix("Value error, ")
        problems.append(f"{place}: {cause}" if place else cause)
    return "; ".join(problems[:5])
