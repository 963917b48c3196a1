import re
import time
from itertools import groupby

import click
import numpy as np
import pytest
import replays
import simulation
from bench import competent
from click.testing import CliRunner
from fake_ollama import reply

from patternbench import load_runs
from patternbench.analysis import Findings
from patternbench.analysis.allocation import BLOCK, Allocation, Result
from patternbench.cli import cli
from patternbench.errors import IncompleteError, InputError
from patternbench.executors.models import LoadedModels
from patternbench.records.settings import Limits
from patternbench.records.store import latest_episodes
from patternbench.runner.choose import Chooser, Goal


def choose(bench, *flags, models=("fake", "weak"), command="choose"):
    bench.server.models["weak:latest"] = ["completion", "tools"]
    words = [command, "-s", bench.suite, "-p", "direct", "--host", bench.server.url, "--no-checkup"]
    words += [
        "--out",
        bench.out,
        "--reuse-worker",
        *(f"--model={model}" for model in models),
        *flags,
    ]
    done = CliRunner().invoke(
        cli, list(map(str, words)), catch_exceptions=False, standalone_mode=False
    )
    return done.output


def by_model(body):
    return reply("7") if body["model"] == "weak" else competent(body)


def test_it_stops_when_it_is_sure_and_run_fills_in_the_rest(bench):
    bench.tasks(80)
    bench.server.chat = by_model
    said = choose(bench)
    assert "Done: " in said
    assert "Ship direct · fake: it was the most accurate" in said
    assert "Warning" not in said
    asked = len(bench.server.requests)
    assert asked == len(list(latest_episodes(bench.out))) <= 40
    assert "Sure: " in choose(bench)
    choose(bench, command="run")
    runs = load_runs(bench.out)
    assert (len(bench.server.requests), len(runs.episodes), runs.missing) == (160, 160, 0)
    assert not any(plan.race for plan in runs.manifests[0].plans)


def test_a_long_step_shows_that_it_is_going_on(bench, monkeypatch):
    monkeypatch.setattr("patternbench.runner.choose.LOG_EVERY_S", 0)
    bench.tasks(2)
    bench.server.chat = competent
    assert re.findall(r"left. Episodes so far: (\d)", choose(bench)) == ["1", "2", "3", "4"]
    assert "so far" not in choose(bench)


def test_it_keeps_to_the_loaded_model_and_runs_blocks(bench):
    bench.tasks(40)
    bench.server.chat = competent
    assert "the open arms have run every task" in choose(bench, "--tolerance", 0)
    stretches = [len(list(same)) for _, same in groupby(r["model"] for r in bench.server.requests)]
    assert sum(stretches) == 80
    assert len(stretches) <= 6


def test_time_runs_out_and_the_same_command_goes_on(bench, monkeypatch):
    bench.tasks(60)
    bench.server.models["third:latest"] = ["completion", "tools"]
    bench.server.chat, models = by_model, ("fake", "weak", "third")
    with monkeypatch.context() as patched:
        patched.setattr(Goal, "left", property(lambda _: 99 * (len(bench.server.requests) < 70)))
        said = choose(bench, "--tolerance", 0, models=models)
    assert "Time is up" in said
    ship = Findings(load_runs(bench.out)).recommendation.ship
    *_, (tasks, model) = re.findall(r"On (\d+) tasks, direct · (\w+) .* leads", said)
    assert (ship.arm.tasks, ship.model) == (int(tasks), model)
    choose(bench, "--tolerance", 0, models=models)
    runs = load_runs(bench.out)
    assert runs.episodes.groupby("model").size()[["fake", "third"]].tolist() == [60, 60]
    assert len(bench.server.requests) - len(runs.episodes) <= 1


def test_an_episode_does_not_outlast_the_time(bench, monkeypatch):
    bench.server.chat = lambda body: time.sleep(3) or competent(body)
    monkeypatch.setattr(Goal, "left", 0.5)
    with pytest.raises(IncompleteError, match="no episode ended"):
        choose(bench, models=["fake"])
    assert not list(latest_episodes(bench.out))


def test_a_lost_episode_is_missing_and_is_tried_again(bench):
    bench.tasks(40)
    bench.server.chat = lambda body: (
        (400, "no") if len(bench.server.requests) == 3 else by_model(body)
    )
    with pytest.raises(IncompleteError, match="1 episodes were lost"):
        choose(bench)
    assert load_runs(bench.out).missing == 1
    choose(bench)
    assert load_runs(bench.out).missing == 0


def test_an_arm_that_is_set_aside_counts_in_the_bound_until_a_run_completes_it(bench):
    bench.tasks(60)
    bench.server.models["third:latest"] = ["completion", "tools"]
    bench.server.chat, models = by_model, ("fake", "weak", "third")
    said = choose(bench, "--tolerance", 0, "--min-accuracy", 0.5, "--details", models=models)
    assert "Ruled out as the most accurate: direct · weak" in said
    assert "Stopped early, and compared on the tasks that they ran: direct · weak" in said
    bench.run(models="weak", patterns="direct", out="whole", reuse_worker=True)
    assert not load_runs("run", "whole").arms["dropped"].any()


