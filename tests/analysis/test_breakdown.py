import pytest
from made_runs import episode, lost, write_run

from patternbench.analysis import Findings
from patternbench.analysis.breakdown import cause
from patternbench.analysis.load import load_runs
from patternbench.records.episode import Attempt, ModelStep, ToolStep
from patternbench.report.notes import notes


def attempt(number, correct, **fields):
    return Attempt(turn=1, attempt=number, answer="a", correct=correct, **fields)


def tool(name="sql", **fields):
    return ToolStep(tool=name, **fields)


@pytest.mark.parametrize(
    ("expected", "fields"),
    [
        ("wrong answer", {}),
        ("wrong answer", {"steps": [tool(error="bad_arguments"), tool()]}),
        ("wrong answer", {"steps": [tool("x", error="unknown_tool"), tool()]}),
        ("wrong answer", {"tool_calls": 0, "reference_calls": 0}),
        ("never used a tool", {"tool_calls": 0}),
        ("copied an example", {"tool_calls": 0, "flags": ["copied_example"]}),
        ("bad arguments", {"steps": [tool(error="bad_arguments"), tool("other")]}),
        ("loop", {"outcome": "invalid_output", "failure": "loop"}),
        ("loop", {"outcome": "budget_exceeded", "steps": [tool()] * 3}),
        ("out of budget", {"outcome": "timeout", "steps": [tool(attempt=n) for n in (1, 2, 3)]}),
        ("invalid plan", {"outcome": "invalid_output", "steps": [ModelStep(role="replanner")]}),
        ("unusable reply", {"outcome": "invalid_output", "steps": [ModelStep(role="agent")]}),
        ("unresolved label", {"outcome": "invalid_output", "failure": "unresolved_label"}),
        ("overflow", {"outcome": "context_overflow"}),
        ("right answer made wrong", {"attempts": [attempt(1, True), attempt(2, False)]}),
        ("forbidden call", {"failure": "forbidden_call", "attempts": [attempt(1, True)]}),
        (None, {"correct": True}),
    ],
)
def test_causes(expected, fields):
    assert cause(episode(**{"correct": False} | fields)) == expected


def study(path, *episodes, **manifest):
    return Findings(load_runs(write_run(path, list(episodes), **manifest)))


def test_time_tokens_and_the_judge(tmp_path):
    timed = {"load_s": 0.5, "prefill_s": 2, "decode_s": 3, "duration_s": 6.5}
    steps = [
        ModelStep(role="actor", input_tokens=90, output_tokens=10, **timed),
        tool(duration_s=0.25),
        ModelStep(role="judge", input_tokens=20, duration_s=1),
    ]
    attempts = [attempt(1, True, accepted=False), attempt(2, False, accepted=True)]
    replaced = episode(latency_s=99, steps=[ModelStep(role="stale", input_tokens=5)])
    kept = episode(latency_s=8, steps=steps, attempts=attempts, correct=False)
    found = study(tmp_path, replaced, kept, lost("t1")).breakdown
    assert found.seconds.loc["react"].tolist() == [0.5, 2, 3, 0.25, 1, 1.25]
    assert found.tokens_by_role.loc["react"].to_dict() == {"actor": 100, "judge": 20}
    assert found.judge.loc["react"].tolist() == [0, 1, 1, 0]
    assert found.causes.loc["react"].to_dict() == {"right answer made wrong": 1, "server error": 1}


def test_accuracy_under_a_cap(tmp_path):
    second_thoughts = [attempt(1, True, tokens=200, elapsed_s=2), attempt(2, False)]
    found = study(
        tmp_path,
        episode("cheap", input_tokens=90),
        episode("costly", input_tokens=990),
        episode("spoilt", input_tokens=490, correct=False, attempts=second_thoughts),
        episode("unknown", input_tokens=None),
    )
    scores = found.breakdown.under_tokens.loc["react"]
    assert scores[[80, 100, 200, 400, 500, 1000]].tolist() == [0, 0.25, 0.5, 0.5, 0.25, 0.5]
    assert found.breakdown.under_seconds.iloc[0, -1] == found.arms[0].accuracy == 0.75


def test_shapes_average_repeats_within_a_task(tmp_path):
    often = [episode("a", repeat=n, tags=["chain", "zh"]) for n in range(3)]
    found = study(tmp_path, *often, episode("b", correct=False, tags=["chain"]), episode("c"))
    assert found.shapes.accuracy.to_dict() == {"chain": {"react": 0.5}}
    assert found.shapes.tasks.to_dict() == {"chain": {"react": 2}}


def test_pass_at_k(tmp_path):
    [arm] = study(tmp_path, *(episode(repeat=n, correct=n < 2) for n in range(4))).arms
    assert arm.pass_at_k == pytest.approx({1: 1 / 2, 2: 5 / 6, 3: 1, 4: 1})
    assert arm.pass_hat_k == pytest.approx({1: 1 / 2, 2: 1 / 6, 3: 0, 4: 0})


def test_warnings(tmp_path):
    found = study(
        tmp_path,
        *(episode(task, strict=False, flags=["cut_off"], concurrency=4) for task in "ab"),
        *(episode(task, pattern="rewoo", correct=task == "a", strict=True) for task in "ab"),
        models={"m": {"digest": "d", "gpu_share": 0.6}},
    )
    said = " ".join(notes(found))
    for part in ("Too few tasks", "lenient", "cut off", "only 60% of m", "Contended latency: 2"):
        assert part in said


def test_tools_that_run_side_by_side_share_their_time(tmp_path):
    spans = [(0, 3), (1, 1), (2, 2), (5, 1)]
    steps = [tool(start_s=start, duration_s=duration) for start, duration in spans]
    seconds = study(tmp_path, episode(latency_s=6, steps=steps)).breakdown.seconds
    assert seconds.loc["react", ["tools", "other"]].tolist() == [5, 1]


def test_the_recommendation_counts_a_lost_episode_as_wrong_but_not_as_answered(tmp_path):
    best = study(tmp_path, episode(), lost("t1")).recommendation.best
    assert (best.accuracy, best.graded) == (0.5, 1)
    assert (best.outcomes["answered"], best.outcomes["server_error"]) == (1, 1)


def test_accuracy_and_tokens_by_task_length(tmp_path):
    episodes = [
        episode("a", reference_calls=0),
        episode("b", reference_calls=1, correct=False, input_tokens=300),
        episode("c", reference_calls=12, input_tokens=990),
        lost("d", reference_calls=8),
        episode("e", reference_calls=25, flags=["undercounted"]),
        episode("f", reference_calls=13, input_tokens=None),
        episode("no reference", input_tokens=5000),
    ]
    found = Findings(load_runs(write_run(tmp_path, episodes))).lengths
    assert found.accuracy.iloc[0].to_dict() == {"0-1": 0.5, "8-12": 1, "13-18": 1, "19+": 1}
    assert found.tokens.iloc[0].dropna().to_dict() == {"0-1": 210, "8-12": 1000, "19+": 110}
    assert found.lower_bound.iloc[0].tolist() == [False, False, True, True]
