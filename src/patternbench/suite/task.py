"""`Task`, where scripts that generate a suite import it from."""

from patternbench.records.task import Task

__all__ = ["Task"]
