"""The named ways for an episode to end without an answer."""

from patternbench.records.episode import Outcome

# The name of a server error that came from a tool's server, and not from Ollama.
TOOL_LOST = "tool_lost"
# And of one that is a request which a replay's recording lacks.
UNRECORDED = "unrecorded"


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
    outcome = "server_error"
