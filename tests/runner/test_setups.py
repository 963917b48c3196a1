"""Variants' options and prompts, instructions, documents, the dry run, `record` and `init --ci`."""

import json
import runpy
import shutil
from pathlib import Path

import pytest
from bench import call, competent, script
from click.testing import CliRunner
from fake_ollama import reply
from fake_openai import FakeOpenAI
from items import TOOL, colours, item_of, looker
from made_runs import episode, write_run

from patternbench import load_runs
from patternbench.analysis import Findings
from patternbench.cli import cli
from patternbench.errors import IncompleteError, InputError
from patternbench.gate import gate
from patternbench.job.pattern_code import PatternCode, builtin_patterns
from patternbench.job.patterns import find_pattern
from patternbench.records.recording import recording_hash
from patternbench.records.store import read_episodes
from patternbench.report.notes import notes
from patternbench.tools.documents import Documents


def command(*words):
    result = CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_options_are_an_arm(bench):
    bench.server.models["fake:latest"].append("thinking")
    variants = {"deep": {"pattern": "direct", "options": {"think": True, "num_ctx": 16384}}}
    bench.run(script("42"), patterns=["direct", "deep"], variants=variants)
    sent = [
        (b["think"], b["options"]["num_ctx"], b["options"]["num_predict"])
        for b in bench.server.requests
    ]
    assert sent == [(False, 8192, 4096), (True, 16384, 4096)]
    findings = Findings(load_runs(bench.out))
    assert len(findings.comparisons) == 1
    assert "deep differs from the run's set-up: it sets num_ctx 16384 and think True." in notes(
        findings
    )
    variants["deep"]["options"]["think"] = False
    records = bench.run(
        replay=bench.out,
        out="again",
        patterns=["deep"],
        variants=variants,
        options={"num_predict": 4096},
    )
    assert records[0].outcome == "unrecorded"


@pytest.mark.parametrize("name", builtin_patterns())
def test_every_roles_printed_prompt_changes_nothing_and_an_edit_arrives(bench, name):
    def model(body):
        # Each critic objects, so that every role gets its turn.
        if body["messages"][0]["content"].startswith("Check"):
            return reply('{"reason": "No.", "correct": false}')
        return competent(body)

    roles = find_pattern(PatternCode(name)).templates
    bench.run(model, patterns=name)
    plain = [body["messages"] for body in bench.server.requests]
    for ending in ("", "Extra {line}."):
        for role in roles:
            Path(f"{role}.md").write_text(command("prompt", name, role) + ending)
        variants = {"mine": {"pattern": name, "prompts": {role: f"{role}.md" for role in roles}}}
        bench.server.requests.clear()
        bench.run(patterns="mine", variants=variants, out=f"run{len(ending)}")
        sent = [body["messages"] for body in bench.server.requests]
        assert all(ending in m[0]["content"] for m in sent) if ending else sent == plain


def test_a_prompt_keeps_the_instructions_and_must_have_the_tools(bench):
    Path("p.md").write_text("Be careful.")
    variants = {"mine": {"pattern": "react", "prompts": {"agent": "p.md"}}}
    bench.run(patterns="mine", variants=variants)
    assert bench.prompt().startswith("Be careful.\nDo sums.\nEnd your reply")
    variants = {"mine": {"pattern": "rewoo", "prompts": {"planner": "p.md"}}}
    with pytest.raises(InputError, match=r"variants\.mine: p\.md: it lacks \{tools\}"):
        bench.run(patterns="mine", variants=variants)


OWN_PROMPTS = {
    "asked for": ("{who}: {'a': 1}", "episode.prompt('agent', PROMPT, who='Ann')", "Ann {x}"),
    "formatted": ("Be {{'a': 1}}", "PROMPT.format(instructions=episode.instructions)", "{who} {x}"),
}


