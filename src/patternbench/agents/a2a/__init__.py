"""A2A, as a client and as a server. This file has their conventions beyond the A2A standard."""

from importlib.util import find_spec

from patternbench.base.hosts import token_from
from patternbench.errors import InputError

if find_spec("a2a") is None:
    raise InputError('A2A needs the a2a extra. In a clone, run: pip install ".[a2a]"')

TOKEN_VARIABLE = "PATTERNBENCH_A2A_TOKEN"
# Keys of a task's metadata: what it has cost so far, and how a served episode ended.
USAGE, EPISODE = "usage", "patternbench"


def read_token() -> str | None:
    return token_from(TOKEN_VARIABLE)
