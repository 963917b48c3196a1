"""What `recommend --save` and a report write is the agent that was measured."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from bench import call, competent, script
from click.testing import CliRunner
from fake_ollama import reply
from made_runs import episode, write_run

import patternbench
from patternbench.cli import cli
from patternbench.deploy.measured import describe_run
from patternbench.errors import InputError
from patternbench.records.agent_file import read_agent_file, write_agent_file
from patternbench.records.store import read_manifest

ROOT = Path(__file__).parents[1]
QUESTION = "What is 40 plus 2?"
KEY = "k3yk3yk3yk3yk3yk3y9"
SUITE = """
instructions = "Do sums.\\r\\n算一算。 \\"\\"\\" \\\\"
num_predict = 999
needs_approval = ["echo"]
[budget]
observation_chars = 1
[tool_groups]
sums = ["add", "total"]
words = ["echo"]
[[examples]]
question = "What is 1 plus 1?"
calls = [{ tool = "add", arguments = { a = 1, b = 1 }, thought = "Add.", result = "2" }]
answer = "2"
"""
VARIANT = """
[variants.led]
pattern = "reflexion"
models = { judge = "other" }
prompts = { judge = "critic.md" }
options = { temperature = 0.7 }
examples = false
"""
GRAPH = '''
from langchain.agents import create_agent
from langchain_core.runnables import RunnableConfig
from langchain_ollama import ChatOllama


def add(a: int, b: int, config: RunnableConfig) -> int:
    """Add two numbers."""
    return a + b + config["configurable"]["bonus"]


graph = create_agent(ChatOllama(model="fake"), [add], system_prompt="Mine.")
'''
SERVER = '''
from mcp.server.mcpserver import MCPServer

server = MCPServer("clock")


@server.tool()
def hour() -> int:
    """Tell the hour."""
    return 3


server.run()
'''


def taken(server):
    """The requests so far. A seed goes by the task's id, which a shipped agent does not have."""
    requests, server.requests = server.requests, []
    return [body | {"options": body["options"] | {"seed": None}} for body in requests]


def command(*words):
    return CliRunner().invoke(cli, list(map(str, words)))


def save(bench, **arm):
    write_agent_file(describe_run(bench.out, read_manifest(bench.out), arm), Path("agent.toml"))


def ask(config="agent.toml", **given):
    with patternbench.agent(config=config, **given) as agent:
        return agent.invoke(QUESTION)


def make_old(run):
    fields = json.loads((run / "manifest.json").read_text("utf-8"))
    del fields["setups"]
    (run / "manifest.json").write_text(json.dumps(fields))


@pytest.mark.parametrize(
    ("protocol", "patterns"),
    [("native", ["react", "supervisor"]), ("json", ["rewoo", "vote"]), ("text", ["plan-execute"])],
)
def test_the_file_alone_sends_the_measured_requests(bench, caplog, protocol, patterns):
    (bench.suite / "suite.toml").write_text(SUITE, "utf-8")
    Path("policy.md").write_text("Never guess.")
    given = {"instructions": "policy.md", "answer_format": "Be short.", "temperature": 0.3}
    records = bench.run(patterns=patterns, protocols=protocol, checkup=True, seed=7, **given)
    measured = iter(taken(bench.server))
    for path in ("policy.md", bench.suite / "suite.toml", bench.suite / "tasks.jsonl"):
        Path(path).unlink()
    Path("bench.toml").write_text("not even TOML")
    for record in records:
        save(bench, pattern=record.pattern)
        ask()
        assert taken(bench.server) == [next(measured) for _ in range(record.model_calls)]
    assert read_agent_file(Path("agent.toml")).seed == 7
    assert "changed" not in caplog.text


