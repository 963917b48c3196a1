import json

import pytest
from bench import call, script
from click.testing import CliRunner

from patternbench import load_runs
from patternbench.cli.results import rescore as command
from patternbench.errors import InputError
from patternbench.records.store import read_episodes, read_manifest
from patternbench.runner.rescore import rescore


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def verdicts(result):
    return [record.correct for record in read_episodes(result.folder)]


def test_a_corrected_answer_flips_and_the_new_run_continues(bench):
    bench.tasks(2, answer="41")
    bench.run()
    original, calls = files(bench.out), len(bench.server.requests)
    bench.tasks(2)
    said = CliRunner().invoke(command, [str(bench.out), "-s", str(bench.suite)]).output
    assert "2 of 2 verdicts changed: 2 wrong to right" in said and "sums/t1" in said
    assert (files(bench.out), len(bench.server.requests)) == (original, calls)
    new = bench.folder / "run-rescored"
    assert load_runs(new).episodes["correct"].tolist() == [True, True]
    assert [entry.source for entry in read_manifest(new).rescored] == ["run"]
    bench.tasks(3)
    assert [(r.expected, r.strict) for r in bench.run(out=new)] == [("42", True)] * 3


@pytest.mark.parametrize("change", [{"question": "And 40 plus 3?"}, {"follow_ups": ["Plus 1?"]}])
def test_a_changed_question_keeps_its_old_answer_and_hash(bench, change):
    bench.run()
    bench.tasks(1, answer="43", **change)
    result = rescore(bench.out, [str(bench.suite)])
    assert verdicts(result) == [True] and "'t0'" in result.warnings[0]
    manifest = read_manifest(result.folder)
    assert manifest.suites == read_manifest(bench.out).suites
    assert manifest.rescored[0].outdated == {"sums": ["t0"]}
    assert verdicts(rescore(bench.out, [str(bench.suite)], "exact")) == [True]


def test_a_fixed_grader_completes_the_run(bench):
    (bench.suite / "g.py").write_text("def ok(answer, expected): raise SystemExit")
    bench.tasks(2, grader="g.py:ok")
    assert [(r.outcome, r.answer, r.strict) for r in bench.run()] == [
        ("grader_error", "42", None)
    ] * 2
    assert f"patternbench rescore {bench.out}" in bench.result.problem
    with pytest.raises(InputError, match="with -s"):
        rescore(bench.out)
    assert len(rescore(bench.out, [str(bench.suite)]).ungraded) == 2

    (bench.suite / "g.py").write_text("def ok(answer, expected): return answer == expected")
    result = rescore(bench.out, [str(bench.suite)])
    assert result.folder.name == "run-rescored-2"
    records = bench.run(out=result.folder)
    assert [(r.outcome, r.error, r.correct) for r in records] == [("answered", None, True)] * 2


def test_another_grader_needs_no_suite_and_cannot_pass_for_the_old(bench):
    bench.one("It is 42.")
    result = rescore(bench.out, grader="exact")
    [record] = read_episodes(result.folder)
    assert (record.correct, record.grader) == (False, "exact")
    with pytest.raises(InputError, match="cannot be continued"):
        bench.run(out=result.folder)


def test_without_the_suite_distractors_and_bans_still_hold(bench):
    bench.tasks(2, answer="Oslo", distractors=["Lima"], forbidden=[{"tool": "echo"}])
    bench.run(script("Oslo, Lima", call("echo", text="a"), "Oslo"))
    assert verdicts(rescore(bench.out)) == [False, False]
    bench.tasks(2, answer="Oslo")
    assert verdicts(rescore(bench.out, [str(bench.suite)])) == [None, True]


def test_changed_tools_are_named_and_the_manifest_keeps_the_old(bench):
    bench.run()
    with (bench.suite / "tools.py").open("a") as file:
        file.write("# edited\n")
    result = rescore(bench.out, [str(bench.suite)])
    assert "tools.py changed" in result.warnings[0]
    assert read_manifest(result.folder).suites == read_manifest(bench.out).suites


def test_a_built_in_suite_is_found_by_name_and_the_last_line_counts(bench):
    record = bench.one("no idea", suites="directory", limit=1)
    with (bench.out / "episodes.jsonl").open("a") as file:
        stale = record.model_dump() | {"answer": record.expected, "expected": "outdated"}
        file.write(json.dumps(stale) + "\n")
    result = rescore(bench.out)
    assert (verdicts(result), result.warnings) == ([True], [])


def test_a_failure_stays_one(bench):
    broken = bench.pattern("async def solve(question, episode): raise ValueError('no')")
    before = bench.one(patterns=broken)
    assert list(read_episodes(rescore(bench.out, [str(bench.suite)]).folder)) == [before]


def test_bad_input_writes_nothing(bench):
    bench.tasks(1, answer="Oslo")
    bench.run()
    before = set(bench.folder.rglob("*"))
    for arguments, cause in [
        ({"grader": "number"}, "task 't0' of sums: grader 'number' needs one number"),
        ({"grader": "fuzzy"}, "unknown grader"),
        ({"out": bench.out}, "outside"),
        ({"out": bench.out / "inner"}, "outside"),
        ({"out": bench.suite}, "already exists"),
        ({"suites": ["directory"]}, "no tasks of this run"),
    ]:
        with pytest.raises(InputError, match=cause):
            rescore(bench.out, **arguments)
    assert set(bench.folder.rglob("*")) == before


@pytest.mark.parametrize("grader", [None, "auto"])
def test_a_lost_episode_without_an_answer_key_does_not_stand_for_its_task(bench, grader):
    bench.tasks(1, answer="XLII", also_accepted=["42"])
    record = bench.one()
    first = record.model_copy(
        update={"outcome": "server_error", "correct": None, "grader": None, "also_accepted": []}
    )
    (bench.out / "episodes.jsonl").write_text(
        "".join(one.model_dump_json() + "\n" for one in (first, record))
    )
    assert verdicts(rescore(bench.out, grader=grader)) == [True]
