"""A2A, as a client and as a server. This file has their conventions beyond the A2A standard."""

import os
import re
from importlib.util import find_spec

from patternbench.errors import InputError

if find_spec("a2a") is None:
    raise InputError('A2A needs the a2a extra. In a clone, run: pip install ".[a2a]"')

TOKEN_VARIABLE = "PATTERNBENCH_A2A_TOKEN"
# Keys of a task's metadata: what it has cost so far, and how a served episode ended.
USAGE, EPISODE = "usage", "patternbench"


def read_token() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    # An HTTP library's own error would quote the token.
    if not re.fullmatch(r"[!-~]*", token):
        raise InputError(f"{TOKEN_VARIABLE} may hold only printable ASCII, with no spaces")
    return token or None
