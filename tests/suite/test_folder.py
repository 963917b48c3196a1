import json
import random
import re
from collections import defaultdict
from pathlib import Path

import pytest
from loaded import episode_tools

from patternbench.errors import InputError
from patternbench.records.task import Task
from patternbench.suite import find_suite
from patternbench.suite.authoring import call, write_suite

HEADER = '''instructions = """Be brief.
Use the tools."""
[[examples]]
question = "Twice 4?"
answer = "8"
calls = [{ tool = "double", arguments = { x = 4 }, result = "8" }]
'''
FIRST = '{"id": "a", "question": "二的兩倍？", "answer": "4"}\n'
FILES = {
    "suite.toml": HEADER,
    "tools.py": 'def double(x: int) -> int:\n    "Twice x."\n    return 2 * x\n',
    "tasks.jsonl": FIRST,
    "dev.jsonl": '{"id": "d", "question": "Twice 3?", "answer": "6"}\n',
}
WITH_DATA = {"suite.toml": 'data = ["marks.csv"]\n' + HEADER, "marks.csv": "name,mark\nAnn,71\n"}


@pytest.fixture
def load(tmp_path):
    opened = []

    def load(changes=None, name="mine", split="", encoding="utf-8", newline="\n"):
        folder = tmp_path / name
        folder.mkdir(exist_ok=True)
        for file, text in (FILES | (changes or {})).items():
            (folder / file).write_text(text, encoding=encoding, newline=newline)
        opened.append(find_suite(f"{folder}{split}"))
        return opened[-1]

    yield load
    for suite in opened:
        suite.close()


def test_a_folder_gives_tasks_tools_and_examples(load):
    suite = load()
    [task], [example] = suite.tasks, suite.examples
    [tool] = episode_tools(suite, task)[0].values()
    assert (suite.name, task.question) == ("mine", "二的兩倍？")
    assert tool.invoke(example.calls[0].arguments) == 8


def test_credit_and_licence_are_recorded_outside_the_hashes(load):
    plain = load().info().model_dump()
    credited = load({"suite.toml": 'credit = "A school"\nlicence = "MIT"\n' + HEADER}).info()
    assert plain.keys() == {"parts", "tasks"}
    assert credited.model_dump() == plain | {"credit": "A school", "licence": "MIT"}


def test_the_dev_split_has_its_own_name_and_tasks(load):
    suite = load(split=":dev")
    assert (suite.name, suite.tasks[0].id) == ("mine:dev", "d")


def test_a_folder_is_found_however_it_is_written(load, tmp_path, monkeypatch):
    load()
    monkeypatch.chdir(tmp_path / "mine")
    assert {find_suite(spec).name for spec in (".", "../mine/", "suite.toml")} == {"mine"}


@pytest.mark.parametrize(
    "spec", ["nope", "nope:dev", "directory:test", "", "~nobody-here", "x" * 999]
)
def test_an_unknown_name_lists_the_choices(spec):
    with pytest.raises(InputError, match=r"built-in name: .*directory"):
        find_suite(spec)


def test_data_gives_the_sql_tool(load):
    suite = load(WITH_DATA)
    _, sql = episode_tools(suite, suite.tasks[0])[0].values()
    [argument] = sql.args
    assert "71" in sql.invoke({argument: "SELECT mark FROM marks"})


def test_hashes_ignore_the_place_and_the_line_ends(load):
    info = load(WITH_DATA).info()
    assert load(WITH_DATA, name="other", newline="\r\n").info() == info
    assert set(info.parts) == {"instructions", "examples", "tools.py", "data/marks.csv"}


@pytest.mark.parametrize(
    ("file", "old", "new", "part"),
    [
        ("suite.toml", "brief", "terse", "instructions"),
        ("suite.toml", "Twice", "Double", "examples"),
        ("tools.py", "2 *", "3 *", "tools.py"),
        ("marks.csv", "71", "72", "data/marks.csv"),
        ("tasks.jsonl", "4", "5", "a"),
    ],
)
def test_an_edit_changes_its_own_hash_only(load, file, old, new, part):
    edited = WITH_DATA | {file: (FILES | WITH_DATA)[file].replace(old, new)}
    before, after = (
        info.parts | info.tasks for info in (load(WITH_DATA).info(), load(edited).info())
    )
    assert [key for key in before if before[key] != after[key]] == [part]


