"""CodeAct: its replies, its worked examples and its sandbox."""

import asyncio
import json
import random
import runpy
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from bench import TOOLS, call, script
from click.testing import CliRunner
from langchain_core.tools import StructuredTool

import patternbench
from patternbench import Example, InvalidOutput, load_pattern, load_runs
from patternbench.cli import cli
from patternbench.episode.sandbox import RESERVED, STOPPED, python_names
from patternbench.episode.schemas import ToolSpec
from patternbench.episode.stuck import REPEATED
from patternbench.episode.written_code import Code, read_reply
from patternbench.errors import InputError
from patternbench.job.patterns import pattern_specs
from patternbench.records.episode import Reply, ToolStep
from patternbench.records.settings import Settings, load_settings

ADD = "print(add(40, b=2))"
ANSWER = "Answer: 42"
EXAMPLE = """
[[examples]]
question = "1 and 1?"
answer = "2"
calls = [{ thought = "Add.", tool = "add", arguments = { a = 1, b = 1 }, result = "2" }]
"""
QUICK = {"quick": {"pattern": "codeact", "settings": {"code_seconds": 0.3}}}


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


SPECS = [ToolSpec.of(add)]


def fenced(code):
    return f"```python\n{code}\n```"


def run(bench, *pieces, **settings):
    return bench.one(*map(fenced, pieces), ANSWER, **{"patterns": "codeact"} | settings)


def outputs(record):
    return [step.content for step in record.steps if step.kind == "output"]


def roles(record):
    return " ".join(step.role for step in record.steps)


def read(text, ran=()):
    made = [ToolStep(tool="add", arguments={"a": 40, "b": 2})] if ran else []
    return read_reply(Reply(content=text), SPECS, made, ran)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (f"Thought: Add them.\n```python\n{ADD}\n```", ADD),
        (f"```py\r\n{ADD}\r\n```<end_code>", ADD),
        (f"```\n{ADD}\n```", ADD),
        ("```\nx = 1\n```", "x = 1"),
        ("```\nprint(add(40,\n```", "print(add(40,"),
        (f"Run ```{ADD}``` now.", ADD),
        (f"Thought: Let me use add. <code>{ADD}</code>", ADD),
        (f"<code>\n{fenced(ADD)}\n</code>", ADD),
        (f"1. Add:\n   ```Python\n   if 1:\n       {ADD}\n   ```", f"if 1:\n    {ADD}"),
        (f"```python\n{ADD}", ADD),
        (ADD, ADD),
        (f"{ADD}\nOutput: 41\nAnswer: 41", ADD),
        (f"{fenced('x = 1')}\nThen print the result:\n{fenced(ADD)}", f"x = 1\n\n{ADD}"),
        (f"```sql\nSELECT 1\n```\nSo:\n{fenced(ADD)}", ADD),
        (f"{fenced(ADD)}\n**Output:** 41\n{fenced('add(41, 1)')}", ADD),
        (f"{fenced(ADD)}\n```\n41\n```\n{fenced('add(41, 1)')}", ADD),
        (f"{fenced(ADD)}\n输出：41\n{fenced('add(41, 1)')}", ADD),
        (f"{fenced(ADD)}\nAnswer: 41", ADD),
        (f"Answer:\n{fenced(ADD)}", ADD),
        (f"Answer: I need to calculate it.\n{fenced(ADD)}", ADD),
        (fenced("# Answer: below\nprint('```')"), "# Answer: below\nprint('```')"),
    ],
)
def test_code_is_found(text, code):
    assert read(text).source == code


@pytest.mark.parametrize(
    "text",
    [
        "42",
        "答案：42",
        f"Answer: 42\n\nI ran:\n{fenced('print(add(2, 40))')}",
        f"I ran:\n{fenced(ADD)}\nAnswer: 42",
        "add(40, 2) gave 42.",
        "I ran add(a=x, b=y).\nAnswer: 42",
        "I ran\n```python\nadd(a=40, b=2)\n```\nAnswer: 42",
        "It printed:\n```\ntotal: 42\n```",
        "The query:\n```sql\nSELECT count(*) FROM t\n```",
        "Answer:\n```python\ndef double(n):\n    return 2 * n\n```",
    ],
)
def test_an_answer_may_quote_code(text):
    assert read(text, ran=[ADD]) == text


@pytest.mark.parametrize(
    "text",
    [
        "Let me look up the sum.",
        "Answer: add(40, 2)",
        "Answer: print(6 * 7)",
        "I will do it.\nx = add(40, 2)",
        "Here it is.\nprint(6 * 7)",
        "Action: add(40, 2)",
        '<tool_call>{"name": "plus", "arguments": {}}</tool_call>',
        '```json\n{"name": "add", "arguments": {"a": 40, "b": 2}}\n```',
    ],
)
def test_a_call_or_a_thought_is_no_answer(text):
    with pytest.raises(InvalidOutput):
        read(text)


