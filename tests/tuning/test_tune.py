"""`tune` through the command, on scripted models."""

import csv
import json
import re
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner
from fake_ollama import FakeOllama, reply

import patternbench
from patternbench.cli import cli
from patternbench.job.patterns import Pattern
from patternbench.records.store import latest_episodes, read_manifest
from patternbench.runner.judging import Judging
from patternbench.tuning import state, teacher
from patternbench.tuning.trials import Trials

KINDS = {"shelf": "On which shelf do we keep part {}?", "bin": "零件 {} 放在哪一个箱子里？"}
TOOLS = '''
def find(place: str, part: int) -> int:
    """Find a part."""
    return 7 * part + len(place)
'''
PARTS = range(100, 140)
SCRIPTED = {"fake": ["completion", "tools"], "big": ["completion", "tools"]}


def row(part, **fields):
    place = list(KINDS)[part % 2]
    asked = {"id": f"p{part}", "question": KINDS[place].format(part)}
    return asked | {"answer": str(7 * part + len(place))} | fields


def write(rows, name="parts.csv"):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def model(knows):
    """It names the right place only if `knows(body, part, place)`."""

    def chat(body):
        last = body["messages"][-1]
        if last["role"] == "tool":
            return reply(f"Answer: {last['content']}")
        part = int(re.findall(r"\d{3}", last["content"])[-1])
        place = list(KINDS)[part % 2]
        named = place if knows(body, part, place) else "cupboard"
        return reply("Find it.", [("find", {"place": named, "part": part})])

    return chat


def learns(body, part, place):
    """Unaided it knows a third of the parts, and it copies an example of the same kind."""
    calls = (call for message in body["messages"] for call in message.get("tool_calls", []))
    return part % 3 == 0 or any(c["function"]["arguments"]["place"] == place for c in calls)


