import pytest
from bench import call, competent, script
from fake_ollama import reply

from patternbench.errors import IncompleteError, InputError
from patternbench.records.episode import COLD
from patternbench.records.settings import Settings
from patternbench.records.store import open_run, read_manifest

TIMES = {"latency_s": True, "flags": True, "steps": {"__all__": {"start_s", "duration_s"}}}
TIMES["attempts"] = {"__all__": {"elapsed_s"}}


def replay(bench, **settings):
    """With the server named, so that a request that fell through to it would be seen."""
    bench.server.requests.clear()
    unsaid = {"replay": bench.out, "out": bench.folder / "again", "patterns": Settings().patterns}
    records = bench.run(**unsaid | settings)
    assert bench.server.requests == []
    return records


def assert_reproduced(bench, recorded, **settings):
    again = replay(bench, **settings)
    assert [r.model_dump(exclude=TIMES) for r in again] == [
        r.model_dump(exclude=TIMES) for r in recorded
    ]
    for old, new in zip(recorded, again, strict=True):
        assert new.flags == [*old.flags, "replayed"]
        times = [[s.duration_s for s in r.steps if s.kind == "model"] for r in (old, new)]
        assert times[0] == times[1]
    return again


def test_every_pattern_and_protocol_is_reproduced(bench):
    bench.tasks(3, follow_ups=["And again?"])
    chosen = {"patterns": Settings().patterns, "protocols": ["native", "json", "text"]}
    recorded = bench.run(**chosen, limit=2, seed=7, temperature=0.3, repeats=2, reuse_worker=True)
    assert_reproduced(bench, recorded, reuse_worker=True)
    assert bench.result.problem is None
    assert read_manifest(bench.result.folder).replay_of == "run"


def test_generated_ids_do_not_matter(bench):
    agent = bench.pattern("""
        from langchain.agents import create_agent
        async def solve(question, episode):
            agent = create_agent(episode.model, episode.tools)
            result = await agent.ainvoke({"messages": question})
            return result["messages"][-1].text
    """)
    assert_reproduced(bench, bench.run(patterns=agent))


@pytest.mark.parametrize(
    "replies",
    [
        [(400, "exceeds the context length")],
        [(500, "error parsing tool call"), "42"],
        [reply("so so so", done=False, eval_count=None, prompt_eval_count=None)],
        [reply("cut", done_reason="length")],
        [call("misbehave", how="raise"), (500, "runner died")],
    ],
)
def test_recorded_errors_are_reproduced(bench, replies):
    assert_reproduced(bench, bench.run(script(*replies)))


@pytest.mark.parametrize("pattern", ["react", "reflexion"])
def test_a_time_out_in_the_model_is_reproduced(bench, pattern):
    def stall(body):
        if body.get("format") or (pattern == "react" and len(bench.server.requests) == 2):
            bench.server.closing.wait()
        return competent(body)

    recorded = bench.run(stall, patterns=pattern, timeout=2)
    assert recorded[0].steps[-1].error == "abandoned"
    assert_reproduced(bench, recorded)


def test_a_time_out_in_a_tool_is_reproduced(bench):
    [again] = assert_reproduced(bench, bench.run(script(call("misbehave", how="hang")), timeout=1))
    assert again.outcome == "timeout"


def test_tools_and_graders_run_for_real_every_time(bench):
    bench.run()
    assert [record.correct for record in replay(bench)] == [True]
    bench.tasks(1, answer="43")
    assert [record.correct for record in replay(bench)] == [False]
    tools = bench.suite / "tools.py"
    tools.write_text(tools.read_text().replace("a + b", "a - b"))
    [record] = replay(bench)
    assert (record.correct, record.outcome) == (None, "unrecorded")
    assert "In react on sums/t0, model call 2 (agent) differs" in bench.result.problem
    assert "\n-[tool] 42\n+[tool] 38" in bench.result.problem


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("suite.toml", "Do sums.", "Do maths.", "-Do sums.\n+Do maths."),
        ("tools.py", "Add two", "Sum two", "Changed since the recording: suite sums: "),
        ("tasks.jsonl", '"t0"', '"t9"', "sums/t9, this episode was not recorded"),
    ],
)
def test_what_was_not_recorded_is_shown(bench, file, old, new, words):
    bench.run()
    (bench.suite / file).write_text((bench.suite / file).read_text().replace(old, new))
    replay(bench)
    assert words in bench.result.problem


def test_a_clock_may_move_and_nothing_else(bench):
    tools = bench.suite / "tools.py"
    stamped = """f"{a + b} at {__import__('datetime').datetime.now()}, due 2020-01-05" """
    tools.write_text(tools.read_text().replace("a + b", stamped))
    bench.run()
    [record] = replay(bench)
    assert (record.correct, record.flags) == (True, ["clock_moved", "replayed"])
    tools.write_text(tools.read_text().replace("01-05", "01-06"))
    assert replay(bench)[0].correct is None
    assert "due 2020-01-06" in bench.result.problem


def test_a_replay_that_cannot_start_leaves_no_older_one(bench):
    bench.run()
    replay(bench)
    (bench.suite / "tools.py").write_text("(")
    with pytest.raises(InputError):
        replay(bench)
    assert bench.records() == []


def test_a_fixed_hang_is_not_replayed_as_a_time_out(bench):
    bench.run(script(call("misbehave", how="hang")), timeout=2)
    tools = bench.suite / "tools.py"
    tools.write_text(tools.read_text().replace("time.sleep(3600)", "return 'ok'"))
    assert replay(bench)[0].outcome == "unrecorded"


def test_a_tighter_budget_applies(bench):
    bench.run()
    assert replay(bench, budget={"model_calls": 1})[0].outcome == "budget_exceeded"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"temperature": 0.5}, "temperature 0.0, and it is now 0.5"),
        (
            {"patterns": "rewoo"},
            "no recording of the pattern 'rewoo'. Record .* --pattern .*: react.$",
        ),
        ({"models": "other"}, "no recording of the model 'other'"),
    ],
)
def test_other_arms_and_options_need_a_live_run(bench, settings, words):
    bench.run()
    with pytest.raises(IncompleteError, match=words):
        replay(bench, **settings)


def test_a_time_box_is_replayed_once_it_has_met_all_its_tasks(bench):
    bench.tasks(2)
    first, second = bench.run()
    manifest = read_manifest(bench.out)
    manifest.plans[0].time_boxed, first.flags = True, [COLD]
    with open_run(bench.out) as writer:
        writer.write_manifest(manifest)
        writer.clear()
        writer.append(first)
        with pytest.raises(InputError, match=r"1 of 2 tasks\. The same command adds more"):
            replay(bench)
        writer.append(second)
    assert_reproduced(bench, [first, second])


def test_live_and_replayed_episodes_never_share_a_folder(bench):
    bench.run()
    bench.run(out="live")
    replay(bench)
    for out in (bench.out, "live"):
        with pytest.raises(InputError, match="another --out"):
            replay(bench, out=out)
    with pytest.raises(InputError, match="holds a replay"):
        bench.run(out="again")
