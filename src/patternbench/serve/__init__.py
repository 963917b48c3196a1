"""Publish a pattern, a model and a suite's tools as an A2A agent."""

from importlib.util import find_spec

from patternbench.errors import InputError

if not all(map(find_spec, ["a2a", "sse_starlette", "uvicorn"])):
    raise InputError('serve needs the a2a extra. In a clone, run: pip install ".[a2a]"')
