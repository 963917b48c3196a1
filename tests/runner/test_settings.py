from pathlib import Path

import pytest

from patternbench.errors import InputError
from patternbench.job.pattern_code import PatternCode
from patternbench.job.patterns import find_pattern
from patternbench.records.settings import Settings, load_settings
from patternbench.records.store import read_manifest
from patternbench.suite import builtin_suites


def test_the_shipped_file_states_the_defaults():
    shipped = load_settings(Path(__file__).parents[2] / "bench.toml")
    assert shipped.model_dump() == Settings().model_dump()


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


def test_tags_choose_tasks(bench):
    bench.tasks(2, tags=["easy", "en"])
    assert len(bench.run(tags=["en", "easy"])) == 2
    with pytest.raises(InputError, match="no task has all of these tags: easy, zh"):
        bench.run(tags=["easy", "zh"])


@pytest.mark.parametrize(
    ("gpus", "size_vram", "models"), [([], 0, 1), (["H100"], 0, 1), (["H100"], 1000, 2)]
)
def test_with_no_model_named_the_hardware_decides(bench, monkeypatch, gpus, size_vram, models):
    monkeypatch.setattr("patternbench.servers.hardware.gpus", lambda: gpus)
    monkeypatch.setattr("patternbench.servers.ollama.ensure_model", lambda *_: "fake")
    bench.server.ps = {"size_vram": size_vram}
    records = bench.run(models=None, suites=None, patterns="direct", limit=1 if size_vram else None)
    [plan] = read_manifest(bench.out).plans
    assert len(plan.models) == models
    expected = ([], set(builtin_suites())) if size_vram else (["easy"], {"directory", "tables"})
    assert (plan.tags, set(plan.tasks)) == expected
    assert records[0].model in bench.console.export_text()


def test_a_folder_named_like_a_built_in_suite_stays_a_folder(bench):
    bench.suite.rename("orders")
    Path("bench.toml").write_text('suites = ["./orders"]')
    assert [record.task for record in bench.run(suites=None)] == ["t0"]


def test_an_edited_module_beside_a_pattern_is_run_as_edited(bench):
    mine = bench.pattern("import reply\nasync def solve(question, episode): return reply.TEXT")
    for text in ("4", "42"):
        Path("reply.py").write_text(f"TEXT = {text!r}")
        assert bench.one(patterns=mine, out=text).answer == text


def test_files_of_one_name_are_all_hashed(bench):
    bench.pattern("", "react")
    mine = bench.pattern("""
        from patternbench import load_pattern

        load_pattern("react.py")
        solve = load_pattern("reflexion").solve
    """)
    assert set(find_pattern(PatternCode(mine)).files) == {
        "react.py",
        "./react.py",
        "reflexion.py",
        "mine.py",
    }
