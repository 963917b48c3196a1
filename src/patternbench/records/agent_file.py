"""`agent.toml`: one arm as it was measured, for `patternbench.agent` to build."""

import re
import tomllib
from pathlib import Path
from typing import Any, Literal

import tomli_w
from pydantic import Field

from patternbench.base.redaction import MASK
from patternbench.base.source import fingerprint
from patternbench.errors import InputError, naming
from patternbench.records.answers import DEFAULT_FORMAT, AnswerFormat
from patternbench.records.manifest import Budget, Options
from patternbench.records.settings import read_toml, validate
from patternbench.records.setups import Changes, SuiteSetup, Table, restored

AGENT_FILE = "agent.toml"
HEADER = """\
# Written by patternbench ({}). Once you edit this file, it is never overwritten.
# patternbench.agent(config="agent.toml") builds it. Its paths start from `folder`, which starts
# from this file: if you move the file, change `folder`.

"""
FIRST = ("schema", "pattern", "model", "protocol", "host", "folder")
HIDDEN = re.compile(r"\[hidden ([\w-]+)]")
MASKED = re.compile(rf"{re.escape(MASK)}|\bhidden-[0-9a-f]{{6}}\b")


class Measured(Table):
    """What the run had, so that a change since then can be pointed out."""

    revision: int | None = None
    pattern: dict[str, str] = Field({})
    tools: dict[str, str] = Field({})
    models: dict[str, str] = Field({})


class AgentFile(SuiteSetup):
    schema_: Literal[1] = Field(1, alias="schema")
    pattern: str
    model: str
    protocol: Literal["auto", "native", "json", "text"] = "auto"
    host: str | None = None
    folder: str = "."
    seed: int = 0
    concurrency: int = Field(1, gt=0, le=256)
    checkup: bool = True
    # Whether the model is sent its thoughts beside its earlier calls. None leaves it to `checkup`.
    show_thoughts: bool | None = None
    answer_format: AnswerFormat = DEFAULT_FORMAT
    options: Options = Options()
    # A suite's limit on a reply, which counts while `options` has the default.
    suite_num_predict: int | None = Field(None, gt=0)
    budget: Budget = Budget()
    variant: Changes = Changes()
    measured: Measured = Measured()
    # By key, why the run could not supply it.
    missing: dict[str, str] = Field({})

    def gaps(self) -> list[str]:
        """Return a sentence for each thing that keeps this from being the measured agent."""
        found = dict(self.missing)
        for key, value in restored(self.model_dump()).items():
            if variable := HIDDEN.search(str(value)):
                found[key] = f"it needs a key from the variable {variable[1]}, which is not set"
        masked = {"host": self.host, "mcp": self.mcp, "configurable": self.configurable}
        for key, value in (masked | {"variant.settings": self.variant.settings}).items():
            if MASKED.search(str(value)):
                found[key] = "a key in it is masked, since a run stores none"
        return [f"{key}: {cause}." for key, cause in found.items()]


def read_agent_file(path: Path) -> AgentFile | None:
    """Return None for a settings file, which names no one pattern or model."""
    fields = read_toml(path)
    if not fields.keys() & {"pattern", "model"}:
        return None
    return validate(AgentFile, fields, f"{path}: ")


def write_agent_file(agent: AgentFile, path: Path) -> None:
    if not may_replace(path):
        raise InputError(f"{path} is kept: patternbench did not write it, or it has been edited")
    # In full, so that a later release's defaults cannot change the agent.
    pinned = {*FIRST, "seed", "answer_format", "options", "budget"}
    fields: dict[str, Any] = dict.fromkeys(FIRST)
    fields |= agent.model_dump(by_alias=True, include=pinned | {"schema_"})
    fields |= agent.model_dump(exclude=pinned, exclude_defaults=True)
    given = {key: value for key, value in fields.items() if value is not None}
    body = tomli_w.dumps(given, multiline_strings=True)
    if tomllib.loads(body) != given:  # A multi-line string loses the \r of \r\n.
        body = tomli_w.dumps(given)
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(HEADER.format(fingerprint(body)[:8]) + body, "utf-8", newline="\n")


def may_replace(path: Path) -> bool:
    """Say whether there is no such file, or only one that is still as patternbench wrote it."""
    if not path.is_file():
        return not path.exists()
    with naming(path):
        header, gap, body = path.read_text("utf-8", errors="replace").partition("\n\n")
    return header + gap == HEADER.format(fingerprint(body)[:8])