@pytest.fixture
def tune(bench):
    Path("my_tools.py").write_text(TOOLS)
    write([row(part) for part in PARTS])
    bench.server.chat = model(learns)
    bench.server.models = {f"{name}:latest": can for name, can in SCRIPTED.items()}

    def invoke(*flags, suite="parts.csv", code=0, protocol="native"):
        given = ["-s", suite, "--tools", "my_tools.py", "-p", "react", "--protocol", protocol]
        server = ["-m", "fake", "--host", bench.server.url, "--no-checkup", "--reuse-worker"]
        result = CliRunner().invoke(cli, ["tune", *given, *server, *flags], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return invoke


def follow(*words):
    result = CliRunner().invoke(cli, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def sent(bodies):
    return json.dumps(bodies, ensure_ascii=False)


def test_it_finds_a_gain_that_ships_and_is_gated(bench, tune):
    before = {path: path.read_bytes() for path in map(Path, ["parts.csv", "my_tools.py"])}
    found = json.loads(tune("--json").stdout)
    [arm] = found["arms"]
    assert (arm["pattern"], arm["tuned"]) == ("react", 1)
    assert 0 < arm["gain_low"] < arm["tuned"] - arm["untuned"] <= arm["gain_high"]
    assert before == {path: path.read_bytes() for path in before}
    assert "gain shown (+" in Path("tuned/parts/report/report.md").read_text("utf-8")

    held = [row(int(task[1:])) for task in found["holdout"]]
    calls = sum(record.model_calls for record in latest_episodes(Path("tuned/parts/holdout")))
    tuning, measuring = bench.server.requests[:-calls], bench.server.requests[-calls:]
    assert len(held) == 20
    assert tuning
    for task in held:
        assert task["question"] not in sent(tuning)
        assert f'{task["answer"]}"' not in sent(tuning)
        # Nor is one ever an example for another.
        assert f"Example:\\n{task['question']}" not in sent(measuring)

    with patternbench.agent(config=found["config"]) as agent:
        assert agent.invoke(held[0]["question"]).value == held[0]["answer"]
    assert bench.server.requests[-1]["messages"] in [body["messages"] for body in measuring]

    config = "--config", "tuned/parts/bench.toml"
    follow("record", "ci/recording", *config)
    recorded = list(latest_episodes(Path("ci/recording")))
    assert {(record.pattern, record.correct) for record in recorded} == {("react-tuned", True)}
    assert len(held) < len(recorded) < len(PARTS)
    follow("run", "--replay", "ci/recording", "--out", "runs/ci", *config)
    follow("gate", "runs/ci", "--baseline", "ci/baseline.json", *config)


def test_a_model_that_ignores_its_prompt_shows_no_gain_and_looks_are_counted(bench, tune):
    bench.server.chat = model(lambda body, part, place: part % 3 == 0)
    printed = tune("--details").stdout
    assert "no gain shown for react" in printed
    assert "This is look 1 " in printed
    assert tomllib.loads(Path("tuned/parts/bench.toml").read_text())["patterns"] == ["react"]
    held = {record.task for record in latest_episodes(Path("tuned/parts/holdout"))}

    write([row(part) for part in range(100, 150)], "renamed.csv")
    again = json.loads(tune("--json", "--seed", "5", suite="renamed.csv").stdout)
    assert again["look"] == 2
    assert {task for task in again["holdout"] if int(task[1:]) in PARTS} == held
    assert (again["arms"][0]["gain_low"], again["arms"][0]["gain_high"]) == (0, 0)


def test_it_continues_after_a_lost_server_with_no_episode_run_twice(bench, tune):
    answer = bench.server.chat
    bench.server.chat = lambda body: (503, "down") if bench.server.requests[26:] else answer(body)
    with pytest.raises(patternbench.errors.IncompleteError, match="same command continues"):
        tune()
    done = bench.server.requests[:26]
    bench.server.chat, bench.server.requests = answer, []
    result = tune("--json")
    assert "Continuing in tuned/parts," in result.stderr
    assert json.loads(result.stdout)["look"] == 1
    assert json.loads(result.stdout)["arms"][0]["tuned"] == 1
    assert not [body for body in done if body in bench.server.requests]


def test_references_give_examples_and_a_dev_split_is_used(bench, tune):
    def with_reference(part):
        call = {"tool": "find", "arguments": {"place": list(KINDS)[part % 2], "part": part}}
        return row(part, reference=[call], split="dev" if part < 112 else "test")

    lines = (json.dumps(with_reference(part)) + "\n" for part in range(100, 124))
    Path("parts.jsonl").write_text("".join(lines))
    bench.server.chat = model(lambda body, part, place: learns(body, 1, place))
    found = json.loads(tune("--json", suite="parts.jsonl").stdout)
    assert sorted(found["holdout"]) == [f"p{part}" for part in range(112, 124)]
    assert (found["arms"][0]["untuned"], found["arms"][0]["tuned"]) == (0, 1)
    [path, *_] = Path("tuned/parts/react-tuned").glob("*.jsonl")
    example = json.loads(path.read_text("utf-8").splitlines()[0])
    assert example["calls"][0]["result"] == example["answer"]
    assert not example["calls"][0].get("thought")


def test_a_teacher_rewrites_from_training_failures_only(bench, tune):
    def knows(body, part, place):
        return body["model"] == "big" or "shelf or bin" in sent(body["tools"])

    def chat(body):
        if body["messages"][0]["content"] != teacher.PROMPT:
            return model(knows)(body)
        change = {"role_or_tool": "find", "new_text": "The place is shelf or bin."}
        return reply(json.dumps({"mistake": "It names a cupboard.", "changes": [change]}))

    bench.server.chat = chat
    found = json.loads(tune("--json", "--teacher", "big").stdout)
    assert (found["arms"][0]["untuned"], found["arms"][0]["tuned"]) == (0, 1)
    assert found["arms"][0]["changes"] == ["the teacher's text for find"]
    assert "shelf or bin" in Path("tuned/parts/react-tuned/find.tool.md").read_text()
    assert "shelf or bin" in Path(found["config"]).read_text("utf-8")
    taught = sent([body for body in bench.server.requests if body["model"] == "big"])
    searched = list(latest_episodes(Path("tuned/parts/search")))
    validation = {record.question for record in searched if record.pattern != "react"}
    held = {row(int(task[1:]))["question"] for task in found["holdout"]}
    assert "cupboard" in taught
    assert not [question for question in validation | held if question in taught]


def test_it_tries_other_protocols(bench, tune):
    def chat(body):
        said = body["messages"][-1]["content"]
        if body.get("tools") or not body.get("format"):
            return reply("Answer: 1")
        return reply(json.dumps({"answer": row(int(re.findall(r"\d{3}", said)[-1]))["answer"]}))

    bench.server.chat = chat
    found = json.loads(tune("--json", protocol="auto").stdout)
    assert found["arms"][0]["changes"] == ["protocol json"]
    assert tomllib.loads(Path(found["config"]).read_text("utf-8"))["protocol"] == "json"


def test_patterns_get_equal_time_and_the_holdout_its_share(bench, tune, monkeypatch):
    def chat(body):
        clock.now += 10
        return answer(body)

    class clock:
        now = 0
        monotonic = staticmethod(lambda: clock.now)

    answer, bench.server.chat = bench.server.chat, chat
    monkeypatch.setattr(state, "time", clock)
    given = []
    run = Trials.run

    def seen(self, pattern, tasks, seconds, *rest):
        given.append((pattern.name, seconds))
        return run(self, pattern, tasks, seconds, *rest)

    monkeypatch.setattr(Trials, "run", seen)
    found = json.loads(tune("--json", "-p", "act", "--time", "20m").stdout)
    first = dict(reversed(given))
    assert first["react"] == first["act"] == pytest.approx(1200 * 0.55 / 2 / 4)
    assert [arm["out_of_time"] for arm in found["arms"]] == [True, True]
    assert [arm["candidates"] for arm in found["arms"]] == [0, 0]


def test_a_judge_decides_between_candidates_also_after_a_kill(bench, tune, monkeypatch):
    def judge(body):
        case = sent(body["messages"][-1])
        part = int(re.findall(r"(?:part|零件) (\d{3})", case)[0])
        return reply(json.dumps({"reason": "r", "correct": str(7 * part + 8) not in case}))

    def knows(body, part, place):
        """Unaided it fails the first four that it meets, which a candidate then meets first."""
        seen.setdefault(part, len(seen))
        return seen[part] >= 4 or any(message.get("tool_calls") for message in body["messages"])

    async def killed(*arguments, **named):
        raise KeyboardInterrupt

    seen, bench.server.chat = {}, model(knows)
    with FakeOllama(judge, {"wise": ["completion"]}) as server:
        flags = "--grader", "judge", "--judge", "wise", "--judge-host", server.url
        with monkeypatch.context() as patch:
            patch.setattr(Judging, "run", killed)
            tune(*flags, code=1)
        said = tune(*flags).stderr
    assert "react: 6 of 10 right." in said
    assert "react: 10 of 10 right: kept." in said


def test_the_student_is_unloaded_before_the_judge_is_asked(bench, tune):
    def judge(body):
        unloaded.append(len(bench.server.unloads))
        return reply(json.dumps({"reason": "r", "correct": True}))

    unloaded = []
    with FakeOllama(judge, {"wise": ["completion"]}) as server:
        tune("--grader", "judge", "--judge", "wise", "--judge-host", server.url)
    assert unloaded[0] > 0


def test_a_task_that_a_candidate_cannot_run_does_not_end_the_search(bench, tune, monkeypatch):
    def cannot_run(self, task, suite):
        is_barred = "+" in self.name and barred.setdefault("task", task.id) == task.id
        return "that its examples answer" if is_barred else None

    barred = {}
    monkeypatch.setattr(Pattern, "cannot_run", cannot_run)
    [arm] = json.loads(tune("--json").stdout)["arms"]
    assert barred
    assert not arm["out_of_time"]


def test_a_variant_edited_after_a_look_is_not_measured_on_it(bench, tune):
    def chat(body):
        if Path("tuned/parts/holdout").exists():
            lost[:] = lost or [body["messages"][-1]]
        return (503, "down") if body["messages"][-1] in lost else answer(body)

    lost, answer, bench.server.chat = [], bench.server.chat, chat
    with pytest.raises(patternbench.errors.IncompleteError):
        tune()
    examples = Path("tuned/parts/react-tuned/examples.jsonl")
    examples.write_text(examples.read_text("utf-8").replace("Find it.", "Look."), "utf-8")
    bench.server.chat = answer
    with pytest.raises(patternbench.errors.InputError, match="edited after the holdout"):
        tune()
    examples.parent.rename("kept")
    assert "This is look 1 " in tune("--details").stdout


def test_an_unfinished_tuning_is_continued_though_a_later_folder_is_finished(bench):
    wanted = Path("tuned/parts")
    with state.open_state(wanted, "a"), state.open_state(wanted, "b") as (later, other):
        other.finished = True
        other.save(later)
    for conditions, name in ("a", "parts"), ("b", "parts-3"):
        with state.open_state(wanted, conditions) as (folder, _):
            assert folder.name == name


def test_a_failing_tool_and_a_judge_that_competes_are_each_named(bench, tune):
    def chat(body):
        if body["messages"][0]["content"].startswith("You grade"):
            return reply('{"reason": "r", "correct": false}')
        return answer(body)

    write([row(part) for part in range(100, 120)])
    Path("my_tools.py").write_text(TOOLS.replace("return 7 * part + len(place)", "raise OSError"))
    answer, bench.server.chat = bench.server.chat, chat
    searching = tune("--judge", "fake").stderr.partition("Measuring on the holdout")[0]
    assert searching.count("find failed on all") == 1
    holdout = read_manifest(Path("tuned/parts/holdout"))
    assert "the judge is also a contestant" in holdout.judge_warning


def test_a_clone_tunes_again_and_no_example_shows_a_graders_rule(bench, tune):
    rules = (row(part, grader="regex") for part in range(100, 124))
    write([one | {"answer": rf"\b{one['answer']}\b"} for one in rules])
    Path("tuned/parts").mkdir(parents=True)
    Path("tuned/parts/bench.toml").touch()
    tune()
    lines = Path("tuned/parts-2/react-tuned/examples.jsonl").read_text("utf-8").splitlines()
    assert {json.loads(line)["answer"].isdigit() for line in lines} == {True}


def test_no_key_is_written_and_the_settings_load(bench, tune):
    write([row(part) for part in range(100, 120)])
    Path("react").mkdir()
    Path("mine.py").write_text(
        "async def solve(question, episode, *, api_key: str = '', depth=0):\n    return '1'\n"
    )
    key = "sk-abcdefghij0123456789"
    Path("bench.toml").write_text(
        f'[variants.v]\npattern = "mine.py"\nsettings = {{ api_key = "{key}", depth = 2 }}\n'
    )
    result = tune("--configurable", f"api_key={key}", "-p", "v", "--out", "tuned")
    assert "Give configurable and variants.v.settings.api_key again" in result.stdout
    variants = tomllib.loads(Path("tuned/bench.toml").read_text())["variants"]
    assert variants["v"] == {"pattern": "../mine.py", "settings": {"depth": 2}}
    assert variants["react-tuned"]["pattern"] == "react"
    files = [path for path in Path("tuned").rglob("*") if path.is_file()]
    assert not [path for path in files if b"abcdefghij0123456789" in path.read_bytes()]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--limit", "12"], "12 in 12 independent groups, and tune needs 20"),
        (["-m", "big"], "one --model"),
        (["-s", "orders"], "one suite"),
        (["--race"], "--race"),
        (["--teacher-host", "box"], "--teacher"),
        (["--out", "sums"], "holds other files"),
        (["-p", "reflexion-oracle"], "cannot be shipped"),
    ],
)
def test_refusals_call_no_model(bench, tune, flags, cause):
    with pytest.raises(patternbench.errors.InputError, match=re.escape(cause)):
        tune(*flags)
    assert not bench.server.requests


def test_a_dry_run_shows_the_split_and_stores_nothing(bench, tune):
    assert "10 for training, 10 for validation and 20 held out" in tune("--dry-run").stdout
    assert not Path("tuned").exists()