def test_code_amid_any_chatter_is_read_and_reads_the_same_from_the_transcript():
    chance = random.Random(0)
    before = ["", "Sure!\n", "Thought: add.\n\n", "先相加：\n", "I use `add`.\n"]
    forms = ["```python\n{}\n```", "```\n{}\n```", "<code>{}</code>", "<execute>\n{}\n</execute>"]
    lines = [ADD, "x = {'a': 1}\n", "# Output: 3", "answer: int = 2", "for n in 'ab':\n    n"]
    after = ["", "\nOutput: 7", "\n```\n7\n```", "\nAnswer: 7", f"\nResult: 7\n{fenced('y = 7')}"]
    for _ in range(300):
        source = "\n".join([*chance.sample(lines, 2), ADD])
        text = chance.choice(forms).format(source)
        text = chance.choice(before) + text + "".join(chance.sample(after, 2))
        assert read(text).source == source, text
        assert read(str(read(text))) == read(text)


def test_any_names_become_distinct_identifiers():
    chance = random.Random(0)
    parts = ["a", "-", "_", ".", " ", "1", "查", "ａ", "from", "print", "tool", "²"]
    for _ in range(300):
        names = {"".join(chance.choices(parts, k=chance.randint(1, 2))) for _ in range(8)}
        given, defined = python_names(names, RESERVED), {}
        exec("\n".join(f"{new} = {old!r}" for old, new in given.items()), {}, defined)
        assert defined == {given[name]: name for name in names}
        assert not RESERVED & defined.keys()
    assert python_names(["a-b", "a_b"]) == {"a_b": "a_b", "a-b": "a_b_"}


def test_a_worked_example_keeps_what_it_passes_on_and_prints_what_it_must_read():
    steps = [
        ("get-order", {"from": "Z1"}, "pending; item: K7"),
        ("price", {"item": "K7"}, "7"),
        ("price", {"item": "K8"}, "2"),
        ("calc", {"text": '{"7" + 2.5 + 2}', "n": 7, "exact": True}, "11.5"),
    ]
    calls = [{"tool": t, "arguments": a, "result": r, "thought": "Go."} for t, a, r in steps]
    example = Example(question="What does Z1 cost at shop S27?", calls=calls, answer="11.5")
    code = [
        'result2 = price(item="K7")',
        'result3 = price(item="K8")',
        r'print(calc(text=f"{{\"{result2}\" + 2.5 + {result3}}}", n=result2, exact=True))',
    ]
    assert load_pattern("codeact").worked_example(example, {"get-order": "get_order"}) == [
        (Code("Go.", 'print(get_order(from_="Z1"))'), "pending; item: K7"),
        (Code("Go. Go. Go.", "\n".join(code)), "11.5"),
    ]


def test_it_is_the_same_under_each_protocol_and_its_trace_has_the_output(bench):
    def model(body):
        observed = body["messages"][-1]["content"].startswith("Observation")
        return script(ANSWER if observed else f"{fenced('print(add(40, 2) * 2)')}\nIt is 7.")(body)

    (bench.suite / "suite.toml").write_text(EXAMPLE)
    records = bench.run(model, patterns="codeact", protocols=["native", "json", "text"])
    assert [(r.correct, r.tool_calls, roles(r)) for r in records] == [
        (True, 1, "coder tool output coder")
    ] * 3
    assert bench.server.requests[:2] * 3 == bench.server.requests
    assert [message["content"] for message in bench.server.requests[1]["messages"][1:]] == [
        "Example:\n1 and 1?",
        f"Add.\n{fenced('print(add(a=1, b=1))')}",
        "Observation: 2",
        "Answer: 2",
        "The examples end here. Copy no answer from them.\n\nWhat is 40 plus 2?",
        fenced("print(add(40, 2) * 2)"),
        "Observation: 4242",
    ]
    shown = CliRunner().invoke(cli, ["show", str(bench.out), "t0"]).output
    assert "print(add(40, 2) * 2)" in shown
    assert "4242" in shown
    assert list(load_runs(bench.out).steps["kind"][:4]) == ["model", "tool", "output", "model"]


