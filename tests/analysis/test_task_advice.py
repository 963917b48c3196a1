import html
import io
import json
import random
import re
from dataclasses import replace

import pytest
from made_runs import episode, lost, manifest_for, write_run
from rich.console import Console

from patternbench.analysis import Findings
from patternbench.analysis.difficulty import extreme_suites
from patternbench.analysis.load import load_runs
from patternbench.analysis.runner_up import Kind, describe_runner_up
from patternbench.report import exports
from patternbench.report.advice import advise
from patternbench.report.snippet import NO_SNIPPET
from patternbench.report.terminal import Terminal
from patternbench.report.write import write_documents


def arm(pattern, right, tasks=30, tags=lambda n: [], **fields):
    """It gets right the tasks whose numbers are in `right`."""
    return [
        episode(f"t{n}", pattern=pattern, correct=n in right, tags=tags(n), **fields)
        for n in range(tasks)
    ]


def agents(right, tasks=30, **fields):
    """Two agents with the same answers, of which rewoo is the cheaper."""
    cheap = arm("rewoo", right, tasks, input_tokens=10, **fields)
    return arm("react", right, tasks, **fields) + cheap


@pytest.fixture
def study(tmp_path):
    def build(*arms, **manifest):
        records = [record for one in arms for record in one]
        return Findings(load_runs(write_run(tmp_path / "run", records, **manifest)))

    return build


def said(findings):
    return " ".join(advise(findings))


ALL = range(1000)


def test_too_easy_leaves_the_pick_to_cost(study):
    thinking = {"direct-think-on": {"direct.py": "p1", "its think": "true"}}
    others = arm("direct", []) + arm("direct-think-on", []) + arm("oracle", [])
    found = study(agents(range(29)), others, patterns=thinking, upper_bounds=["oracle"])
    assert (
        "The 30 tasks of s are too easy to separate the agents, which got 58 of 60 episodes right: "
        "add harder ones, such as the built-in suite `pitfalls`."
    ) in said(found)
    assert "react, the pick tied on all 30 tasks: cost alone put it ahead." in said(found)


def test_each_suite_is_judged_alone_and_several_share_a_sentence(study):
    found = study(
        agents(ALL, suite="a"),
        agents(ALL, suite="pitfalls"),
        agents(range(15), suite="middling"),
        agents([0], suite="z", tags=lambda n: ["easy" if n < 5 else "hard"]),
    )
    assert [line for line in advise(found) if "to separate" in line] == [
        "The 60 tasks of a and pitfalls are too easy to separate the agents, which got 120 of 120 "
        "episodes right: add harder ones.",
        "The 30 tasks of z are too hard to separate the agents, which got 2 of 60 episodes right: "
        "try easier ones (--tag easy) or a larger model.",
    ]


@pytest.mark.parametrize("tags", [[], ["easy"]])
def test_too_hard_with_no_pick_and_no_easier_tag(study, tags):
    found = study(agents([], tags=lambda n: tags))
    assert "0 of 60 episodes right: try easier ones or a larger model." in said(found)
    assert "runner-up" not in said(found)


def test_small_suites_are_judged_together(study):
    found = study(*(agents(ALL, 4, suite=suite) for suite in "abc"))
    assert "Taken together, the 12 tasks of a, b and c are too easy" in said(found)


def undecided(**fields):
    fields = {"correct": None} | fields
    return [
        episode(f"t{n}", pattern=name, **fields)
        for name in ("react", "rewoo")
        for n in range(20, 30)
    ]


NOT_EXTREME = {
    "a handful": lambda right: agents(right, 10),
    "repeats of a handful": lambda right: [e for n in range(6) for e in agents(right, 5, repeat=n)],
    "a few templates": lambda right: agents(right, group="one"),
    "one agent": lambda right: arm("react", right) + arm("direct", right),
    "a second agent on a handful": lambda right: arm("react", right) + arm("rewoo", right, 5),
    "a third that differs": lambda right: agents(right) + arm("act", [0, 1], 4),
    "lost episodes": lambda right: agents(right, 20) + undecided(outcome="server_error"),
    "unsure answers": lambda right: agents(right, 20) + undecided(unsure=True, answer="Maybe."),
    "the lucky ones of many small suites": lambda right: [
        e for n in range(8) for e in agents(right if n % 2 else [0, 1], 4, suite=f"s{n}")
    ],
}