@pytest.mark.parametrize("kind", OWN_PROMPTS)
def test_a_variant_replaces_the_prompt_of_a_users_pattern(bench, kind):
    default, sent, expected = OWN_PROMPTS[kind]
    code = f"""
        PROMPT = {default + " {instructions}"!r}
        async def solve(question, episode):
            return (await episode.model.ainvoke([("system", {sent}), question])).text
    """
    Path("p.md").write_text("{who} {x}")
    variants = {"other": {"pattern": bench.pattern(code), "prompts": {"agent": "p.md"}}}
    bench.run(patterns=["mine.py", "other"], variants=variants)
    assert "{'a': 1} Do sums." in bench.prompt(0)
    assert bench.prompt(1).startswith(f"{expected}\nDo sums.")


def test_a_variants_prompt_that_has_no_place_stops_the_run(bench):
    code = """
        PROMPT = "You are {who}."
        async def solve(question, episode):
            return (await episode.model.ainvoke([("system", PROMPT.format(who="Ann"))])).text
    """
    Path("p.md").write_text("Be {who}.")
    variants = {"other": {"pattern": bench.pattern(code), "prompts": {"agent": "p.md"}}}
    with pytest.raises(InputError, match=r"Get it from `episode\.prompt`"):
        bench.run(patterns="other", variants=variants)


def test_examples_can_be_left_out_and_a_policy_added(bench):
    (bench.suite / "suite.toml").write_text('[[examples]]\nquestion = "One and one?"\nanswer = "2"')
    Path("policy.txt").write_bytes("不可退款。\r\n".encode("utf-16"))
    variants = {"bare": {"pattern": "direct", "examples": False}}
    bench.run(patterns=["direct", "bare"], variants=variants, instructions="policy.txt")
    assert [
        ("One and one?" in bench.prompt(n), "不可退款。" in bench.prompt(n)) for n in (0, 1)
    ] == [(True, True), (False, True)]


@pytest.fixture
def folder(bench):
    from matplotlib.figure import Figure

    Path("docs/inner").mkdir(parents=True)
    Path("docs/returns.md").write_text(
        "# Returns\n" + "Filler words. " * 200 + "\nRefunds take 14 days."
    )
    Path("docs/inner/營業.txt").write_bytes(
        "本店的營業時間是早上九點到下午五點，週日公休。".encode("big5")
    )
    Path("docs/page.html").write_text(
        "<style>zebra</style><p>Free <b>ship</b>ping</p><p>Over 500</p>"
    )
    figure = Figure()
    figure.text(0, 0.5, "The warranty lasts two years.")
    figure.savefig("docs/warranty.pdf")
    Path("docs/broken.pdf").write_text("no PDF")
    Path("docs/photo.png").touch()
    return Path("docs")


def test_documents_are_searched_and_read(folder, caplog):
    documents = Documents([folder])
    found = {
        q: documents.search_docs(q)
        for q in ("refund", "营业时间", "休", "shipping", "warranties?", "zebra", '" OR *')
    }
    assert found["refund"].startswith("[returns.md, page 3 of 3]")
    assert "九點" in found["营业时间"]
    assert "九點" in found["休"]
    assert found["shipping"].endswith("Free shipping\nOver 500")
    assert "two years" in found["warranties?"]
    assert found["zebra"] == found['" OR *'] == "No document matches. Try other words."
    assert documents.read_doc("returns.md").endswith("14 days.")
    with pytest.raises(ValueError, match="no document"):
        documents.read_doc("../bench.toml")
    assert "'broken.pdf': a PDF that is damaged" in caplog.text
    assert "'photo.png': not Markdown" in caplog.text


def test_documents_are_pinned(bench, folder):
    assert (
        "14 days"
        in bench.one(call("search_docs", query="refund"), "42", docs=folder).steps[1].content
    )
    Path("docs/new.md").write_text("New.")
    with pytest.raises(InputError, match="documents changed"):
        bench.run(docs=folder)


