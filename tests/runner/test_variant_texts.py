"""Tuning by hand: a variant's texts, editing one, and `show --failed`."""

import json
from pathlib import Path

import pytest
from bench import call, script
from click.testing import CliRunner

import patternbench
from patternbench.cli import cli
from patternbench.errors import InputError
from patternbench.records.store import latest_episodes


def example(question, tool="add", answer="3"):
    made = {"tool": tool, "arguments": {"a": 1, "b": 2}, "result": answer}
    return json.dumps({"question": question, "calls": [made], "answer": answer}) + "\n"


@pytest.fixture
def files(bench):
    Path("own").mkdir()
    texts = {
        "policy.md": "Be terse.",
        "policy-2.md": "Be kind.",
        "add.md": "Sum two whole numbers.",
        "examples.jsonl": example("Total one and two."),
        "pool.jsonl": example("What is 41 plus 2?", answer="43") + example("Where is Oslo?"),
        "bench.toml": 'instructions = "policy.md"\n[variants.clearer]\npattern = "react"\n'
        'instructions = "policy-2.md"\nexamples = "examples.jsonl"\n'
        'similar_examples = "pool.jsonl"\ntool_descriptions = { add = "add.md" }\n',
    }
    for name, text in texts.items():
        Path("own", name).write_text(text)
    return {"config": "own/bench.toml", "patterns": ["react", "clearer"]}


def test_a_variant_is_sent_its_own_texts_and_ships_them(bench, files):
    bench.run(**files)
    plain, own = (json.dumps(bench.server.requests[n]) for n in (0, -1))
    for text in "Do sums.\\nBe kind.", "Sum two whole", "Total one and two.", "41 plus 2":
        assert text in own
        assert text not in plain
    assert "Be terse." in plain
    assert "Be terse." not in own
    assert "Oslo" not in own
    assert "41 plus 2" not in json.dumps(bench.server.prefixes)

    measured = bench.server.requests[-1]
    with patternbench.agent("clearer", config=bench.out) as agent:
        agent.invoke("What is 40 plus 2?")
    shipped = bench.server.requests[-1]
    assert (shipped["messages"], shipped["tools"]) == (measured["messages"], measured["tools"])


def test_editing_a_variant_reruns_only_it_and_keeps_the_old_version(bench, files):
    bench.run(**files)
    for number, text in enumerate(["Add.", "Add up."], 1):
        Path("own/add.md").write_text(text)
        bench.server.requests.clear()
        bench.run(**files)
        described = [body["tools"][0]["function"]["description"] for body in bench.server.requests]
        assert described == [text, text]
        assert f"Its old episodes are now clearer@{number}" in bench.console.export_text()
    runs = patternbench.load_runs(bench.out)
    assert sorted(runs.episodes["arm"]) == ["clearer", "clearer@1", "clearer@2", "react"]
    assert not runs.missing
    with patternbench.agent("clearer@2", config=bench.out) as agent:
        agent.invoke("What is 40 plus 2?")
    assert bench.server.requests[-1]["tools"][0]["function"]["description"] == "Add."


def test_a_refused_run_renames_nothing(bench, files):
    bench.run(**files)
    Path("own/add.md").write_text("Add.")
    with pytest.raises(InputError, match="seed was 0"):
        bench.run(**files, seed=1)
    assert {record.pattern for record in latest_episodes(bench.out)} == {"react", "clearer"}


def test_a_task_that_an_example_answers_is_left_out_for_that_arm(bench, files):
    Path("own/pool.jsonl").write_text(example("what is 40 plus 2", answer="42"))
    assert [record.pattern for record in bench.run(**files)] == ["react"]
    assert "that its examples answer" in bench.console.export_text()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("examples.jsonl", example("Q?") + "\n{oops", r"examples.jsonl, line 3: Invalid JSON"),
        ("examples.jsonl", '{"question": "Q?"}', "line 1: answer: Field required"),
        ("examples.jsonl", "\n", "no examples"),
        ("pool.jsonl", example("Q?", tool="plus"), "unknown tool 'plus'"),
        ("add.md", " \n", "add.md: the file is empty"),
        (
            "bench.toml",
            '[variants.clearer]\npattern = "react"\ntool_descriptions = { plus = "add.md" }',
            "no tool is named 'plus'",
        ),
    ],
)
def test_bad_texts_are_refused(bench, files, name, text, cause):
    Path("own", name).write_text(text)
    with pytest.raises(InputError, match=cause):
        bench.run(**files)


def test_show_failed_names_the_step_that_left_the_reference(bench):
    sums = [{"tool": "add", "arguments": {"a": a, "b": 1}} for a in (40, 41)]
    bench.tasks(4, reference=sums)
    first, second, other = (call("add", a=a, b=1) for a in (40, 41, 7))
    bench.run(script(first, other, "8", first, "41", second, first, "43", first, second, "42"))
    printed = CliRunner().invoke(cli, ["show", str(bench.out), "--failed", "-p", "react"]).stdout
    assert "react: 3 wrong of 4 episodes\n  wrong answer: 3\n" in printed
    assert "Step 4 called add(a=7, b=1), where the reference has add(a=41, b=1)." in printed
    assert "It ended after step 3, without calling add(a=41, b=1)." in printed
    assert "It made the reference's calls, and no others.\n      Answered '43'." in printed
