"""Turn an `agent.toml`, or an arm of a run, into the parts of a job."""

import logging
import os
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from patternbench.base.source import OBJECT, load_project_variables
from patternbench.base.threads import CallThread
from patternbench.deploy.measured import describe_run
from patternbench.episode.prompts import RolePrompt
from patternbench.errors import InputError, explain
from patternbench.job.connect import Connection
from patternbench.job.pattern_code import PatternCode
from patternbench.job.patterns import Pattern, check_roles, find_pattern
from patternbench.job.setups import tool_hashes
from patternbench.records.agent_file import AgentFile, read_agent_file
from patternbench.records.episode import REVISION, Arm
from patternbench.records.manifest import ModelCapabilities
from patternbench.records.settings import Settings, Variant
from patternbench.records.setups import URL, is_in, is_module, map_words, restored
from patternbench.records.store import read_manifest
from patternbench.suite import check_example, check_groups, find_suite, tools_alone
from patternbench.suite.suite import Suite, ToolSources
from patternbench.suite.truth import Grading


def open_saved(
    config: str | Path | Mapping[str, Any] | None, given: dict[str, Any]
) -> "SavedAgent | None":
    """Lay `agent`'s arguments over a saved agent. Return None if `config` is mere settings."""
    if not config or isinstance(config, Mapping):
        return None
    if (path := Path(config).expanduser()).is_dir():
        arm = {key: value for key, value in given.items() if key in Arm._fields}
        file, start = describe_run(path, read_manifest(path), arm), Path()
        given = {key: value for key, value in given.items() if key not in arm}
    elif found := read_agent_file(path):
        file, start = found, path.parent
    else:
        return None
    # Now, since a tools file may change the working directory.
    folder = (start / Path(file.folder).expanduser()).resolve()
    fields = restored(file.model_dump(by_alias=True))
    fields["missing"] = {key: why for key, why in file.missing.items() if key not in given}
    fields |= {key: given[key] for key in given.keys() & {"pattern", "model", "protocol", "host"}}
    # What an argument replaces was not measured, and is not compared.
    if given.get("pattern", file.pattern) != file.pattern:
        fields["variant"], fields["measured"]["pattern"] = {}, {}
        if given["pattern"].endswith(".py"):
            fields["pattern"] = str(Path(given["pattern"]).expanduser().absolute())
    if given.get("model", file.model) != file.model:
        fields["show_thoughts"] = None
    if "tools" in given:
        fields["mcp"], fields["measured"]["tools"] = [], {}
    for key in given.keys() & {"instructions", "examples"}:
        del fields[key]
    try:
        file = AgentFile.model_validate(fields)
    except ValidationError as error:
        raise InputError(explain(error)) from error
    if gaps := file.gaps():
        remedy = "Give each as an argument, or put it in agent.toml and take it out of [missing]."
        raise InputError("\n".join([f"{path} lacks part of what was measured.", *gaps, remedy]))
    return SavedAgent(file, path, folder)