def test_a_dry_run_calls_no_model_and_writes_nothing(bench):
    bench.tasks(3)
    words = ["run", "-s", "sums", "-m", "fake", "--host", bench.server.url, "-p", "react"]
    before = set(Path().rglob("*"))
    said = command(*words, "--dry-run")
    assert "react · fake · native: 3 episodes, time unknown" in said
    assert (bench.server.warmups, bench.server.checkups, set(Path().rglob("*"))) == ([], [], before)
    command(*words)
    assert "and more for the 1 arms whose time is unknown" in command(
        *words, "-p", "direct", "--dry-run"
    )


def test_a_dry_run_prefers_the_times_of_episodes_that_ran_alone(bench):
    bench.tasks(3)
    words = ["run", "-s", "sums", "-m", "fake", "--host", bench.server.url, "-p", "react"]
    usual = {"suite": "sums", "model": "fake"}
    write_run(Path("runs/crowded"), [episode(concurrency=8, latency_s=20, **usual)])
    assert "about 0:01:00, judging by episodes that were cold" in command(*words, "--dry-run")
    write_run(Path("runs/alone"), [episode(latency_s=2, **usual)])
    assert "3 episodes, about 0:00:06\n" in command(*words, "--dry-run")


@pytest.fixture
def project(bench):
    colours(bench, 6)
    bench.server.chat = looker
    Path("bench.toml").write_text(
        f'suites = "sums"\npatterns = "react"\nmodels = "fake"\nhosts = "{bench.server.url}"\n'
    )
    assert "0 kept, 6 asked" in command("record", "ci/recording")
    bench.server.requests.clear()
    return bench


def stored():
    return {path: path.read_bytes() for path in Path("ci").glob("[!.]*/*")} | {
        "baseline": Path("ci/baseline.json").read_bytes()
    }


def test_recording_again_asks_nothing_and_changes_no_byte(project):
    before = stored()
    assert "6 kept, 0 asked" in command("record", "ci/recording")
    assert (stored(), project.server.requests) == (before, [])
    assert sorted(path.name for path in Path("ci").iterdir()) == ["baseline.json", "recording"]


def test_a_new_question_costs_its_own_episodes_and_a_deleted_one_is_dropped(project):
    log = Path("ci/recording/episodes.jsonl")
    before = log.read_bytes()
    colours(project, 7)
    assert "New, and not gated" in command("record", "ci/recording")
    assert (len(project.server.requests), log.read_bytes().startswith(before)) == (2, True)
    colours(project, 6)
    assert "1 dropped" in command("record", "ci/recording")
    assert log.read_bytes() == before


def test_a_new_model_is_asked_everything_and_an_interruption_loses_nothing(project):
    before, server = stored(), project.server
    server.digest = "new"
    server.chat = lambda body: (503, "busy") if len(server.requests) > 2 else reply("red")
    with pytest.raises(IncompleteError, match="old recording is unchanged"):
        command("record", "ci/recording")
    assert stored() == before
    server.chat, server.requests = script("red"), []
    assert "Failed: a regression" in command("record", "ci/recording", "--accept")
    assert len(server.requests) == 4


def test_replaying_a_first_recording_that_was_cut_short_says_so(project):
    project.server.chat = lambda body: (503, "busy")
    with pytest.raises(IncompleteError):
        command("record", "other")
    with pytest.raises(InputError, match="`record` has not finished it"):
        command("run", "--replay", "other")


def test_a_baseline_knows_its_recording(project):
    shutil.copy("ci/baseline.json", "old.json")
    project.server.digest, project.server.chat = "new", script("blue")
    command("record", "ci/recording")
    command("run", "--replay", "ci/recording", "--out", "again")
    assert gate("again", "ci/baseline.json").passed
    assert "another recording" in str(verdict := gate("again", "old.json"))
    assert verdict.exit_code == 3


