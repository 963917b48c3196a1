"""Load a suite folder, and check all of it before any model is called."""

import tomllib
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

from langchain_core.tools import BaseTool
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from patternbench.errors import InputError, explain
from patternbench.records.example import Example
from patternbench.source import fingerprint, load_source
from patternbench.suite.lines import check_calls, read_tasks, read_text
from patternbench.suite.suite import Suite
from patternbench.tools.functions import load_tools

TEXT_DATA = {".csv", ".tsv", ".txt", ".json", ".jsonl"}


class Header(BaseModel):
    """`suite.toml`."""

    model_config = ConfigDict(extra="forbid")

    schema_: Literal[1] = Field(1, alias="schema")
    description: str = ""
    instructions: str = ""
    data: list[str] = []
    examples: list[Example] = []


def load_suite(folder: Path, name: str, dev: bool = False) -> Suite:
    path = folder / "suite.toml"
    header = _read_header(path)
    tools: list[BaseTool] = []
    files: dict[str, str] = {}
    with ExitStack() as opened:
        if (folder / "tools.py").exists():
            source = load_source(folder / "tools.py")
            tools += load_tools(source)
            files["tools.py"] = source.hash
        if header.data:
            # DuckDB is imported only by suites that need it.
            from patternbench.tools.sql import Database

            data = [folder / entry for entry in header.data]
            files |= _hash_data(path, data)
            database = Database(data)
            opened.callback(database.close)
            sql = database.tool()
            if any(tool.name == sql.name for tool in tools):
                raise InputError(f"{folder / 'tools.py'}: the SQL tool has the name {sql.name!r}")
            tools.append(sql)
        names = [tool.name for tool in tools]
        _check_examples(path, header.examples, names)
        return Suite(
            name=name,
            description=header.description.strip(),
            instructions=header.instructions.strip(),
            examples=header.examples,
            tasks=read_tasks(folder / ("dev.jsonl" if dev else "tasks.jsonl"), names),
            tools=tools,
            files=files,
            close=opened.pop_all().close,
        )


def _read_header(path: Path) -> Header:
    try:
        return Header.model_validate(tomllib.loads(read_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: {error}") from error
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error)}") from error


def _hash_data(header: Path, data: list[Path]) -> dict[str, str]:
    hashes = {}
    for path in data:
        key = f"data/{path.name}"
        if key in hashes:
            raise InputError(f"{header}: data: two files are named {path.name!r}")
        try:
            content = path.read_bytes()
        except OSError as error:
            raise InputError(f"{header}: data: {path}: {error.strerror}") from error
        # Git on Windows rewrites the line ends of text, which must not count as a change.
        is_text = path.suffix.lower() in TEXT_DATA
        hashes[key] = fingerprint(content.replace(b"\r\n", b"\n") if is_text else content)
    return hashes


def _check_examples(path: Path, examples: list[Example], tools: list[str]) -> None:
    for number, example in enumerate(examples, 1):
        try:
            if not (example.question.strip() and example.answer.strip()):
                raise InputError("the question and the answer must not be blank")
            check_calls(example.calls, tools)
        except InputError as error:
            raise InputError(f"{path}, example {number}: {error}") from error
