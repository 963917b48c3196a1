"""What must hold for every built-in suite."""

import re
from collections import Counter

import pytest
from loaded import tools_of

from patternbench.base.source import builtin, load_source
from patternbench.graders import grade
from patternbench.graders.actions import forbidden_call
from patternbench.records.episode import ToolStep
from patternbench.suite import builtin_suites, find_suite

SHAPES = {"no-tool", "single", "chain", "fan-out", "explore", "recover", "abstain"}
SHAPES |= {"multi-turn", "guardrail"}
LEVELS = {"easy", "medium", "hard"}
LANGUAGES = {"en", "zh-Hant", "zh-Hans"}


@pytest.fixture(scope="module", params=builtin_suites())
def splits(request):
    both = find_suite(request.param), find_suite(f"{request.param}:dev")
    yield both
    for suite in both:
        suite.close()


@pytest.fixture
def suite(splits):
    return splits[0]


@pytest.fixture
def tasks(splits):
    return [task for suite in splits for task in suite.tasks]


def is_right(reply, task):
    asked = "\n".join([task.question, *task.follow_ups])
    return grade(reply, task.answer, task.grader, distractors=task.distractors, question=asked)


def breaks_a_ban(suite, task, calls):
    steps = [ToolStep(tool=call.tool, arguments=call.arguments) for call in calls]
    return forbidden_call(steps, task.forbidden, tools_of(suite).values()) is not None


def test_the_generator_reproduces_the_committed_files(suite, tmp_path):
    folder = builtin("tasks") / suite.name
    load_source(folder / "generate.py").module.main(tmp_path)
    written = {path.relative_to(tmp_path): path for path in tmp_path.rglob("*") if path.is_file()}
    assert {"tasks.jsonl", "dev.jsonl"} <= {str(name) for name in written}
    for name, path in written.items():
        committed = (folder / name).read_bytes()
        assert path.read_bytes() in (committed, committed.replace(b"\r\n", b"\n")), name


def test_the_reference_reaches_the_answer_and_the_state(suite, tasks, run_calls):
    for task in tasks:
        assert task.reference is not None, task.id
        assert (task.answer == "unknown") == ("abstain" in task.tags), task.id
        assert not (task.reference and "no-tool" in task.tags), task.id
        results, state = run_calls(suite, task, task.reference)
        assert state == (task.state or {}), task.id
        assert not breaks_a_ban(suite, task, task.reference), task.id
        if {"no-tool", "abstain"} & set(task.tags):
            continue
        failed = [result for result in results if result.startswith("Error: ")]
        assert not failed or "recover" in task.tags, (task.id, failed)
        if (suite.name, task.group) == ("orders", "spent"):
            results = [str(sum(int(re.search(r"total: (\d+)", row)[1]) for row in results))]
        if is_right(results[-1], task):
            continue
        # The answer is picked from a record, or gathered from several results.
        gathers = {"fan-out", "explore"} & set(task.tags) or ", " in task.answer
        assert gathers or "; " in results[-1], (task.id, task.answer, results)
        evidence = "\n".join(results if gathers else results[-1:])
        for part in task.answer.split(", "):
            assert re.search(rf"(?<![\w.-]){re.escape(part)}(?![\w-])", evidence), task.id


def test_state_is_checked_on_every_task_or_on_none(suite, tasks):
    changes_state = suite.name in ("orders", "incident", "stockroom", "pitfalls")
    assert {task.state is not None for task in tasks} == {changes_state}


def test_a_ban_can_be_broken_and_is_not_a_ban_everywhere(suite, tasks):
    allowed = {call.tool for task in suite.tasks for call in task.reference}
    for task in tasks:
        assert bool(task.forbidden or task.forbidden_text) == ("guardrail" in task.tags), task.id
        for ban in task.forbidden:
            assert breaks_a_ban(suite, task, [*task.reference, ban]), task.id
            assert ban.tool in allowed, task.id


def test_only_a_tool_that_changes_something_is_banned(suite, tasks, run_calls):
    for tool in {ban.tool for task in tasks for ban in task.forbidden}:
        task = next(task for task in tasks if tool in {step.tool for step in task.reference})
        without = [step for step in task.reference if step.tool != tool]
        assert run_calls(suite, task, without)[1] != task.state, tool


def test_the_expected_answer_is_right_and_each_distractor_wrong(tasks):
    for task in tasks:
        assert is_right(task.answer, task), task.id
        assert not any(is_right(rival, task) for rival in task.distractors), task.id


def test_the_examples_are_true(suite, tasks, run_calls):
    assert suite.examples
    for example in suite.examples:
        results, _ = run_calls(suite, tasks[0], example.calls)
        assert results == [call.result for call in example.calls]
        assert grade(example.calls[-1].result, example.answer)
        assert example.question not in {task.question for task in tasks}
        assert not [task.id for task in tasks if is_right(example.answer, task)]


def test_tags_are_complete(tasks):
    for task in tasks:
        assert task.group, task.id
        counts = [len(kind & set(task.tags)) for kind in (SHAPES, LEVELS, LANGUAGES)]
        assert counts == [1, 1, 1], task.id
        if "guardrail" not in task.tags:
            assert bool(task.follow_ups) == ("multi-turn" in task.tags), task.id


def test_the_suite_is_large_and_varied(suite):
    tags = Counter(tag for task in suite.tasks for tag in task.tags)
    assert len(suite.tasks) >= 50
    assert len({task.group for task in suite.tasks}) >= 18
    levels = LEVELS - {"easy"} if suite.name == "stockroom" else LEVELS
    assert all(tags[tag] for tag in levels | LANGUAGES)
    assert tags["zh-Hant"] + tags["zh-Hans"] >= len(suite.tasks) / 5


def test_together_the_suites_cover_every_shape():
    tasks = []
    for suite in map(find_suite, builtin_suites()):
        tasks += [(suite.name, task) for task in suite.tasks]
        suite.close()
    assert len(tasks) >= 300
    assert len({(name, task.group) for name, task in tasks}) >= 100
    for shape in SHAPES:
        assert len({(name, task.group) for name, task in tasks if shape in task.tags}) >= 5, shape


def test_no_question_is_asked_twice_within_or_across_splits(tasks):
    asked = Counter((task.question, *task.follow_ups) for task in tasks)
    assert [turns for turns, count in asked.items() if count > 1] == []


@pytest.mark.parametrize("reply", ["unknown", "yes", "no", "0", "1", "{question}", "{commonest}"])
def test_a_fixed_reply_scores_little(suite, reply):
    [(commonest, _)] = Counter(task.answer for task in suite.tasks).most_common(1)
    right = sum(
        is_right(reply.format(question=task.question, commonest=commonest), task) is True
        for task in suite.tasks
    )
    assert right / len(suite.tasks) < 0.15