def test_a_new_task_field_changes_no_hash(load):
    class Later(Task):
        forbidden: tuple[str, ...] = ()

    suite = load()
    before = suite.info()
    suite.tasks[0] = Later(**suite.tasks[0].model_dump())
    assert suite.info() == before


def test_everyday_forms_read_the_same(load):
    messy = {"tasks.jsonl": "\n \n" + FIRST.strip()}
    saved, clean = load(messy, encoding="utf-8-sig", newline="\r\n"), load()
    assert (saved.tasks, saved.instructions) == (clean.tasks, clean.instructions)


def test_numbers_stay_as_typed_and_ids_are_optional(load):
    text = '{"id": 7, "question": "q", "answer": 1.50}\n{"question": "r", "answer": "007"}'
    first, second = load({"tasks.jsonl": text}).tasks
    assert (first.id, first.answer, second.answer) == ("7", "1.50", "007")
    assert load({"tasks.jsonl": text.split("\n")[1]}).tasks == [second]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"id": "a"}, "already used on line 1"),
        ({"answr": "x"}, "answr: unknown key"),
        ({"question": " "}, "question: must not be blank"),
        ({"answer": ""}, "answer: must not be blank"),
        ({"answer": None}, "answer: "),
        ({"follow_ups": [""]}, "follow_ups: must not be blank"),
        ({"distractors": ["x"]}, "includes the answer"),
        ({"grader": "vibes"}, "unknown grader"),
        ({"reference": [{"tool": "triple"}]}, "unknown tool 'triple'.*double"),
        ({"question": "\ud800"}, "not readable"),
        ('{"question": "q", "answer": "1", "answer": "2"}', "answer: given twice"),
        ('{"question": ', "not JSON"),
        ("[1]", "expected one task"),
        pytest.param("[" * 100_000, "not readable", id="deep"),
    ],
)
def test_a_bad_task_is_named_by_line(load, line, cause):
    if isinstance(line, dict):
        line = json.dumps({"id": "b", "question": "q", "answer": "x"} | line)
    with pytest.raises(InputError, match=f"tasks.jsonl, line 3: .*{cause}"):
        load({"tasks.jsonl": f"{FIRST}\n{line}\n"})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tasks.jsonl": "\n"}, "tasks.jsonl: no tasks"),
        ({"suite.toml": "instruction = 'x'"}, "suite.toml: instruction: unknown key"),
        ({"suite.toml": "\ndata = "}, "suite.toml: "),
        ({"suite.toml": "schema = 2"}, "suite.toml: schema"),
        ({"suite.toml": "data = ['gone.csv']"}, "gone.csv: No such file"),
        ({"suite.toml": HEADER.replace("double", "x")}, "suite.toml, example 1: unknown tool"),
    ],
)
def test_a_bad_suite_is_named_by_file(load, changes, message):
    with pytest.raises(InputError, match=message):
        load(changes)


def test_toml_in_another_encoding_is_refused_by_name(load):
    with pytest.raises(InputError, match=r"suite\.toml, line 1: not UTF-8"):
        load({"suite.toml": 'description = "題目"'}, encoding="big5")


def test_written_tasks_read_back_unchanged(load, tmp_path):
    rng = random.Random(0)
    tasks = [
        Task(
            id=str(number),
            question="q" + "".join(rng.choices('a台"\\\n\r\u2028\x85\x0c😀 ', k=12)),
            answer="007",
            reference=rng.choice([None, [], [call("double", x=1.5)]]),
        )
        for number in range(50)
    ]
    load()
    write_suite(tmp_path / "mine", tasks, tasks[:2])
    assert find_suite(str(tmp_path / "mine")).tasks == tasks
    assert b"grader" not in (tmp_path / "mine" / "dev.jsonl").read_bytes()


def test_the_suite_in_the_manual_works(load):
    manual = (Path(__file__).parents[2] / "docs" / "suites.md").read_text(encoding="utf-8")
    code = defaultdict(str)
    for language, text in re.findall(r"```(\w+)\n(.*?)```", manual, re.DOTALL):
        code[language] += text
    files = {"suite.toml": code["toml"], "tasks.jsonl": code["json"], "tools.py": code["python"]}
    suite = load(files)
    [step], task = suite.examples[0].calls, suite.tasks[0]
    tool = next(tool for tool in episode_tools(suite, task)[0].values() if tool.name == step.tool)
    assert str(tool.invoke(step.arguments)) == step.result
    assert str(tool.invoke({"item": "nut"})) == task.answer
