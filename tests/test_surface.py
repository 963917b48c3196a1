"""The flags and Python names that the user docs show. Entries may be added, but never changed."""

import ast
import dataclasses
import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest

from patternbench.cli import cli

ROOT = Path(__file__).parents[1]
# What people read, and what `init` and `import` write into their projects.
COPIED = [
    *("README.md", "docs/*.md", "examples/*"),
    *("src/patternbench/cli/starter/**/*.py", "src/patternbench/suite/importers/templates/*/*.py"),
]

ARM = (
    "-s --suite -p --pattern -m --model --host --protocol --tools --data --mcp --seed "
    "--temperature --timeout --config --think --num-ctx --checkup --no-checkup --docs "
    "--instructions --needs-approval --reuse-worker --no-reuse-worker"
)
LIMITS = "--min-accuracy --max-latency --p95-latency --max-tokens"
FLAGS = {
    "ask": ARM,
    "baseline": "--out",
    "doctor": "--host -m --model --think --num-ctx",
    "gate": "--baseline --junit --markdown --margin --config",
    "import": "--out",
    "init": "--ci",
    "prompt": "",
    "record": f"{ARM} --baseline --accept --limit --tag --repeats --concurrency --judge",
    "list": "--host",
    "recommend": f"--json --details --save {LIMITS} --config",
    "report": f"--out {LIMITS} --config",
    "label": "--out",
    "rescore": "-s --suite --grader --out --tools --data --mcp --judge --judge-host --config",
    "run": f"{ARM} {LIMITS} --out --tag --repeats --limit --concurrency --race --no-race --shard "
    "--ray --replay --report --grader --judge --judge-host --no-answers --dry-run --time",
    "serve": f"{ARM} --port --bind --concurrency",
    "show": "-p --pattern --prompts --failed",
    "tune": f"{ARM} {LIMITS} --out --time --teacher --teacher-host --json --dry-run",
}

# By module: each name, with the parameters of a function or the attributes of a class.
NAMES = {
    "patternbench": {
        "AgentReply": "value record step token",
        "Episode": "model tools instructions examples history tool_groups",
        "Episode.call_tool": "self name arguments",
        "Episode.describe_tools": "self tools",
        "Episode.group_of": "self tool",
        "Episode.in_context": "self question",
        "Episode.is_right": "self answer",
        "Episode.model_as": "self role temperature thoughts",
        "Episode.next_attempt": "self",
        "Episode.prompt": "self role default",
        "Episode.propose": "self answer accepted",
        "Episode.report_usage": "self usage",
        "Episode.structured": "self shape prompt role grammar",
        "Episode.with_tools": "self tools",
        "EpisodeError": "",
        "Example": "question calls answer",
        "InvalidOutput": "outcome",
        "InvalidOutput.__init__": "self message name",
        "agent": (
            "pattern model tools host protocol instructions examples config needs_approval approve"
        ),
        "example_turn": "text",
        "final_answer": "reply",
        "grade": "answer expected grader distractors question folder",
        "load_pattern": "pattern",
        "load_runs": "runs",
        "run": "config settings",
    },
    "patternbench.analysis.load": {"Runs": "episodes steps records manifests missing"},
    "patternbench.errors": {"InputError": "", "IncompleteError": ""},
    "patternbench.gate": {
        "Verdict": "passed exit_code checks",
        "gate": "run baseline config rules",
        "write_baseline": "run out",
    },
    # Imported suites use these.
    "patternbench.tools": {"calculator": ""},
    "patternbench.tools.calculator": {"calculator": "expression"},
    "patternbench.tools.search": {
        "Index": "",
        "Index.lookup": "self title keyword",
        "Index.search": "self query",
        "read_pages": "path",
    },
}


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_keeps_its_flags(command):
    flags = {flag for p in cli.commands[command].params for flag in p.opts + p.secondary_opts}
    assert set(FLAGS[command].split()) <= flags


@pytest.mark.parametrize(("module", "name"), [(m, name) for m in NAMES for name in NAMES[m]])
def test_a_name_keeps_its_place_and_its_parameters(module, name):
    first, *rest = name.split(".")
    found = getattr(__import__(module, fromlist=[first]), first)
    found, wanted = getattr(found, *rest) if rest else found, NAMES[module][name].split()
    if inspect.isfunction(found):
        assert list(inspect.signature(found).parameters)[: len(wanted)] == wanted
    else:
        fields = dataclasses.fields(found) if dataclasses.is_dataclass(found) else []
        known = {*dir(found), *getattr(found, "model_fields", []), *(f.name for f in fields)}
        assert set(wanted) <= known


def test_the_list_has_every_name_that_the_copied_files_use():
    used = set()
    for path in (path for pattern in COPIED for path in ROOT.glob(pattern) if path.is_file()):
        text = path.read_text("utf-8")
        for line in re.findall(r"^from patternbench.* import .*", text, re.MULTILINE):
            [statement] = ast.parse(line).body
            used |= {(statement.module, alias.name) for alias in statement.names}
        used |= {("patternbench", name) for name in re.findall(r"patternbench\.(\w+)\(", text)}
    assert len(used) >= 10
    assert used <= {(module, name) for module in NAMES for name in NAMES[module]}
    assert set(import_module("patternbench").__all__) <= NAMES["patternbench"].keys()
