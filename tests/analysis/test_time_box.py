"""Of a time-boxed run, only the tasks that every arm has met count."""

import random

import pytest
from made_runs import episode, lost, manifest_for, time_boxed, write_run

from patternbench.analysis import Findings
from patternbench.analysis.load import load_runs
from patternbench.errors import IncompleteError
from patternbench.report.advice import advise
from patternbench.report.notes import notes
from patternbench.report.traces import find_task
from patternbench.report.write import write_report

TASKS = {"s": ["a", "b", "c"], "later": ["d"]}
KILLED = [episode("a"), lost("a", pattern="rewoo"), episode("b", correct=False)]


def test_a_kill_in_the_middle_of_a_step_favours_no_arm(tmp_path):
    runs = load_runs(write_run(tmp_path, KILLED, time_boxed(KILLED, TASKS)))
    assert (set(runs.episodes["task"]), runs.missing, runs.superseded) == ({"a"}, 1, 0)
    said = " ".join(advise(Findings(runs)))
    assert "1 of 4 tasks, and none from later. The same command adds more" in said
    assert "other arms have run their tasks: 1 episode." in " ".join(notes(Findings(runs)))
    assert [record.task for _, record in find_task(runs, "s/b", [])] == ["b"]


def test_no_task_met(tmp_path):
    run = write_run(tmp_path / "run", KILLED[:1], time_boxed(KILLED, TASKS))
    findings = Findings(load_runs(run))
    assert advise(findings)[0] == "Not enough evidence: no task has been run by every arm yet."
    assert "none of its 4 tasks" in advise(findings)[-1]
    with pytest.raises(IncompleteError, match="none of its 4 tasks"):
        write_report(findings, tmp_path / "report")


@pytest.mark.parametrize("chosen", [False, True])
def test_an_episode_that_another_plan_has_counts(tmp_path, chosen):
    manifest = time_boxed(KILLED, TASKS)
    [other] = manifest_for(KILLED[2:]).plans
    manifest.plans.append(other.model_copy(update={"race": chosen, "chosen": chosen}))
    runs = load_runs(write_run(tmp_path, KILLED, manifest))
    assert (len(runs.episodes), len(runs.waiting)) == (3, 0)


@pytest.mark.parametrize("seed", range(4))
def test_wherever_it_stops_only_whole_tasks_count(tmp_path, seed):
    rng, tasks = random.Random(seed), list("abcde")
    whole = [
        episode(task, pattern=pattern, repeat=repeat)
        for task in tasks
        for pattern in ("react", "rewoo")
        for repeat in range(2)
        if (pattern, task) != ("rewoo", "b")
    ]
    manifest = time_boxed(whole, {"s": tasks}, excluded={"rewoo": {"s": {"b"}}})
    stored = rng.sample(whole, len(whole) - 2 * seed)
    met = set(tasks) - {one.task for one in whole if one not in stored}
    runs = load_runs(write_run(tmp_path, stored, manifest))
    assert sorted(runs.episodes["task"]) == [one.task for one in whole if one.task in met]
    assert len(runs.episodes) + len(runs.waiting) == len(stored)
    assert (runs.missing, bool(runs.time_boxes)) == (0, bool(seed))
