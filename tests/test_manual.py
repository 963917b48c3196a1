"""The README and the docs, followed as a reader would, on a fake server."""

import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tomllib
from contextlib import ExitStack, contextmanager
from pathlib import Path

import openpyxl
import pytest
from bench import TOOLS, competent, served_url
from click.testing import CliRunner
from fake_ollama import FakeOllama

from patternbench.cli import cli
from patternbench.records.settings import load_settings

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
MODELS = {name: ["completion", "tools"] for name in ("qwen3.5:2b", "qwen3.5:9b", "llama3.2:3b")}
SMALL = 'models = ["qwen3.5:2b"]\npatterns = ["react"]\nsuites = ["directory"]\nlimit = 8\n'
QUICK = 'patterns = ["react"]\nreuse_worker = true\n'
PICK = ("run", "-s", "questions.csv", "--tools", "my_tools.py", "--out", "runs/pick")


def text(page):
    return PAGES[page].read_text("utf-8")


def blocks(page, language):
    return [code for kind, code in BLOCK.findall(text(page)) if kind == language]


def commands(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def runnable(page):
    """Its `patternbench` commands, less those that only show a form, such as `show RUN TASK`."""
    ours = [words[1:] for words in commands(page) if words[0] == "patternbench"]
    return [words for words in ours if not any(word.startswith("[") for word in words)]


def follow(*words):
    result = CliRunner().invoke(cli, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """Write the files that the manual assumes, and yield the address for each of its hosts."""
    monkeypatch.chdir(tmp_path)
    problem = {"question": "What is 40 plus 2?", "answer": "<<40+2=42>>42\n#### 42"}
    files = {
        "bench.toml": SMALL,
        "questions.csv": "question,answer\nWhat is 40 plus 2?,42\n",
        "q.csv": "question,answer,split\nWhat is 40 plus 2?,42,dev\n",
        "traces.jsonl": '{"input": "What is 40 plus 2?", "output": "41"}\n',
        "agent.py": "print(42)",
        "myapp/tools.py": f"{TOOLS}\nTOOLS = [add]",
        "myapp/graph.py": "from langchain.agents import create_agent\nfrom .tools import TOOLS\n"
        "graph = create_agent('ollama:m', TOOLS)",
        "sales.csv": "branch,total\nTaipei,42\n",
        "my_tools.py": TOOLS,
        "my-suite/suite.toml": 'instructions = "Do sums."\n',
        "my-suite/tasks.jsonl": '{"question": "What is 40 plus 2?", "answer": "42"}\n',
        "download/test.jsonl": json.dumps(problem) + "\n",
    }
    for name, content in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(content)
    shutil.copy(ROOT / "tests/tools/mcp_shop.py", "shop.py")
    book = openpyxl.Workbook()
    for row in files["questions.csv"].splitlines():
        book.active.append(row.split(","))
    book.save("questions.xlsx")
    with FakeOllama(competent, MODELS) as first, FakeOllama(competent, MODELS) as second:
        monkeypatch.setenv("OLLAMA_HOST", first.url)
        monkeypatch.delenv("PATTERNBENCH_A2A_TOKEN", raising=False)
        yield {"gpu1": first.url, "gpu2": second.url}


def write_enough_to_tune():
    rows = [("question", "answer"), *((f"What is {n} plus {42 - n}?", 42) for n in range(20))]
    Path("questions.csv").write_text("".join(f"{asked},{answer}\n" for asked, answer in rows))
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save("questions.xlsx")


@contextmanager
def serving(words):
    command = [sys.executable, "-m", "patternbench", *words, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield served_url(process)
        finally:
            process.send_signal(signal.SIGINT)


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)])
def test_commands_run(page, desk):
    local = desk | {
        "~/Downloads/grade-school-math": "download",
        "python shop.py": shlex.join([sys.executable, "shop.py"]),
        "cmd:python agent.py": f"cmd:{shlex.quote(sys.executable)} agent.py",
        "runs/part-*": "runs/part-2",
    }
    if "runs/mine" in text(page):
        follow("run", "-s", "questions.xlsx", "--out", "runs/mine")
    if page == "agent.md":
        follow(*PICK)
    if page == "ci.md":  # A gate needs a task that is answered rightly.
        own = 'suites = ["questions.csv"]\ntools = ["my_tools.py"]'
        Path("bench.toml").write_text(SMALL.replace('suites = ["directory"]', own))
    if page == "guide.md":
        Path("bench.toml").write_text(blocks(page, "toml")[0] + QUICK)
    if page == "tuning.md":
        Path("bench.toml").write_text(SMALL.replace("limit = 8\n", ""))
    if page in ("guide.md", "tuning.md"):
        write_enough_to_tune()
    with ExitStack() as stack:
        for words in runnable(page):
            if words[0] == "serve":
                local["a2a:http://127.0.0.1:8000"] = "a2a:" + stack.enter_context(serving(words))
            else:
                assert follow(*(local.get(word, word) for word in words))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python_examples_run(page, desk):
    if "runs/monday" in text(page):
        follow("run", "--out", "runs/monday")
        follow("run", "--out", "runs/tuesday", "--seed", "1")
    if 'config="agent.toml"' in "".join(blocks(page, "python")):
        follow(*PICK)
        follow("recommend", "runs/pick", "--save", "agent.toml")
    for code in blocks(page, "python"):
        names = {}
        exec(code, names)
        for call, verdict in re.findall(r"^(grade\(.*\))  # (\w+)", code, re.MULTILINE):
            assert str(eval(call, names)) == verdict
        if "solve" in names:
            Path("mine.py").write_text(code)
            table = follow("run", "-s", "questions.csv", "--tools", "my_tools.py", "-p", "mine.py")
            assert "100%" in table


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "toml")])
def test_toml_examples_load(page, tmp_path):
    for code in blocks(page, "toml"):
        keys = tomllib.loads(code)
        if "instructions" not in keys:  # That suite is run by tests/suite/test_folder.py.
            (tmp_path / "bench.toml").write_text(code)
            assert set(keys) <= load_settings(config=tmp_path / "bench.toml").model_fields_set


@pytest.mark.parametrize("page", PAGES)
def test_flags_targets_and_extras_exist(page):
    flags = {
        name: {flag for option in command.params for flag in option.opts + option.secondary_opts}
        for name, command in cli.commands.items()
    }
    of_others = {"--help", "--num-cpus"}
    assert set(re.findall(r"`(--[a-z-]+)", text(page))) <= of_others.union(*flags.values())
    code = "\n".join(blocks(page, "sh") + re.findall(r"`([^`]+)`", BLOCK.sub("", text(page))))
    for name, rest in re.findall(r"^patternbench ([a-z]+) ?([^\n#]*)", code, re.MULTILINE):
        assert set(re.findall(r"(?<![\w/-])--?[a-z][a-z-]*", rest)) <= flags[name]
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"^make ([a-z-]+)", code, re.MULTILINE)) <= set(targets)
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(re.findall(r'"\.\[(\w+)]"', text(page))) <= set(extras["optional-dependencies"])


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", text(page))):
        target = PAGES[page].parent / name if name else PAGES[page]
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_readme_lists_every_page():
    assert {*re.findall(r"([\w.-]+\.md)\)", text("README.md")), "README.md"} == set(PAGES)