def test_a_variant_keeps_its_models_prompts_and_options(bench):
    bench.server.models["other:latest"] = ["completion", "tools"]
    (bench.suite / "suite.toml").write_text(SUITE, "utf-8")
    Path("critic.md").write_text("Check it twice.")
    Path("bench.toml").write_text(f'suites = "sums"\n{VARIANT}')
    bench.run(patterns="led")
    measured = taken(bench.server)
    assert "Check it twice." in str(measured)
    saved = command("recommend", bench.out, "--save", "ship/agent.toml")
    assert saved.exit_code == 0
    assert f"Wrote {Path('ship/agent.toml')}" in saved.output
    Path("critic.md").unlink()
    Path("bench.toml").unlink()
    ask("ship/agent.toml", host=bench.server.url)
    assert taken(bench.server) == measured


def test_a_built_in_suite_goes_by_name_and_keeps_its_seeds(bench):
    [record] = bench.run(script("Answer: 1"), suites="tables", limit=1, temperature=0.5)
    measured, bench.server.requests = bench.server.requests, []
    save(bench)
    fields = tomllib.loads(Path("agent.toml").read_text("utf-8"))
    assert (fields["suite"], fields.get("data")) == ("tables", None)
    with patternbench.agent(config="agent.toml") as agent:
        agent.invoke(record.question)
    assert bench.server.requests == measured


def test_every_source_of_tools_is_found_from_another_folder(bench, monkeypatch, caplog):
    pytest.importorskip("mcp")
    Path("docs").mkdir()
    Path("docs/a.md").write_text("Sums are easy.")
    Path("sales.csv").write_text("a,b\n1,2\n")
    Path("clock.py").write_text(SERVER)
    mine = bench.pattern("from patternbench import load_pattern\nsolve = load_pattern('act').solve")
    sources = {"docs": "docs", "data": "sales.csv", "mcp": f"{sys.executable} clock.py"}
    bench.run(patterns=mine, **sources)
    measured = taken(bench.server)
    stored = (bench.out / "manifest.json").read_text("utf-8")
    assert str(bench.folder) not in stored
    assert f'"{sys.executable}' not in stored
    monkeypatch.chdir("docs")
    assert command("recommend", bench.out, "--save", "../ship/agent.toml").exit_code == 0
    ask("../ship/agent.toml")
    assert taken(bench.server) == measured
    assert "changed" not in caplog.text


def test_approvals_ship_and_arguments_replace(bench):
    bench.run(needs_approval="add")
    save(bench)
    made = []

    def add(a: int, b: int) -> int:
        """Add two numbers."""
        made.append(a + b)
        return a + b

    ask(tools=[add], needs_approval=[])
    assert not made
    ask(tools=[add], approve=lambda call: True, instructions="Be kind.")
    assert made == [42]
    assert "Be kind." in bench.prompt()
    assert "Do sums." not in bench.prompt()


def test_thoughts_are_shown_as_they_were_measured(bench):
    turn = reply("I will add.", [("add", {"a": 40, "b": 2})])
    bench.run(script(turn, "42"))
    save(bench)
    for shown in (False, True):
        text = Path("agent.toml").read_text("utf-8")
        Path("mine.toml").write_text(text.replace("ts = false", f"ts = {str(shown).lower()}"))
        bench.server.chat = script(turn, "42")
        ask("mine.toml")
        assert ("I will add." in bench.prompt()) == shown


def test_changes_since_the_run_are_named(bench, caplog):
    mine = bench.pattern("from patternbench import load_pattern\nsolve = load_pattern('act').solve")
    bench.run(patterns=mine)
    save(bench)
    for path in (Path(mine), bench.suite / "tools.py"):
        path.write_text(f"{path.read_text()}\n# edited")
    bench.server.digest = "f" * 64
    ask()
    assert "mine.py, of the pattern; tools.py, of the tools; the digest of model" in caplog.text