def test_an_arm_outside_the_limits_gets_no_more_time(bench):
    bench.tasks(40)
    bench.server.chat = lambda body: reply("42", eval_count=5000 if body["model"] == "weak" else 5)
    said = choose(bench, "--max-tokens", 1000)
    assert "Ship direct · fake" in said
    assert re.search("direct · weak +outside limits", said)
    assert sum(body["model"] == "weak" for body in bench.server.requests) <= 10


def test_an_arm_that_hangs_goes_last(bench, monkeypatch):
    bench.tasks(3)
    hangs = bench.pattern(
        "import asyncio\nasync def solve(question, episode): await asyncio.sleep(3600)", "hangs"
    )
    works = bench.pattern("async def solve(question, episode): return '42'", "works")
    allowance = Chooser._allowance
    monkeypatch.setattr(
        Chooser,
        "_allowance",
        lambda self, arm: allowance(self, arm) / (360 if arm.pattern == "hangs" else 1),
    )
    monkeypatch.setattr(Goal, "left", property(lambda _: 99 * (len(ended(bench)) < 6)))
    bench.server.chat = competent
    said = choose(bench, "-p", hangs, "-p", works, models=["fake"])
    assert "hangs · fake · native is using up the time" in said
    assert "No result for: hangs" in said
    assert sorted(record.pattern for record in ended(bench)) == ["direct"] * 3 + ["works"] * 3


def test_a_model_is_loaded_before_its_arms_time_is_counted(bench, monkeypatch):
    bench.server.chat, allowance, loaded = competent, Chooser._allowance, []
    load = LoadedModels.load

    async def noting(self, arm, *rest, **flags):
        await load(self, arm, *rest, **flags)
        loaded.append(arm)

    def once_loaded(self, arm):
        assert arm in loaded
        return allowance(self, arm)

    monkeypatch.setattr(LoadedModels, "load", noting)
    monkeypatch.setattr(Chooser, "_allowance", once_loaded)
    assert "Ship " in choose(bench)


def ended(bench):
    return list(latest_episodes(bench.out))


def allocate(limits, *arms, last=()):
    """Run arms, each a function from a task to its score, seconds and tokens, until settled."""
    allocation, order = Allocation(len(arms), range(200), 0.05, 0.02, limits), []
    while going := allocation.next(standing := allocation.standing(last), last):
        start = allocation.depths[going].min()
        for arm in [arm for arm in going if allocation.depths[arm] == start]:
            order.append(arm)
            for task in range(start, start + BLOCK):
                right, seconds, tokens = arms[arm](task)
                allocation.add(arm, task, Result(right, right, seconds, tokens, tokens))
    return standing, allocation.depths.tolist(), order


def test_an_arm_that_was_stopped_does_not_lead_on_the_task_before_it_hung():
    allocation = Allocation(2, range(20), 0.05, 0.02, Limits())
    allocation.add(0, 0, Result(1, 1, 1, 50, 50))
    for task in range(BLOCK):
        allocation.add(1, task, Result(1, 1, 1, 100, 100))
    assert allocation.standing(last=[0])[:2] == (1, BLOCK)


def test_one_costly_episode_does_not_put_an_arm_outside_the_limits():
    arms = (lambda task: (1, 1, 100 if task else 9000)), (lambda task: (task % 3 == 0, 1, 100))
    standing, _, _ = allocate(Limits(max_tokens=300), *arms)
    assert (standing.leader, standing.within_limits) == (0, True)


@pytest.mark.parametrize("limit", ["max_latency", "p95_latency"])
def test_an_arm_that_is_plainly_too_slow_is_left(limit):
    arms = (lambda task: (1, 9, 100)), (lambda task: (task % 2, 1, 100))
    standing, depths, order = allocate(Limits(**{limit: 2}), *arms, last=[0])
    assert (standing.leader, depths[0], order[-1]) == (1, BLOCK, 0)


def test_a_leader_goes_on_until_it_is_plainly_within_the_limits():
    arms = (lambda task: (1, 9 if task % 10 == 9 and task > 30 else 1, 9)), (lambda _: (0.3, 1, 9))
    assert allocate(Limits(p95_latency=2), *arms)[0].leader == 1


@pytest.mark.parametrize("flags", [["--time", "20"], ["--time", "0m"], ["--shard", "1/2"]])
def test_bad_flags_are_refused(bench, flags):
    with pytest.raises((click.BadParameter, InputError), match=r"its unit|does not combine"):
        choose(bench, *flags)


def test_it_needs_under_a_third_of_the_time_on_spread_arms():
    rng = np.random.default_rng(0)
    made = (simulation.scores(rng, np.linspace(0.2, 0.8, 12), 300, 1) for _ in range(20))
    assert replays.share_needed(replays.choose, [replays.evenly_priced(*m) for m in made]) <= 0.3