def refused():
    before, result = stored(), CliRunner().invoke(cli, ["record", "ci/recording"])
    assert (result.exit_code, stored()) == (1, before), result.output
    return result.output


@pytest.mark.parametrize("tasks", [6, 3])
def test_a_fall_is_recorded_only_once_it_is_accepted(project, tasks):
    colours(project, tasks, TOOL.replace("blue", "red"))
    assert "the gate does not pass" in refused()
    project.server.requests.clear()
    command("record", "ci/recording", "--accept")
    assert (project.server.requests, b"1/1" in stored()["baseline"]) == ([], False)


def test_refused_results_are_measured_again(project):
    project.server.digest, project.server.chat = "new", script("red")
    refused()
    project.server.chat = looker
    assert "0 kept, 6 asked" in command("record", "ci/recording")


def test_one_task_that_breaks_on_the_same_replies_is_refused(project):
    log = Path("ci/recording/episodes.jsonl")
    said = '"content":"{}","thinking"'.format
    log.write_text(log.read_text().replace(said("blue"), said("red"), 1))
    digest = recording_hash(read_episodes(log.parent))
    for file in (log.with_name("manifest.json"), Path("ci/baseline.json")):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"recording": digest}))
    assert "on the same replies, these tasks broke: sums/t0" in refused()


def test_another_runs_baseline_is_not_replaced_unasked(project):
    shutil.rmtree("ci/recording")
    assert "the baseline of another run" in refused()


def test_only_a_recording_is_written_over(project):
    command("run", "--out", "live", "--limit", "1")
    command("baseline", "live", "--out", "live/baseline.json")
    command("run", "--out", "ci/recording", "--limit", "1", "-p", "direct")
    Path("mine").mkdir()
    Path("mine/episodes.jsonl").write_text("my own notes")
    for folder in ("live", "ci/recording", "mine"):
        with pytest.raises(InputError, match="did not write"):
            command("record", folder)
    for flags in ([], ["--replay", "live"]):
        with pytest.raises(InputError, match="but no manifest"):
            command("run", "--out", "mine", *flags)
    assert Path("mine/episodes.jsonl").read_text() == "my own notes"


def test_an_earlier_releases_recording_is_refreshed(project):
    manifest = Path("ci/recording/manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"recording": None}))
    assert "6 kept" in command("record", "ci/recording")


def test_a_clock_changes_no_byte_of_a_recording(project):
    stamp = """f"blue{' ' * 40}{__import__('time').time()}" """
    colours(project, 6, TOOL.replace('"blue"', stamp))
    command("record", "ci/recording")
    before = stored()
    assert "6 kept" in command("record", "ci/recording")
    assert stored() == before


@pytest.mark.parametrize(("size", "asked"), [(2048, 0), (4096, 1), (None, 1), (1024, 2)])
def test_replies_are_kept_only_where_the_context_cannot_matter(bench, size, asked):
    colours(bench, 2)
    too_long = 400, {"error": {"message": "This model's maximum context length is 2048 tokens."}}
    with FakeOpenAI(lambda body: too_long if item_of(body) else reply("blue")) as server:
        flags = ["-s", "sums", "-p", "direct", "-m", "fake", "--host", server.url, "--no-checkup"]
        server.listed[0]["max_model_len"] = 2048
        command("record", "ci/recording", *flags)
        server.listed[0]["max_model_len"] = size
        assert f"{asked} asked" in command("record", "ci/recording", *flags)


def test_init_writes_ci_that_passes(project):
    assert "patternbench record ci/recording" in command("init", "--ci")
    assert not Path("my_suite").exists()
    assert "ci/baseline.json" in Path(".github/workflows/agent-gate.yml").read_text()
    assert "patternbench" in Path("requirements.txt").read_text()
    runpy.run_path("tests/test_agent.py")["test_the_agent_has_not_regressed"](Path("again"))
    assert not project.server.requests
