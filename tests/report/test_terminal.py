import io
import subprocess
import sys

import pytest
from made_runs import episode, lost, manifest_for, write_run
from rich.console import Console

from patternbench.analysis import Findings
from patternbench.analysis.load import load_runs
from patternbench.report.terminal import print_results


def printed(run, width=80, encoding="utf-8"):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    print_results(Findings(load_runs(run)), Console(file=file, width=width))
    file.seek(0)
    return file.read()


@pytest.mark.parametrize("width", [30, 80, 200])
def test_numbers_are_never_cut(tmp_path, width):
    costly = episode(pattern="長名字" * 12, latency_s=1234.5, input_tokens=1_234_567)
    lines = printed(write_run(tmp_path, [costly]), width).splitlines()
    figures = ["1", "100%", "(21-100)", "1,234", "1,234", "2.0", "1.0", "1,234,567", "10"]
    assert figures in [line.split()[1:] for line in lines]


def test_several_long_models_fit_80_columns(tmp_path):
    models = ("hf:HuggingFaceTB/SmolLM2-1.7B-Instruct", "qwen3.5:2b")
    episodes = [episode(pattern="plan-execute", model=m, input_tokens=12_345) for m in models]
    lines = printed(write_run(tmp_path, episodes)).splitlines()
    assert max(map(len, lines)) <= 80
    assert set(models) <= set(lines)
    assert sum(line.startswith("plan-execute ") for line in lines) == 2


def test_failures_and_notes(tmp_path):
    episodes = [episode(outcome="timeout", correct=False, input_tokens=None), lost("t1")]
    shown = printed(write_run(tmp_path, episodes, unsupported=["vote changes state"]), 200)
    for part in (
        "1/2",
        "1 timeout",
        "1 server_error",
        "unknown",
        "Incomplete",
        "vote changes state",
    ):
        assert part in shown


@pytest.mark.parametrize("reused", [True, False])
def test_a_shared_worker_is_noted(tmp_path, reused):
    shown = printed(write_run(tmp_path, [episode()], reuse_worker=reused))
    assert ("episodes shared a worker process" in shown) == reused


def test_no_episodes_yet(tmp_path):
    assert "No episodes yet" in printed(write_run(tmp_path, [], manifest_for([episode()])))


def test_names_stay_text(tmp_path):
    shown = printed(write_run(tmp_path, [episode(pattern="[/b]:cat:\x1b[2J", model="[/i]")]), 200)
    assert r"[/b]:cat:\x1b[2J" in shown
    assert "model [/i]" in shown


def test_a_pipe_that_is_not_utf8(tmp_path):
    run = write_run(tmp_path, [episode(pattern="模式", flags=["undercounted"])])
    assert ">=100" in printed(run, encoding="cp1252")


def test_the_table_does_without_matplotlib():
    code = "import sys, patternbench.report.terminal; print('matplotlib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
