"""An agent that runs elsewhere and speaks A2A, as an arm."""

from importlib.util import find_spec

from patternbench.errors import InputError

if find_spec("a2a") is None:
    raise InputError('A2A needs the a2a extra. In a clone, run: pip install ".[a2a]"')
