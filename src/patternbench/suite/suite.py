"""A loaded suite."""

from dataclasses import dataclass, field

from langchain_core.tools import BaseTool

from patternbench.records.example import Example
from patternbench.records.manifest import SuiteInfo
from patternbench.source import fingerprint
from patternbench.suite.task import Task, Workspace
from patternbench.suite.toolkit import Toolkit


@dataclass(frozen=True)
class Suite:
    name: str
    description: str
    instructions: str
    examples: list[Example]
    tasks: list[Task]
    toolkit: Toolkit
    credit: str = ""
    licence: str = ""
    # For patterns that split the tools among several agents.
    tool_groups: dict[str, list[str]] = field(default_factory=dict)

    @property
    def tools(self) -> list[BaseTool]:
        return self.toolkit.tools

    def info(self) -> SuiteInfo:
        """What results depend on. Defaults are left out, so a new field changes no old hash."""
        examples = [one.model_dump(mode="json", exclude_defaults=True) for one in self.examples]
        groups = self.tool_groups
        return SuiteInfo(
            parts={
                "instructions": fingerprint(self.instructions),
                "examples": fingerprint(examples),
                **({"tool groups": fingerprint([*groups.items()])} if groups else {}),
                **self.toolkit.files,
            },
            tasks={
                task.id: fingerprint(task.model_dump(mode="json", exclude_defaults=True))
                for task in self.tasks
            },
            credit=self.credit,
            licence=self.licence,
        )

    def workspace(self, task: Task) -> Workspace:
        """The tools for one episode of `task`."""
        return self.toolkit.workspace(task)

    def close(self) -> None:
        """End whatever the tools hold open."""
        self.toolkit.close()
