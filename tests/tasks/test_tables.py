import json
import re
import tomllib
from collections import Counter
from pathlib import Path

import pytest

from patternbench.tools.sql import Database
from patternbench.tools.sql.limits import QueryError

FOLDER = Path(__file__).parents[2] / "tasks" / "tables"
SUITE = tomllib.loads((FOLDER / "suite.toml").read_text(encoding="utf-8"))
TASKS, DEV = (
    [json.loads(line) for line in (FOLDER / name).read_text(encoding="utf-8").splitlines()]
    for name in ("tasks.jsonl", "dev.jsonl")
)


@pytest.fixture(scope="module")
def sql():
    database = Database([FOLDER / name for name in SUITE["data"]])
    yield database.tool()
    database.close()


def test_sql_agrees_exactly_with_the_answers_computed_in_python(sql):
    for task in TASKS + DEV:
        results = [sql.invoke(call["arguments"]) for call in task["reference"]]
        if not results:
            assert "no-tool" in task["tags"], task["id"]
        elif task["group"] == "absent-column":
            assert results[-1].startswith("id | name | house | city | height\n"), task["id"]
        elif "abstain" in task["tags"]:
            assert results[-1] == "(no rows)", task["id"]
        elif "explore" in task["tags"]:
            assert results[-1].endswith(f"room {task['answer']}."), task["id"]
        else:
            assert results[-1] == task["answer"].removesuffix(".0"), task["id"]


def test_the_obvious_query_of_a_recover_task_fails(sql):
    with pytest.raises(QueryError, match="VARCHAR"):
        sql.invoke("SELECT sum(amount) FROM payments")


def test_the_description_is_short(sql):
    assert len(sql.description) < 550


def test_the_mix_of_tasks():
    tags = Counter(tag for task in TASKS for tag in task["tags"])
    assert len(TASKS) >= 72
    assert len({task["group"] for task in TASKS}) >= 26
    assert tags["easy"] + tags["medium"] + tags["hard"] == len(TASKS)
    assert tags["easy"] >= len(TASKS) / 3
    assert tags["hard"] >= len(TASKS) / 5
    assert min(tags["zh-Hant"], tags["zh-Hans"]) >= len(TASKS) / 8
    assert 0 < tags["abstain"] < 0.08 * len(TASKS)


def test_the_development_split_has_its_own_templates():
    assert not {task["group"] for task in TASKS} & {task["group"] for task in DEV}


def test_no_answer_appears_in_its_question_or_in_an_example():
    shown = set(re.findall(r"\w+", json.dumps(SUITE["examples"])))
    for task in TASKS + DEV:
        asked = " ".join([task["question"], *task.get("follow_ups", [])])
        assert task["answer"] not in shown | set(re.findall(r"\w+", asked)), task["id"]
