"""The hot paths. An episode's time includes that of its worker, and of an instant fake server."""

import asyncio

import numpy as np
import pytest
from bench import Bench, competent
from fake_ollama import FakeOllama
from made_runs import made_episodes, make_run
from rich.console import Console

from patternbench import grade, load_runs
from patternbench.analysis.statistics import Pairing
from patternbench.executors.local import LocalExecutor
from patternbench.job import open_job
from patternbench.job.connect import connect
from patternbench.records.events import Observer
from patternbench.records.settings import Settings
from patternbench.records.store import open_run, read_episodes


@pytest.mark.parametrize("pattern", Settings().patterns)
@pytest.mark.parametrize("reuse", [False, True], ids=["fresh", "reused"])
def test_one_episode(benchmark, tmp_path, pattern, reuse):
    with FakeOllama(competent) as server, asyncio.Runner() as loop:
        suite = Bench(tmp_path, server).suite
        settings = Settings(
            suites=suite, patterns=pattern, models="fake", hosts=server.url, checkup=False
        ).model_copy(update={"reuse_worker": reuse})
        with open_job(settings) as job, connect(job, Console(quiet=True)) as connection:
            executor = LocalExecutor(job, connection.servers[0])
            [key] = connection.manifest.planned()
            record = benchmark(lambda: loop.run(executor.run(key, Observer().emit)))
            loop.run(executor.aclose())
    assert record.correct


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("The 3 orders come to **$1,200.00** in all.", "1200"),
        ("Of all her subjects, the lowest is biology.", "Biology"),
        ("It was delivered on 4 March 2026.", "2026-03-04"),
        ("平均是８０.５分。", "80.5"),
    ],
    ids=["number", "name", "date", "chinese"],
)
def test_grading(benchmark, answer, expected):
    assert benchmark(grade, answer, expected)


def test_appending_a_record(benchmark, tmp_path):
    record = next(made_episodes(patterns=["react"]))
    with open_run(tmp_path) as writer:
        benchmark(writer.append, record)
    assert next(read_episodes(tmp_path)) == record


def test_loading_2000_episodes(benchmark, tmp_path):
    runs = benchmark(load_runs, make_run(tmp_path, tasks=400))
    assert len(runs.episodes) == 2000


def test_a_paired_test_on_1000_tasks(benchmark):
    rng = np.random.default_rng(0)
    differences = (rng.binomial(5, 0.6, 1000) - rng.binomial(5, 0.5, 1000)) / 5
    assert benchmark(lambda: Pairing(differences, np.arange(1000) // 4).p_value()) < 0.05
