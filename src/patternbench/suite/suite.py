"""A loaded suite."""

from collections.abc import Callable
from dataclasses import dataclass

from langchain_core.tools import BaseTool

from patternbench.records.example import Example
from patternbench.records.manifest import SuiteInfo
from patternbench.source import fingerprint
from patternbench.suite.task import Task, Workspace


@dataclass(frozen=True)
class Suite:
    name: str
    description: str
    instructions: str
    examples: list[Example]
    tasks: list[Task]
    tools: list[BaseTool]
    # The hash of each tool and data file, by its name.
    files: dict[str, str]
    # Ends whatever the tools hold open.
    close: Callable[[], None]

    def info(self) -> SuiteInfo:
        """What results depend on. Defaults are left out, so a new field changes no old hash."""
        examples = [one.model_dump(mode="json", exclude_defaults=True) for one in self.examples]
        return SuiteInfo(
            parts={
                "instructions": fingerprint(self.instructions),
                "examples": fingerprint(examples),
                **self.files,
            },
            tasks={
                task.id: fingerprint(task.model_dump(mode="json", exclude_defaults=True))
                for task in self.tasks
            },
        )

    def workspace(self, task: Task) -> Workspace:
        """The tools for one episode of `task`."""
        return Workspace(list(self.tools))
