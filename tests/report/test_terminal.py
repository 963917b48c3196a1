import io
import shlex
import subprocess
import sys

import pytest
from click.testing import CliRunner
from made_runs import PATTERNS, episode, lost, manifest_for, time_boxed, write_run
from rich.cells import cell_len
from rich.console import Console

from patternbench.analysis import Findings
from patternbench.analysis.load import load_runs
from patternbench.cli import cli
from patternbench.records.settings import Limits
from patternbench.report.answer import answer
from patternbench.report.snippet import NO_SNIPPET, Snippet
from patternbench.report.terminal import Terminal


def printed(run, width=100, encoding="utf-8", details=False, snippet=NO_SNIPPET):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    terminal, findings = Terminal(Console(file=file, width=width)), Findings(load_runs(run))
    if details:
        terminal.details(findings, snippet)
    terminal.answer(findings, snippet, ["Open the page", "Details: a command"], details)
    file.seek(0)
    return file.read()


def scoring(pattern, right, tasks, **fields):
    """An arm that gets the first tasks right."""
    return [episode(f"t{n}", pattern=pattern, correct=n < right, **fields) for n in range(tasks)]


def answered(path, episodes, floor=None, **fields):
    runs = load_runs(write_run(path, episodes, **fields))
    return answer(Findings(runs, Limits(min_accuracy=floor)))


def test_the_table_is_sorted_by_score_and_marks_the_pick(tmp_path):
    episodes = scoring("direct", 0, 50, input_tokens=1) + scoring("react", 40, 50)
    episodes += scoring("reflexion", 41, 50, input_tokens=870) + scoring("rewoo", 20, 50)
    rows = printed(write_run(tmp_path, episodes)).splitlines()[2:6]
    assert [" ".join(row.split()).split(" 50 ")[0] for row in rows] == [
        "react SHIP THIS",
        "reflexion not ruled out",
        "rewoo ruled out",
        "direct ruled out",
    ]


@pytest.mark.parametrize("faults", [0, 1, 9])
def test_five_arms_take_25_lines_of_100_columns(tmp_path, faults):
    model = "hf:HuggingFaceTB/SmolLM2-1.7B-Instruct"
    episodes = [
        one
        for number, pattern in enumerate(PATTERNS)
        for one in scoring(pattern, 10 + number, 30, model=model, input_tokens=123_456)
    ]
    warnings = [f"fault {number} {'is grave ' * 12}" for number in range(faults)]
    run = write_run(tmp_path / "r", episodes, warnings=warnings)
    snippet = Snippet(arguments=[f'config="{"r" * 40}"', 'pattern="react"', f'model="{model}"'])
    shown = printed(run, snippet=snippet)
    lines = [line.replace(tmp_path.as_posix(), "runs") for line in shown.splitlines()]
    assert len(lines) <= 25
    assert max(map(cell_len, lines)) <= 100
    if faults > 1:
        assert f"The details have {faults - shown.count('Warning:')} more warnings." in shown
    assert printed(run, details=True).count("Warning:") == faults


@pytest.mark.parametrize(
    ("right", "rival", "tasks", "start"),
    [
        (90, 30, 100, "Sure: with 95% confidence, no other arm is more accurate."),
        (81, 80, 100, "Fairly sure: with 95% confidence, no arm is better by more than "),
        (11, 10, 20, "Not sure: another arm could really be up to "),
        (2, 1, 2, "A guess: there are too few independent results"),
    ],
)
def test_how_sure_the_pick_is(tmp_path, right, rival, tasks, start):
    given = answered(tmp_path, scoring("react", right, tasks) + scoring("rewoo", rival, tasks))
    assert given.headline == "Ship react: it was the most accurate arm."
    assert str(given.confidence).startswith(start)
    assert ("add tasks" in given.next_step.words) == (tasks < 100)


@pytest.mark.parametrize(
    ("right", "tokens", "reason", "level"),
    [
        (300, 430, "it was as accurate as rewoo, and takes 25% of the tokens", "Fairly sure"),
        (304, 430, "it was 1 point less accurate than rewoo, but takes 25% of the", "Fairly sure"),
        (340, 10990, "it was 10 points less accurate than rewoo, but takes 1% of", "A trade-off"),
    ],
)
def test_a_pick_that_wins_on_cost_says_so(tmp_path, right, tokens, reason, level):
    episodes = scoring("react", 300, 400) + scoring("rewoo", right, 400, input_tokens=tokens)
    given = answered(tmp_path, episodes)
    assert given.headline.startswith(f"Ship react: {reason}")
    assert given.confidence.level == level


@pytest.mark.parametrize(("rival", "is_shown"), [(20, False), (39, True)])
@pytest.mark.parametrize(
    ("failure", "said"),
    [
        ({"outcome": "server_error", "correct": None}, "no verdict on 2 planned episodes"),
        ({"correct": False, "flags": ["cut_off"]}, "a reply that was cut off"),
    ],
)
def test_a_warning_is_shown_only_if_it_could_change_the_pick(
    tmp_path, rival, is_shown, failure, said
):
    episodes = scoring("react", 40, 50) + scoring("rewoo", rival, 48)
    episodes += [episode(task, pattern="rewoo", **failure) for task in ("t48", "t49")]
    assert [said in one for one in answered(tmp_path, episodes).warnings] == [True] * is_shown


