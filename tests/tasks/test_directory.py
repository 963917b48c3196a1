import re
from collections import Counter

import pytest
from loaded import tools_of

from patternbench.base.source import builtin, load_source
from patternbench.graders import grade
from patternbench.suite import find_suite

directory = load_source(builtin("tasks") / "directory" / "tools.py").module
SUITE = find_suite("directory")
TASKS = SUITE.tasks + find_suite("directory:dev").tasks
TOOLS = tools_of(SUITE)


def observe(call):
    try:
        return TOOLS[call.tool].invoke(call.arguments)
    except LookupError as error:
        return f"Error: {error}"


def test_size_and_mix():
    size = len(SUITE.tasks)
    tags = Counter(tag for task in SUITE.tasks for tag in task.tags)
    assert size >= 66
    assert len({task.group for task in SUITE.tasks}) >= 22
    assert tags["easy"] >= size / 3
    assert tags["hard"] >= size / 4
    assert tags["zh-Hant"] + tags["zh-Hans"] >= size / 4
    assert 0 < tags["abstain"] < size * 0.12


def test_people_are_told_apart_by_name_and_by_number():
    names = [person.name for person in directory.PEOPLE]
    assert len({person.phone for person in directory.PEOPLE}) == len(set(names)) == len(names)
    assert {person.manager for person in directory.PEOPLE} <= {*names, ""}


def test_each_reference_argument_was_seen_before_it_is_used():
    for task in TASKS:
        seen = " ".join([task.question, *task.follow_ups])
        for call in task.reference:
            assert all(value in seen for value in call.arguments.values()), task.id
            seen += "\n" + observe(call)


def test_only_no_tool_questions_hold_their_answer():
    for task in TASKS:
        asked = " ".join([task.question, *task.follow_ups])
        leaks = any(part in asked for part in task.answer.split(", "))
        assert leaks == ("no-tool" in task.tags), task.id


def test_absent_people_are_absent_and_recovery_starts_with_an_error():
    for task in TASKS:
        if "abstain" in task.tags:
            assert observe(task.reference[-1]).endswith("is not in the directory."), task.id
        if "recover" in task.tags:
            assert observe(task.reference[0]).startswith("Error: "), task.id


def test_a_caller_is_the_owner_of_the_number():
    owners = {person.phone: person.name for person in directory.PEOPLE}
    callers = [task for task in TASKS if task.group.endswith("caller")]
    assert callers
    for task in callers:
        assert owners[re.search(r"09[\d-]{10}", task.question)[0]] == task.answer


def test_a_right_answer_may_mention_the_hops():
    for task in TASKS:
        if "chain" in task.tags:
            hops = " -> ".join(observe(call) for call in task.reference[:-1])
            reply = f"I looked up {hops}. The answer is {task.answer}."
            assert grade(reply, task.answer, distractors=task.distractors, question=task.question)


def test_no_task_is_about_the_people_of_the_examples():
    text = "".join(task.model_dump_json() for task in TASKS)
    for example in SUITE.examples:
        for call in example.calls:
            assert not any(value in text for value in [call.result, *call.arguments.values()])


@pytest.mark.parametrize("tool", ["get_phone", "get_manager", "get_team"])
@pytest.mark.parametrize("short", ["Liz", "阿明"])
def test_a_short_name_gets_advice(tool, short):
    with pytest.raises(LookupError, match="Call get_full_name first"):
        TOOLS[tool].invoke({"full_name": short})


def test_names_match_in_any_case_and_spacing():
    assert directory.get_full_name(" liz ") == "Elizabeth Navarro"
    assert directory.get_full_name("Elizabeth Navarro") == "Elizabeth Navarro"
    assert directory.get_manager("elizabeth  NAVARRO") == "Margaret Okafor"