@pytest.mark.parametrize("case", NOT_EXTREME)
def test_it_is_not_said_on_weak_evidence(tmp_path, case):
    for verdict, right in ((True, ALL), (False, [])):
        runs = load_runs(write_run(tmp_path / str(verdict), NOT_EXTREME[case](right)))
        assert extreme_suites(runs, verdict) == []


@pytest.mark.parametrize(("suites", "tasks"), [("a", 120), ("abcd", 30)])
def test_it_is_not_said_of_suites_that_do_separate(study, suites, tasks):
    arms = {"react": ALL, "rewoo": range(tasks // 10, tasks)}
    found = study(*(arm(name, arms[name], tasks, suite=s) for name in arms for s in suites))
    assert "Sure: with 95% confidence" in said(found)
    assert "too easy" not in said(found)
    assert "won 12 and lost 0 of 120 tasks." in said(found)


def test_tasks_that_need_no_tools_are_not_too_hard(study):
    assert study(agents([]), arm("direct", range(20))).recommendation.too_hard == []


def kinds(n):
    kind = ["misleading", "lost-reply", "ambiguous", "no-hint"][n // 10]
    return ["all", kind, "zh" if n % 2 else "en", *(["hard"] if n < 14 else [])]


def test_where_the_pick_won_and_lost(study):
    ours, theirs = {*range(6), *range(20, 25), 39}, {10, 11, 12, 13, 14, 15, 39}
    found = study(arm("react", ours, 40, kinds), arm("rewoo", theirs, 40, kinds))
    assert (
        "Against the runner-up, rewoo, the pick won 11 and lost 6 of 40 tasks, a lead that is not "
        'proven. Perhaps by chance, 6 of its wins were among the 10 tasks tagged "misleading" and '
        '5 among the 10 tagged "ambiguous"; 6 of its losses were among the 10 tasks tagged '
        '"lost-reply".'
    ) in said(found)


def test_overlapping_tags_count_a_win_once(study):
    found = study(arm("react", [*range(8), 39], 40, kinds), arm("rewoo", [39], 40, kinds))
    assert found.recommendation.runner_up.won_on == [Kind("tag", "misleading", 10, 8, 0)]


def test_wins_that_are_spread_evenly_name_no_kind(study):
    found = study(arm("react", range(0, 40, 5), 40, kinds), arm("rewoo", [], 40, kinds))
    assert "won 8 and lost 0 of 40 tasks" in said(found)
    assert "among the" not in said(found)


def test_a_suite_is_named_where_it_says_more(study):
    better = arm("react", range(9), 10, kinds, suite="a") + arm("rewoo", [0], 10, kinds, suite="a")
    found = study(better, agents(range(5), 20, tags=kinds, suite="b"))
    assert "8 of its wins were among the 10 tasks of the suite a." in said(found)


def test_the_runner_up_is_next_by_score_and_cost_decides_only_without_a_lead(study):
    found = study(
        arm("react", range(20)),
        arm("rewoo", range(19), input_tokens=1),
        arm("reflexion", range(21), input_tokens=90_000),
    )
    assert "runner-up, react, the pick won 0 and lost 1 of 30 tasks: cost alone" in said(found)
    accurate = replace(found, cost_weight=0)
    assert "runner-up, react, the pick won 1 and lost 0 of 30 tasks, a lead" in said(accurate)


def test_an_exact_tie_is_not_put_down_to_cost(study):
    assert "tied on all 30 tasks." in said(study(arm("react", [0]), arm("rewoo", [0])))


def test_a_lost_episode_is_no_win(study):
    failing = arm("rewoo", range(15), 20) + [lost(f"t{n}", pattern="rewoo") for n in range(20, 30)]
    assert "tied on all 20 tasks." in said(study(arm("react", {*range(15), 25}), failing))


def test_an_arm_that_ran_too_few_tasks_to_rank_can_be_the_runner_up(study):
    found = study(arm("react", range(9)), arm("rewoo", [0], 4), arm("act", [100], 2))
    runner_up = found.recommendation.runner_up
    assert (runner_up.label, runner_up.tasks, runner_up.wins) == ("rewoo", 4, 3)


def test_it_is_everywhere_and_a_tag_stays_text(study, tmp_path):
    tag = "<b>[red]*x*[/red]\x1b\n"

    def tags(n):
        return [tag] if n < 4 else []

    found = study(arm("react", ALL, 40, tags), arm("rewoo", range(3, 40), 40, tags))
    shown = r'tagged "<b>[red]*x*[/red]\x1b\n"'
    page, markdown = (p.read_text("utf-8") for p in write_documents(found, {}, tmp_path))
    printer = Terminal(Console(file=(terminal := io.StringIO())))
    printer.details(found, NO_SNIPPET)
    printer.answer(found, NO_SNIPPET, [])
    assert "<b>[red]" not in page + markdown
    for text in (html.unescape(page), re.sub(r"\\(.)", r"\1", markdown), terminal.getvalue()):
        assert shown in text
        assert "too easy" in text
    fields = json.loads(exports.to_json(exports.recommendation(found)))
    assert fields["runner_up"]["won_on"][0]["name"] == tag
    assert [one["right"] for one in fields["too_easy"]] == [77]


@pytest.mark.parametrize("seed", range(6))
def test_every_claim_can_be_counted_from_the_episodes(tmp_path, seed):
    rng, records, tags = random.Random(seed), [], {}
    for suite, skill in (("easy", 0.98), ("hard", 0.02), ("middling", 0.1)):
        for n in range(rng.randint(20, 40)):
            own = tags[suite, f"t{n}"] = ["all", *rng.sample("abcde", rng.randint(0, 3))]
            for pattern in ("react", "rewoo"):
                favoured = suite == "middling" and {"react": "a", "rewoo": "b"}[pattern] in own
                for repeat in range(1 + seed % 2):
                    fields = {"suite": suite, "pattern": pattern, "repeat": repeat, "tags": own}
                    right = episode(f"t{n}", correct=favoured or rng.random() < skill, **fields)
                    records.append(lost(f"t{n}", **fields) if rng.random() < 0.02 else right)
    manifest = manifest_for(records)
    rng.shuffle(records)
    runs = load_runs(write_run(tmp_path / "run", records, manifest))

    for verdict, suite in ((True, "easy"), (False, "hard")):
        for found in extreme_suites(runs, verdict):
            verdicts = [e.correct for e in records if e.suite == suite]
            assert found.suites == [suite]
            assert (found.episodes, found.right) == (len(verdicts), verdicts.count(True))
            assert verdicts.count(verdict) >= 0.9 * len(verdicts)

    def score(pattern, task):
        own = [e.correct for e in records if (e.pattern, (e.suite, e.task)) == (pattern, task)]
        known = [verdict for verdict in own if verdict is not None]
        return sum(known) / len(known) if known else None

    pairs = {task: (score("react", task), score("rewoo", task)) for task in tags}
    leads = {task: pair[0] - pair[1] for task, pair in pairs.items() if None not in pair}
    won, failed = ({t for t in leads if sign * leads[t] > 0} for sign in (1, -1))
    found = describe_runner_up(runs.episodes, "react", "rewoo", False)
    assert (found.tasks, found.wins, found.losses) == (len(leads), len(won), len(failed))
    assert found.won_on or found.lost_on
    for named, side in ((found.won_on, won), (found.lost_on, failed)):
        counted = []
        for kind in named:
            its = {t for t in leads if kind.name in (tags[t] if kind.source == "tag" else t[:1])}
            assert (kind.tasks, kind.wins, kind.losses) == tuple(
                map(len, (its, its & won, its & failed))
            )
            assert len(its & side) / len(its) > len(side) / len(leads)
            counted += its & side
        assert len(counted) == len(set(counted))
    mirrored = describe_runner_up(runs.episodes, "rewoo", "react", False)
    assert [kind.name for kind in mirrored.lost_on] == [kind.name for kind in found.won_on]
