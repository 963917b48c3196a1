import pytest


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("PATTERNBENCH_A2A_TOKEN", raising=False)
