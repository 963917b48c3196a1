"""Keep the import paths of earlier releases working, for modules that have moved."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# By module, the earlier modules whose contents it holds.
MOVED = {
    "a2a": "catalog.a2a catalog.a2a.conventions",
    "analysis": "analysis.findings",
    "analysis.breakdown": "analysis.budgets analysis.causes analysis.slices",
    "analysis.load": "analysis.scan",
    "analysis.statistics": "analysis.intervals analysis.paired analysis.power",
    "cli.results": "cli.gate cli.report cli.rescore",
    "cli.setup": "cli.doctor cli.importing cli.init cli.listing",
    "episode": "episode.episode",
    "errors": "files",
    "gate.verdict": "gate.output",
    "graders.actions": "runner.forbidden",
    "hosts": "loopback ollama.host",
    "records.manifest": "records.changes",
    "records.task": "records.example",
    "report.traces": "analysis.lookup report.transcript",
    "runner.patterns": "catalog catalog.patterns catalog.variants",
    "runner.plan": "runner.job suite.sample",
    "servers.hardware": "ollama.hardware",
    "servers.ollama": "ollama",
    "servers.ollama.api": "ollama.api",
    "servers.ollama.chat": "ollama.chat",
    "runner.doctor": "ollama.checks",
    "servers.ollama.launch": "ollama.install ollama.server",
    "servers.ollama.models": "ollama.huggingface ollama.models",
    "source": "catalog.builtin",
    "suite": "catalog.suites suite.load",
    "suite.suite": "suite.toolkit",
    "tools": "tools.lost",
}
RENAMED = {
    "cli.report": {"study": "load_findings"},
    "ollama.api": {"Server": "OllamaApi"},
    "ollama.server": {"connect": "find_or_start"},
    "suite.toolkit": {"Supplies": "ToolSources", "Toolkit": "SuiteTools"},
}
_NEW_MODULE = {f"patternbench.{old}": new for new, olds in MOVED.items() for old in olds.split()}


class MovedModules:
    """An import finder and loader. Each earlier module forwards to the one that replaced it."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _NEW_MODULE else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        renamed = RENAMED.get(module.__name__.removeprefix("patternbench."), {})

        def forward(name: str) -> Any:
            if name.startswith("__"):
                raise AttributeError(name)
            if f"{module.__name__}.{name}" in _NEW_MODULE:
                return import_module(f"{module.__name__}.{name}")
            new = import_module(f"patternbench.{_NEW_MODULE[module.__name__]}")
            return getattr(new, renamed.get(name, name))

        vars(module)["__getattr__"] = forward


def install() -> None:
    # First, since an upgraded checkout may keep an old folder that holds only cached bytecode.
    sys.meta_path.insert(0, MovedModules())
