from pathlib import Path

import pytest

from patternbench.errors import InputError
from patternbench.settings import Settings, load_settings


def test_the_shipped_file_states_the_defaults():
    assert load_settings(Path(__file__).parents[2] / "bench.toml") == Settings()


def test_flags_override_the_file_which_overrides_the_defaults(tmp_path):
    config = tmp_path / "bench.toml"
    config.write_text('\ufeffseed = 3\nmodels = "a"\n[budget]\ntokens = 9\ntimeout = 9\n')
    settings = load_settings(config, timeout=5, models=(), seed=0)
    assert (settings.seed, settings.models) == (0, ["a"])
    assert (settings.budget.tokens, settings.budget.timeout, settings.repeats) == (9, 5, 1)


def test_paths_are_relative_to_the_file(tmp_path):
    (tmp_path / "mine.py").touch()
    (tmp_path / "bench.toml").write_text('patterns = ["mine.py", "react"]')
    assert load_settings(tmp_path / "bench.toml").patterns == [str(tmp_path / "mine.py"), "react"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("repeat = 2", "repeat: unknown key"),
        ("[budget]\ntokens = 0", "budget.tokens: Input should be greater than 0"),
        ("seed = ", "line 1"),
    ],
)
def test_a_bad_file_is_named_with_the_place(tmp_path, text, words):
    (tmp_path / "bench.toml").write_text(text + "\n")
    with pytest.raises(InputError, match=f"bench.toml: .*{words}"):
        load_settings(tmp_path / "bench.toml")


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("def solve(question, episode): ...", "must define `async def solve"),
        ("async def solve(question): ...", "must define `async def solve"),
        ("def solve(:", "mine.py, line 1"),
        ("\nimport nowhere", "mine.py, line 2: ModuleNotFoundError"),
    ],
)
def test_a_bad_pattern_stops_the_run_before_any_call(bench, code, words):
    with pytest.raises(InputError, match=words):
        bench.run(patterns=bench.pattern(code))
    assert not bench.server.warmups


def test_two_patterns_cannot_share_a_name(bench):
    mine = bench.pattern("async def solve(question, episode): ...", "react")
    with pytest.raises(InputError, match="both be recorded as 'react'"):
        bench.run(patterns=["react", mine])