def test_keys_and_the_home_folder_are_not_stored(bench, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    monkeypatch.setenv("HOME", str(bench.folder))
    values = {"user": "u1", "shop": KEY, "db": {"password": "open sesame"}}
    bench.run(configurable=values | {"file": str(bench.folder / "a.db")})
    done = command("recommend", bench.out, "--save", "agent.toml")
    text = Path("agent.toml").read_text("utf-8")
    for secret in (KEY, "sesame", str(bench.folder)):
        assert secret not in text + (bench.out / "manifest.json").read_text("utf-8")
    assert done.exit_code
    assert "import patternbench" not in done.output
    with pytest.raises(InputError, match="configurable: a key in it is masked"):
        ask()
    Path("agent.toml").write_text(text.replace("***", "open sesame"), "utf-8")
    with patternbench.agent(config="agent.toml") as agent:
        assert agent._job.settings.configurable == values | {"file": f"{bench.folder}/a.db"}
    monkeypatch.delenv("SHOP_API_KEY")
    with pytest.raises(InputError, match="variable SHOP_API_KEY"):
        ask()


def test_a_host_with_a_login_has_to_be_given_again(bench):
    bench.run(hosts=bench.server.url.replace("//", "//alice:sesame@"))
    save(bench)
    assert read_agent_file(Path("agent.toml")).host == bench.server.url.replace("//", "//***@")
    with pytest.raises(InputError, match="host: a key in it is masked"):
        ask()
    assert ask(host=bench.server.url) == "42"


def test_a_null_is_not_dropped_in_silence(bench):
    bench.run(configurable={"user": None})
    save(bench)
    with pytest.raises(InputError, match=r"configurable\.user: it has a null"):
        ask()


@pytest.mark.parametrize("spec", ["shipped.graph:graph", "src/shipped/graph.py:graph"])
def test_tools_that_a_graph_lent_are_shipped(bench, monkeypatch, caplog, spec):
    (bench.suite / "tools.py").unlink()
    Path("src/shipped").mkdir(parents=True)
    Path("src/shipped/graph.py").write_text(GRAPH)
    bench.run(patterns=["react", spec], configurable={"bonus": 5})
    measured = [body for body in taken(bench.server) if "Do sums." in str(body)]
    assert measured[-1]["messages"][-1]["content"] == "47"
    where = {"model": "fake", "host": bench.server.url}
    ask(config={"configurable": {"bonus": 5}}, tools=[spec], pattern="react", **where)
    assert taken(bench.server)[-1]["messages"][-1]["content"] == "47"
    monkeypatch.chdir(bench.suite)
    save(bench, pattern="react")
    ask()
    assert taken(bench.server) == measured
    assert "changed" not in caplog.text


def test_shipped_tools_get_their_projects_variables(bench, monkeypatch):
    (bench.suite / "tools.py").unlink()
    monkeypatch.setattr(os, "environ", dict(os.environ))
    Path("langgraph.json").write_text('{"env": {"SHOP_BONUS": 5}}')
    read = "int(__import__('os').environ.get('SHOP_BONUS', 0))"
    Path("bonus.py").write_text(GRAPH.replace('config["configurable"]["bonus"]', read))
    bench.run(tools="bonus.py:graph")
    measured = taken(bench.server)
    monkeypatch.chdir(bench.suite)
    save(bench)
    ask()
    assert taken(bench.server) == measured


@pytest.mark.parametrize("then", [{}, {"user": "u1"}])
def test_other_configurable_values_do_not_continue_a_run(bench, then):
    bench.run(configurable=then)
    with pytest.raises(InputError, match="configurable: its values changed"):
        bench.run(configurable={"user": "u2"})


def test_suites_that_differ_leave_the_file_incomplete(bench):
    shutil.copytree(bench.suite, "other")
    Path("other/suite.toml").write_text('instructions = "Do more."')
    bench.run(suites=[bench.suite, "other"])
    said = command("recommend", bench.out, "--save", "agent.toml").output
    assert "instructions: not the same in all of the suites other, sums." in said
    assert "import patternbench" not in said
    with pytest.raises(InputError, match="instructions: not the same"):
        ask(tools=[bench.suite / "tools.py"])
    assert ask(tools=[bench.suite / "tools.py"], instructions="") == "42"


def test_an_old_run_says_what_it_did_not_store(bench):
    Path("policy.md").write_text("Never guess.")
    Path("bench.toml").write_text('suites = "sums"\ninstructions = "policy.md"')
    bench.run()
    make_old(bench.out)
    Path("policy.md").write_text("Always guess.")
    command("recommend", bench.out, "--save", "agent.toml")
    assert "Always guess." not in Path("agent.toml").read_text("utf-8")
    with pytest.raises(InputError, match="instructions: the run stored only a hash"):
        ask()


def test_only_an_unedited_file_is_replaced(bench):
    bench.run()
    for _ in range(2):
        assert command("recommend", bench.out, "--save", "agent.toml").exit_code == 0
    edited = Path("agent.toml").read_text("utf-8").replace("Do sums.", "Mine.")
    for text in (edited, "seed = 1\n"):
        Path("agent.toml").write_text(text, "utf-8")
        assert "is kept" in str(command("recommend", bench.out, "--save", "agent.toml").exception)
        assert Path("agent.toml").read_text("utf-8") == text


@pytest.mark.parametrize(
    "fields", [{"model": "external", "protocol": "a2a"}, {"pattern": "app.graph:graph"}]
)
def test_an_own_or_remote_agent_gets_no_file(tmp_path, fields):
    run = write_run(tmp_path / "run", [episode(**fields)], patterns={})
    done = command("recommend", run, "--save", tmp_path / "agent.toml")
    assert "your own agent" in done.output
    assert done.exit_code
    assert not (tmp_path / "agent.toml").exists()


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("toolz = []", "agent.toml: toolz: unknown key"),
        ('tools = ["gone.py"]', "agent.toml: no gone.py in"),
        ("variant.options.heat = 1", "agent.toml: options: heat"),
        ('variant.prompts.nobody = "Hi"', "agent.toml: react has no role"),
        ('variant.prompts.agent = " "', "agent.toml: variant.prompts.agent: it is empty"),
        ("mcp = ['\"open']", "agent.toml: mcp"),
        ("[", "agent.toml: "),
    ],
)
def test_a_bad_file_is_named(bench, lines, words):
    Path("agent.toml").write_text(f'pattern = "react"\nmodel = "fake"\n{lines}')
    with pytest.raises(InputError, match=words):
        ask(host=bench.server.url)