def losing(pattern, first, last):
    return [lost(f"t{n}", pattern=pattern) for n in range(first, last)]


def test_lost_episodes_that_keep_a_cheap_arm_under_the_floor_are_a_warning(tmp_path):
    episodes = scoring("react", 90, 100, input_tokens=3200) + scoring("rewoo", 79, 92)
    given = answered(tmp_path, episodes + losing("rewoo", 92, 100), floor=0.8)
    assert "no verdict on 8 planned episodes" in given.warnings[0]
    assert given.next_step.words.startswith("Repeat ")


@pytest.mark.parametrize(
    ("rival", "ending"),
    [
        (
            scoring("rewoo", 52, 54, input_tokens=1600) + losing("rewoo", 54, 60),
            "the most accurate arm (counting lost episodes as wrong).",
        ),
        (scoring("rewoo", 54, 60), "as accurate as rewoo, and costs about the same."),
        (scoring("rewoo", 54, 60, output_tokens=None), "the cost of rewoo is not known in full."),
        (
            scoring("rewoo", 30, 30, input_tokens=90_000)
            + [
                episode(f"t{n}", pattern="rewoo", correct=None, unsure=True, input_tokens=90_000)
                for n in range(30, 60)
            ],
            "(leaving out the unsure answers).",
        ),
    ],
)
def test_the_headline_claims_no_more_than_was_measured(tmp_path, rival, ending):
    assert answered(tmp_path, scoring("react", 54, 60) + rival).headline.endswith(ending)


def test_an_upper_bound_is_no_rival(tmp_path):
    episodes = scoring("react", 60, 90) + scoring("rewoo", 9, 90) + scoring("oracle", 88, 90)
    given = answered(tmp_path, episodes, upper_bounds=["oracle"])
    assert str(given.confidence).endswith("no other arm fit to ship is more accurate.")


def test_a_failed_grader_is_not_mended_by_running_again(tmp_path):
    failed = episode("t3", pattern="rewoo", outcome="grader_error", correct=None)
    given = answered(tmp_path, [*scoring("react", 3, 4), *scoring("rewoo", 3, 3), failed])
    assert given.next_step.command.startswith("patternbench rescore ")


def test_a_pick_from_part_of_a_run_is_not_called_sure(tmp_path):
    episodes = scoring("react", 90, 100) + scoring("rewoo", 30, 100)
    planned = manifest_for([*episodes, episode("never run")])
    given = answered(tmp_path, episodes, manifest=planned)
    assert given.confidence.level == "Provisional"


def test_an_open_time_box_is_to_be_repeated(tmp_path):
    episodes = scoring("react", 3, 4) + scoring("rewoo", 2, 4)
    box = time_boxed(episodes, {"s": [f"t{n}" for n in range(9)]})
    assert answered(tmp_path, episodes, manifest=box).next_step.words.startswith("Repeat ")


def test_the_printed_commands_work_and_keep_the_pick(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    episodes = scoring("react", 40, 50) + scoring("rewoo", 41, 50, input_tokens=870)
    write_run(tmp_path / "my run", episodes)
    shown = CliRunner().invoke(cli, ["recommend", "my run", "--cost-weight", "0"]).stdout
    commands = [line.partition("patternbench ")[2] for line in shown.splitlines()]
    failures, details = (CliRunner().invoke(cli, shlex.split(c)).stdout for c in commands if c)
    assert failures.startswith("rewoo: 9 wrong of 50")
    assert "Ship rewoo" in details and "--cost-weight 0" in details


@pytest.mark.parametrize("width", [30, 80, 200])
def test_numbers_are_never_cut(tmp_path, width):
    costly = episode(pattern="長名字" * 12, latency_s=1234.5, input_tokens=1_234_567)
    lines = printed(write_run(tmp_path, [costly]), width).splitlines()
    figures = ["1", "100%", "21-100%", "1,234", "1.0", "1,234,577"]
    assert figures in [line.split()[3:] for line in lines]


def test_the_details_have_failures_and_notes(tmp_path):
    episodes = [episode(outcome="timeout", correct=False, input_tokens=None), lost("t1")]
    run = write_run(tmp_path, episodes, unsupported=["vote changes state"], reuse_worker=True)
    shown, short = printed(run, 200, details=True), printed(run, 200)
    for part in ("1/2", "server error: 1", "Incomplete", "vote changes state", "shared a worker"):
        assert part in shown
        assert part not in short


@pytest.mark.parametrize("details", [False, True])
def test_no_episodes_yet(tmp_path, details):
    run = write_run(tmp_path, [], manifest_for([episode()]))
    assert "no episode has a verdict yet" in printed(run, details=details)


def test_names_stay_text(tmp_path):
    run = write_run(tmp_path, [episode(pattern="[/b]:cat:\x1b[2J", model="[/i]", correct=False)])
    shown = printed(run, 200, details=True)
    assert r"[/b]:cat:\x1b[2J" in shown
    assert "model [/i]" in shown
    assert "\x1b" not in shown


def test_a_pipe_that_is_not_utf8(tmp_path):
    run = write_run(tmp_path, [episode(pattern="模式", flags=["undercounted"])])
    assert ">=110" in printed(run, encoding="cp1252")


def test_the_table_does_without_matplotlib():
    code = "import sys, patternbench.report.terminal; print('matplotlib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
