import json

import pandas as pd
import pytest
from made_runs import episode, lost, make_run, manifest_for, write_run

from patternbench.analysis.load import load_runs
from patternbench.errors import InputError
from patternbench.records.manifest import Budget, ModelInfo, Options, SuiteInfo
from patternbench.records.store import read_episodes


def line(task="t1", without=(), **fields):
    fields = episode(task).model_dump() | fields
    return json.dumps({k: v for k, v in fields.items() if k not in without}).encode() + b"\n"


def append(run, data):
    with (run / "episodes.jsonl").open("ab") as file:
        file.write(data)
    return run


def test_frames_agree_with_the_records(tmp_path):
    runs = load_runs(make_run(tmp_path, tasks=3))
    records = list(read_episodes(tmp_path))
    for name in ("task", "pattern", "correct", "latency_s", "input_tokens", "tool_calls"):
        assert runs.episodes[name].tolist() == [getattr(record, name) for record in records]
    assert runs.steps["kind"].tolist() == [s.kind for record in records for s in record.steps]
    summed = runs.steps.groupby("episode")["input_tokens"].sum()
    assert summed.tolist() == runs.episodes["input_tokens"].tolist()
    assert runs.missing == 0


def test_a_later_line_replaces_an_earlier_one_with_its_steps(tmp_path):
    first = lost(steps=[{"kind": "model", "role": "old"}])
    runs = load_runs(
        write_run(tmp_path, [first, episode(steps=[{"kind": "model", "role": "new"}])])
    )
    assert runs.episodes["outcome"].tolist() == ["answered"]
    assert runs.steps["role"].tolist() == ["new"]


@pytest.mark.parametrize("text", ["007", "2026-03-04", "null", "", "true", '台北 "x"\n\0'])
def test_text_stays_text(tmp_path, text):
    row = load_runs(write_run(tmp_path, [episode(text, answer=text, tags=[text])])).episodes.iloc[0]
    assert (row["task"], row["answer"], list(row["tags"])) == (text, text, [text])


def test_unknown_stays_unknown(tmp_path):
    row = load_runs(write_run(tmp_path, [lost()])).episodes.iloc[0]
    assert all(pd.isna(row[name]) for name in ("correct", "input_tokens", "answer", "group"))


def test_a_line_torn_anywhere_is_passed_over(tmp_path):
    whole = episode("t1", answer="台北").model_dump_json().encode()
    for cut in (1, 40, whole.index("台".encode()) + 1, len(whole) - 1):
        run = append(write_run(tmp_path / str(cut), [episode()]), whole[:cut])
        runs = load_runs(run)
        assert runs.episodes["task"].tolist() == ["t0"]
        assert runs.steps.empty
    assert len(load_runs(append(run, whole[-1:])).episodes) == 2