@dataclass(frozen=True)
class SavedAgent:
    file: AgentFile
    path: Path
    # What its paths start from.
    folder: Path

    def settings(self) -> Settings:
        same = {"seed", "concurrency", "checkup", "answer_format", "options", "budget"}
        fields = self.file.model_dump(include=same | {"needs_approval", "configurable"})
        arm = {"models": self.file.model, "protocols": self.file.protocol}
        try:
            return Settings.model_validate(fields | arm | {"hosts": self.file.host or []})
        except ValidationError as error:
            raise InputError(f"{self.path}: {explain(error)}") from error

    def patterns(self, thread: CallThread) -> dict[str, Pattern]:
        spec, variant = self.file.pattern, self.file.variant
        spec = str(self._locate(spec)) if spec.endswith(".py") else spec
        try:
            options = Variant(pattern=spec, options=variant.options).options
            base = find_pattern(PatternCode(spec, variant.settings), thread)
            check_roles(base, [*variant.models, *variant.prompts])
            prompts = {r: RolePrompt(base.templates[r], t) for r, t in variant.prompts.items()}
        except (InputError, ValidationError) as error:
            cause = explain(error) if isinstance(error, ValidationError) else error
            raise InputError(f"{self.path}: {cause}") from error
        for role, prompt in prompts.items():
            try:
                prompt.check()
            except InputError as error:
                raise InputError(f"{self.path}: variant.prompts.{role}: {error}") from error
        pattern = replace(
            base,
            models=variant.models,
            options=options,
            prompts=prompts,
            tool_descriptions=variant.tool_descriptions,
            similar_examples=variant.similar_examples,
        )
        return {base.name: pattern}

    def tools(self, thread: CallThread) -> Suite:
        file = self.file
        if any(map(OBJECT.fullmatch, (Path(name).name for name in file.tools))):
            load_project_variables(self.folder)  # The run had them from its working directory.
        sources = ToolSources(
            tools=list(map(self._locate, file.tools)),
            data=list(map(self._locate, file.data)),
            mcp=list(map(self._server, file.mcp)),
            docs=list(map(self._locate, file.docs)),
            thread=thread,
        )
        if file.suite:
            return find_suite(file.suite, sources, Grading(no_answers=True))
        return tools_alone(sources)

    def guide(self, suite: Suite) -> Suite:
        """Keep only the suite's tools, and take all else from the file."""
        file = self.file
        try:
            check_groups(file.tool_groups, suite.suite_tools)
            for example in file.examples:
                check_example(example, suite.suite_tools)
        except InputError as error:
            raise InputError(f"{self.path}: in its examples or tool_groups: {error}") from error
        return replace(
            suite,
            instructions=file.instructions,
            examples=file.examples,
            tool_groups=file.tool_groups,
            budget={},
            num_predict=file.suite_num_predict,
        )

    def set_thoughts(self, connection: Connection) -> None:
        checkups, shown = connection.servers[0].checkups, self.file.show_thoughts
        found = checkups.get(self.file.model, ModelCapabilities())
        if shown is not None and shown != bool(found.calls_beside_text):
            checkups[self.file.model] = found.model_copy(update={"calls_beside_text": shown})

    def warn_of_changes(self, connection: Connection) -> None:
        if changed := list(self._changes(connection)):
            logging.getLogger(__name__).warning(
                f"{self.path}: changed since it was measured: {'; '.join(changed)}."
            )

    def _changes(self, connection: Connection) -> Iterator[str]:
        then, now = self.file.measured, connection.manifest
        [pattern], [suite] = connection.job.patterns.values(), connection.job.suites.values()
        if then.revision not in (None, REVISION):
            yield "how patternbench builds requests"
        for kind, was, files in (
            ("pattern", then.pattern, pattern.files),
            ("tools", then.tools, tool_hashes(suite)),
        ):
            names = (name for name in was | files if was and was.get(name) != files.get(name))
            yield from (f"{name}, of the {kind}" for name in names)
        for name, model in now.models.items():
            if then.models.get(name, model.digest) != model.digest:
                yield f"the digest of model {name}"
        found = now.checkups.get(self.file.model)
        if self.file.show_thoughts and found and found.calls_beside_text is False:
            yield "the server now drops a call that has a thought: set show_thoughts = false"

    def _locate(self, name: str) -> Path:
        if not (is_in(self.folder, name) or is_module(name)):  # A module may be installed.
            raise InputError(f"{self.path}: no {name} in {self.folder}. Is its `folder` right?")
        return self.folder / Path(name).expanduser()

    def _server(self, spec: str) -> str:
        """An MCP server starts in the working directory, so its command's files are spelt out."""

        def located(word: str) -> str:
            if word.startswith(("./", "../", "~/")):
                return os.path.normpath(self.folder / Path(word).expanduser())
            is_file = not {".", "/"}.isdisjoint(word) and os.path.exists(self.folder / word)  # noqa: PTH110
            return str(self.folder / word) if is_file else word

        try:
            return spec if URL.match(spec) else shlex.join(map_words(spec, located))
        except ValueError as error:
            raise InputError(f"{self.path}: mcp: {error}") from error