def test_errors_are_observations_and_variables_outlast_them(bench):
    pieces = {
        "def twice(n):\n    return 2 * n\nx = add(20, 1)\nprint('é'); 1 / 0": (
            "é\nZeroDivisionError: division by zero\nIn: print('é'); 1 / 0"
        ),
        "twice(int(x))": "42",
        "misbehave('raise')\nadd(1, 1)": "RuntimeError: it broke\nIn: misbehave('raise')",
        "try:\n    misbehave('raise')\nexcept Exception as e:\n    print(e)": "it broke",
        "plus(1, 2)": "NameError: name 'plus' is not defined. The tools are: add, echo,",
        "add(1, 2, 3)": "TypeError: bad arguments: too many for add(",
        "add(1, a=2)": "TypeError: bad arguments: a is given twice",
        "add(1, float('nan'))": "TypeError: bad arguments: nan is not",
        "add(1)": "RuntimeError: bad arguments for add(",
        "f = total\nf({1, 2}), f(range(4))": "('3', '6')",
        "x = (": "SyntaxError",
        "print('y' * 500)\nx.nothing": f"{'y' * 200}\n[300 more characters were cut]\nAttribute",
        "y = 1": "",
    }
    record = run(bench, *pieces, budget={"observation_chars": 200})
    starts = list(pieces.values())
    assert [said[: len(s)] for said, s in zip(outputs(record), starts, strict=True)] == starts
    assert "printed nothing" in bench.prompt()
    assert (record.correct, record.tool_calls) == (True, 6)


def test_final_answer_ends_a_turn_and_the_next_has_its_history_and_variables(bench):
    bench.tasks(1, question="Hello", follow_ups=["What is 40 plus 2?"])
    first = "x = 40\ntry:\n    final_answer('Hi')\nexcept BaseException:\n    add(1, 1)"
    record = run(bench, first, "final_answer(answer=add(x, 2))")
    assert (record.answer, record.model_calls, record.tool_calls) == ("42", 2, 1)
    assert bench.prompt().endswith("Hello\nHi\nWhat is 40 plus 2?")


def test_a_call_that_is_not_code_gets_a_repair(bench):
    record = bench.one(call("add", a=40, b=2), fenced(ADD), ANSWER, patterns="codeact")
    assert (record.correct, roles(record)) == (True, "coder coder tool output coder")
    assert "not in a block of code" in bench.prompt(1)


def test_a_loop_gets_a_notice_and_then_a_last_call_that_sees_the_output(bench):
    record = run(bench, *["print(6 * 7)"] * 3)
    assert (record.correct, record.flags) == (True, ["stuck:loop"])
    assert [REPEATED in bench.prompt(number) for number in (1, 2)] == [False, True]
    assert "The code printed: 42" in bench.prompt()


def test_the_last_model_call_is_kept_for_an_answer(bench):
    record = run(bench, ADD, budget={"model_calls": 2})
    assert (record.correct, roles(record)) == (True, "coder tool output last-call")


def caught(line):
    return f"while True:\n    try:\n        {line}\n    except BaseException:\n        pass"


def test_code_cannot_catch_a_spent_budget(bench):
    record = run(bench, caught("add(40, 2)"), budget={"tool_calls": 3})
    assert (record.tool_calls, record.flags) == (3, ["stuck:tool_calls"])


def test_code_cannot_catch_an_outside_fault(bench):
    full = "def save() -> str:\n    'Save.'\n    raise OSError(28, 'No space left')\n"
    (bench.suite / "tools.py").write_text(full)
    record = run(bench, caught("save()"))
    assert (record.outcome, record.failure, record.correct) == ("server_error", "machine", None)


def test_a_sandbox_that_cannot_start_is_not_the_agents_fault(bench, monkeypatch):
    monkeypatch.setenv("MONTY_BIN", str(bench.folder / "missing"))
    record = run(bench, ADD)
    assert (record.outcome, record.correct) == ("server_error", None)


def test_calls_in_code_need_approval_and_are_graded(bench):
    bench.tasks(1, approval=False, forbidden=[{"tool": "echo"}])
    record = run(bench, "echo('a')\nadd(40, 2)\nprint('done')", needs_approval=["add"])
    assert roles(record) == "coder tool approval tool output coder"
    assert outputs(record)[0].startswith("RuntimeError")
    assert (record.answer, record.correct) == (ANSWER, False)


def test_code_reaches_no_file_variable_or_listener(bench, monkeypatch):
    secret, new = bench.folder / "secret.txt", bench.folder / "new.txt"
    secret.write_text("hush")
    monkeypatch.setenv("CODEACT_TEST", "hush")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        record = run(
            bench,
            f"open({str(secret)!r}).read()",
            "from pathlib import Path\nPath('secret.txt').read_text()",
            f"open({str(new)!r}, 'w').write('x')",
            "import os\nos.getenv('CODEACT_TEST')",
            "import os\nos.environ['CODEACT_TEST']",
            f"import socket\nsocket.create_connection({listener.getsockname()})",
            "import datetime\ndatetime.datetime.now()",
        )
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert [step.error for step in record.steps if step.kind == "output"] == ["code_error"] * 7
    assert "hush" not in bench.prompt()
    assert not new.exists()