@pytest.mark.parametrize("after", [b"", line("t2")], ids=["last", "inner"])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (line()[:50] + b"\n", "not valid JSON"),
        (line()[:-1] + line(), "not valid JSON"),
        (b"\0\0\0\n", "not valid JSON"),
        (b"[1]\n", "valid dictionary"),
        (b"null\n", "valid dictionary"),
        (line(schema=2), "newer patternbench"),
        (line(without=["correct"]), "correct"),
        (line(input_tokens="many"), "input_tokens"),
        (line(input_tokens=-1), "sign"),
        (line(latency_s=float("nan")), "wrong type"),
        (line(outcome="fine"), "outcome"),
        (line(suite=None), "suite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_named_by_file_and_line(tmp_path, damage, cause, after):
    append(write_run(tmp_path, [episode()]), b"\n" + damage + after)
    with pytest.raises(InputError, match=rf"episodes\.jsonl, line 3: .*{cause}"):
        load_runs(tmp_path)


def test_missing_fields_take_defaults_and_unknown_ones_are_ignored(tmp_path):
    bare = line(without=["repeat", "tags", "question", "steps", "schema"], later={"a": 1})
    row = load_runs(append(write_run(tmp_path, []), bare)).episodes.iloc[0]
    assert (row["repeat"], list(row["tags"]), row["question"]) == (0, [], "")


@pytest.mark.parametrize("name", ["a*", "a?", "[ab]", 'it\'s "x"', "結果 一", "task=9", "{a,b}"])
def test_any_folder_name(tmp_path, name):
    for decoy in ("a", "ab"):
        write_run(tmp_path / decoy, [episode("decoy")])
    assert load_runs(write_run(tmp_path / name, [episode()])).episodes["task"].tolist() == ["t0"]


def test_a_run_with_no_episodes_yet(tmp_path):
    write_run(tmp_path, [], manifest_for([episode("a"), episode("b")]))
    assert load_runs(tmp_path).missing == 2
    (tmp_path / "episodes.jsonl").unlink()
    runs = load_runs(tmp_path)
    assert (len(runs.episodes), len(runs.steps), runs.missing) == (0, 0, 2)


def test_arms_are_sorted_by_model_and_then_as_they_were_planned(tmp_path):
    planned = [episode(pattern=p, model=m) for m in "ba" for p in ("rewoo", "mine", "direct")]
    first = write_run(tmp_path / "first", planned[::-1], manifest_for(planned))
    second = write_run(tmp_path / "second", [episode(pattern="act", model="a")])
    assert load_runs(first, second).arms["arm"].tolist() == [
        *("rewoo · a", "mine · a", "direct · a", "act · a"),
        *("rewoo · b", "mine · b", "direct · b"),
    ]


def test_an_episode_in_two_runs_counts_once_and_a_verdict_wins(tmp_path):
    a = write_run(tmp_path / "a", [episode("t0"), episode("t1"), lost("t2")])
    b = write_run(tmp_path / "b", [lost("t0"), episode("t1", correct=False)])
    runs = load_runs([a, str(b)])
    verdicts = runs.episodes.set_index("task")["correct"].dropna().to_dict()
    assert (verdicts, len(runs.episodes), runs.missing) == ({"t0": True, "t1": False}, 3, 1)


@pytest.mark.parametrize(
    ("change", "label"),
    [
        ({"options": Options(temperature=0.7)}, "react (temperature 0.7)"),
        ({"reuse_worker": True}, "react (reuse_worker True)"),
        ({"budget": Budget(tokens=5)}, "react (budget.tokens 5)"),
        ({"models": {"m": ModelInfo(digest="d2")}}, "react (digest d2)"),
        ({"patterns": {"react": {"react.py": "p2"}}}, "react (code "),
    ],
)
def test_arms_whose_settings_differ_are_not_pooled(tmp_path, change, label):
    a, b = write_run(tmp_path / "a", [episode()]), write_run(tmp_path / "b", [episode()], **change)
    first, second = load_runs(a, b).episodes["arm"]
    assert first != second
    assert second.startswith(label)


@pytest.mark.parametrize(
    "suite",
    [
        SuiteInfo(parts={}, tasks={"t0": "edited"}),
        SuiteInfo(parts={"marks.csv": "edited"}, tasks={"t0": "hash of t0"}),
    ],
)
def test_an_edited_task_is_another_task(tmp_path, suite):
    a = write_run(tmp_path / "a", [episode()])
    b = write_run(tmp_path / "b", [episode()], suites={"s": suite})
    assert load_runs(a, b).episodes["task_hash"].nunique() == 2


def test_a_file_saved_again_by_another_program(tmp_path):
    saved = line(input_tokens=100.0).replace(b"\n", b"\r\n") + line("t2")
    runs = load_runs(append(write_run(tmp_path, []), b"\xef\xbb\xbf" + saved + b"\n  \n"))
    assert runs.episodes["input_tokens"].tolist() == [100, 100]


def test_each_arm_keeps_the_role_models_of_its_own_run(tmp_path):
    models = {name: {"digest": name} for name in ("m", "big", "small")}
    runs = [
        write_run(tmp_path / name, [episode()], models=models, roles={"react": {"agent": name}})
        for name in ("big", "small")
    ]
    assert load_runs(runs).arms["role_models"].tolist() == [{"agent": "big"}, {"agent": "small"}]
