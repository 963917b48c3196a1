"""The ways for an episode to end without an answer, and who owns each.

A `ServerError` is any fault from outside the agent: of the server, the harness or the machine. It
gives no verdict, and the episode is run again. Every other failure is the agent's, and is scored.
"""

import errno
import re

from patternbench.errors import OutsideFault
from patternbench.records.episode import Outcome
from patternbench.tools.runtime import missing_value

# Names of outside faults.
# The model, the server or a pinned file is no longer the one that the run began with:
CHANGED = "changed"
# What is behind a tool has failed, or the tool has ended its process:
TOOL_LOST = "tool_lost"
# These would befall every episode alike:
MACHINE, WRONG_THREAD = "machine", "wrong_thread"
SETUP_HUNG, SETUP_FAILED = "setup_hung", "setup_failed"
EXHAUSTED = {errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC, errno.EDQUOT}
# As sqlite3, greenlet and tkinter say it.
THREAD_BOUND = re.compile(
    r"can only be used in that same thread|cannot switch to a different thread"
    r"|main thread is not in main loop|signal only works in main thread"
)
# It timed out beside other episodes, which may have held it up.
QUEUED = "queued"


class Failure(Exception):
    """`name` tells failures of one outcome apart, such as which budget was spent."""

    outcome: Outcome

    def __init__(self, message: str, name: str | None = None) -> None:
        super().__init__(message)
        self.name = name


class InvalidOutput(Failure):
    """The model wrote something that cannot be used. Patterns may raise and catch this."""

    outcome = "invalid_output"


class BudgetExceeded(Failure):
    outcome = "budget_exceeded"


class Timeout(Failure):
    outcome = "timeout"


class ContextOverflow(Failure):
    outcome = "context_overflow"


class PatternError(Failure):
    outcome = "pattern_error"


class ServerError(Failure):
    outcome: Outcome = "server_error"


class Unrecorded(ServerError):
    """A replay met a request that its recording lacks."""

    outcome = "unrecorded"


def outside_fault(error: BaseException | None) -> ServerError | None:
    """Return the outside fault behind an exception in users' code, or None if there is none."""
    if error is None:
        return None
    error = missing_value(error) or error
    if isinstance(error, OutsideFault):
        return ServerError(str(error), error.name)
    text = str(error)
    if getattr(error, "errno", None) in EXHAUSTED or text == "can't start new thread":
        return ServerError(f"the machine ran out of a resource: {text}", MACHINE)
    if THREAD_BOUND.search(text):
        advice = "Open it inside the call, or in a World"
        return ServerError(f"an object is bound to another thread ({text}). {advice}", WRONG_THREAD)
    return outside_fault(error.__cause__ if error.__cause__ is not error else None)