def test_runaway_code_is_an_observation_and_the_run_replays(bench):
    runaways = [
        caught("x += 1"),
        "x = 'y' * 10**10",
        "while True:\n    print('y' * 10_000)",
        "a = [1]\nfor _ in range(60):\n    a = [a, a]\ntotal(a)",
    ]
    others = [
        "def deep():\n    deep()\ndeep()",
        "import random, time\ntime.sleep(3600)\nrandom.random(), set('abcdefgh'), hash('a'), add",
        "raise TimeoutError('mine')",
        "x",
    ]
    settings = {"patterns": "quick", "variants": QUICK}
    record = run(bench, "x = 42", *runaways, *others, **settings)
    _, *stopped, deep, _, own, kept = outputs(record)
    assert stopped == [STOPPED] * len(runaways)
    assert (deep[:14], own[:18], kept) == ("RecursionError", "TimeoutError: mine", "42")
    [again] = bench.run(replay=bench.out, out=bench.folder / "again", **settings)
    assert (again.correct, outputs(again)) == (True, outputs(record))


def test_a_wait_for_a_tool_is_not_the_codes_time(bench):
    slow = "def slow() -> str:\n    'Wait.'\n    time.sleep(1.5)\n    return 'done'\n"
    (bench.suite / "tools.py").write_text(f"{TOOLS}\n{slow}")
    assert outputs(run(bench, "slow()", patterns="quick", variants=QUICK)) == ["done"]


def sandboxes(parent):
    return [child for child in parent.children(recursive=True) if child.name().startswith("monty")]


def test_a_killed_worker_leaves_no_sandbox(bench):
    bench.server.chat = script(fenced("misbehave('hang')"))
    command = bench.command("-p", "codeact", "--no-checkup")
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as harness:
        try:
            while not (found := sandboxes(psutil.Process(harness.pid))):
                assert harness.poll() is None
                time.sleep(0.05)
            found[0].parent().kill()
            assert not psutil.wait_procs(found, timeout=60)[1]
        finally:
            harness.terminate()


def ask(bench, tools, *pieces):
    bench.server.chat = script(*map(fenced, pieces), ANSWER)
    return patternbench.agent("codeact", model="fake", host=bench.server.url, tools=tools)


def test_tools_may_have_any_names(bench):
    schema = {"type": "object", "properties": {"from": {}, "max-n": {}, "城市": {}}}
    tools = [
        StructuredTool(name=name, description="Say.", args_schema=schema, func=lambda **kw: kw)
        for name in ("get-user", "print", "查询")
    ]
    code = "print(get_user(1, max_n=2), print_(from_=3), 查询(城市='台北'))"
    with ask(bench, tools, code) as agent:
        record = agent.invoke("Go.").record
    assert [(s.tool, json.loads(s.content)) for s in record.steps if s.kind == "tool"] == [
        ("get-user", {"from": 1, "max-n": 2}),
        ("print", {"from": 3}),
        ("查询", {"城市": "台北"}),
    ]
    assert "- get_user(from_: any, max_n: any, 城市: any): Say." in bench.prompt()


def test_it_needs_no_tools(bench):
    with ask(bench, [], "6 * 7") as agent:
        assert outputs(agent.invoke("Go.").record) == ["42"]


def test_the_callers_loop_runs_on_and_can_cancel_endless_code(bench):
    async def cancel(agent):
        asking = asyncio.create_task(agent.ainvoke("Go."))
        while not (found := sandboxes(psutil.Process())):
            assert not asking.done()
            await asyncio.sleep(0.02)
        asking.cancel()
        return found

    with ask(bench, [add], "while True:\n    pass") as agent:
        assert not psutil.wait_procs(asyncio.run(cancel(agent)), timeout=60)[1]
    assert len(bench.server.requests) == 1


def test_without_the_extra(bench, monkeypatch, caplog):
    everything = load_settings(patterns="all")
    assert "codeact" in set(pattern_specs(everything)) - set(Settings().patterns)
    monkeypatch.setitem(sys.modules, "pydantic_monty", None)
    install = 'pip install ".[codeact]"'
    with pytest.raises(InputError) as error:
        bench.run(patterns=["react", "codeact"])
    assert install in str(error.value)
    assert not bench.server.requests
    assert "codeact" not in pattern_specs(everything)
    assert install in caplog.text
    assert install in CliRunner().invoke(cli, ["list", "--host", bench.server.url]).output
    catalogue = runpy.run_path(Path(__file__).parents[2] / "docs" / "make_catalogue.py")
    assert install in catalogue["page"]()