def test_the_frozen_sample_builds(bench):
    bench.server.chat = script(call("sql", query="select 1"), "Answer: 42")
    with patternbench.agent(config=ROOT / "tests/formats/1/agent.toml", host=bench.server.url) as a:
        assert "42" in a.invoke(QUESTION)
    assert "Never guess." in bench.prompt(0)
    assert bench.server.requests[0]["options"]["temperature"] == 0.7


def test_a_wheel_outside_the_checkout_sends_the_measured_requests(bench):
    if not (uv := shutil.which("uv", path=f"{ROOT}/.uv/bin{os.pathsep}{os.environ['PATH']}")):
        pytest.skip("needs uv")
    (bench.suite / "suite.toml").write_text(SUITE, "utf-8")
    bench.run(competent, patterns="reflexion")
    measured = taken(bench.server)
    save(bench)
    install = [uv, "pip", "install", "--no-deps", "--no-config", "--python", sys.executable]
    subprocess.run([*install, "--target", "site", ROOT], check=True, capture_output=True)
    program = (
        "import patternbench; print(patternbench.__file__)\n"
        f"patternbench.agent(config='agent.toml').invoke({QUESTION!r})"
    )
    variables = os.environ | {"PYTHONPATH": str(bench.folder / "site")}
    done = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True)
    assert done.stdout.decode().startswith(str(bench.folder / "site")), done.stderr
    assert taken(bench.server) == measured
    assert b"changed" not in done.stderr
