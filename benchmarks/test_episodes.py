"""The harness's own time for one episode of each pattern, against an instant fake server."""

import asyncio

import pytest
from bench import Bench, competent
from fake_ollama import FakeOllama

from patternbench.ollama.chat import OllamaChat
from patternbench.records.episode import EpisodeKey
from patternbench.runner.job import open_job
from patternbench.runner.player import Player
from patternbench.settings import Settings


@pytest.mark.parametrize("pattern", Settings().patterns)
def test_one_episode(benchmark, tmp_path, pattern):
    with FakeOllama(competent) as server, asyncio.Runner() as loop:
        settings = Settings(suites=Bench(tmp_path, server).suite, patterns=pattern)
        with open_job(settings) as job:
            player, chat = Player(job), OllamaChat(server.url, "fake", settings.options, False)
            [task] = job.suites["sums"].tasks
            key = EpisodeKey("sums", task.id, pattern, "fake", "native", 0)
            record = benchmark(lambda: loop.run(player.play(key, chat)))
            loop.run(chat.close())
            player.close()
    assert record.correct
