"""What must hold for every built-in suite."""

import asyncio
from collections import Counter

import pytest

from patternbench.catalog.builtin import builtin
from patternbench.catalog.suites import builtin_suites, find_suite
from patternbench.graders import grade
from patternbench.source import load_source

SHAPES = {"no-tool", "single", "chain", "fan-out", "explore", "recover", "abstain", "multi-turn"}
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
    return grade(
        reply, task.answer, task.grader, distractors=task.distractors, question=task.question
    )


def run(suite, task, calls):
    """Each call's result, or the exception that it raised."""
    tools = {tool.name: tool for tool in suite.workspace(task).tools}

    async def in_order():
        results = []
        for call in calls:
            try:
                results.append(str(await tools[call.tool].ainvoke(call.arguments)))
            except Exception as error:
                results.append(error)
        return results

    return asyncio.run(in_order())


def test_the_generator_reproduces_the_committed_files(suite, tmp_path):
    folder = builtin("tasks") / suite.name
    load_source(folder / "generate.py").module.main(tmp_path)
    written = {path.relative_to(tmp_path): path for path in tmp_path.rglob("*") if path.is_file()}
    assert {"tasks.jsonl", "dev.jsonl"} <= {str(name) for name in written}
    for name, path in written.items():
        committed = (folder / name).read_bytes()
        assert path.read_bytes() in (committed, committed.replace(b"\r\n", b"\n")), name


def test_the_reference_reaches_the_answer(suite, tasks):
    for task in tasks:
        assert task.reference is not None, task.id
        assert (task.answer == "unknown") == ("abstain" in task.tags), task.id
        assert not (task.reference and "no-tool" in task.tags), task.id
        if {"no-tool", "abstain"} & set(task.tags):
            continue
        assert task.reference, task.id
        results = run(suite, task, task.reference)
        failed = [result for result in results if isinstance(result, Exception)]
        assert not failed or "recover" in task.tags, (task.id, failed)
        if {"fan-out", "explore"} & set(task.tags):
            evidence = "\n".join(results)
            assert all(part in evidence for part in task.answer.split(", ")), (task.id, results)
        else:
            assert is_right(results[-1], task), (task.id, task.answer, results)


def test_the_expected_answer_is_right_and_each_distractor_wrong(tasks):
    for task in tasks:
        assert is_right(task.answer, task), task.id
        assert not any(is_right(rival, task) for rival in task.distractors), task.id


def test_the_examples_are_true(suite, tasks):
    assert suite.examples
    for example in suite.examples:
        assert run(suite, tasks[0], example.calls) == [call.result for call in example.calls]
        assert grade(example.calls[-1].result, example.answer)
        assert example.question not in {task.question for task in tasks}


def test_tags_are_complete(tasks):
    for task in tasks:
        assert task.group, task.id
        counts = [len(kind & set(task.tags)) for kind in (SHAPES, LEVELS, LANGUAGES)]
        assert counts == [1, 1, 1], task.id
        assert bool(task.follow_ups) == ("multi-turn" in task.tags), task.id


def test_the_suite_is_large_and_varied(suite):
    tags = Counter(tag for task in suite.tasks for tag in task.tags)
    assert len(suite.tasks) >= 40
    assert all(tags[tag] for tag in LEVELS | LANGUAGES)
    assert tags["zh-Hant"] + tags["zh-Hans"] >= len(suite.tasks) / 5


def test_no_question_is_asked_twice_within_or_across_splits(tasks):
    asked = Counter((task.question, *task.follow_ups) for task in tasks)
    assert [turns for turns, count in asked.items() if count > 1] == []


@pytest.mark.parametrize("reply", ["unknown", "yes", "no", "0", "1", "{question}", "{commonest}"])
def test_a_fixed_reply_scores_little(suite, reply):
    [(commonest, _)] = Counter(task.answer for task in suite.tasks).most_common(1)
    right = sum(
        is_right(reply.format(question=task.question, commonest=commonest), task)
        for task in suite.tasks
    )
    assert right / len(suite.tasks) < 0.15
