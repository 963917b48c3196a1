PYTHON ?= python3
UV ?= $(or $(shell command -v uv),.uv/bin/uv)
BIN := .venv/bin

.PHONY: bench test test-live lint perf setup setup-dev

bench: setup  ## Compare the patterns and write a report. Takes MODELS="a b" and ARGS="...".
	$(BIN)/patternbench run --report $(addprefix -m ,$(MODELS)) $(ARGS)

test: setup-dev  ## Needs no model or server.
	$(BIN)/pytest -q -n auto $(ARGS)

test-live: setup-dev  ## Every pattern and protocol on a real Ollama and a small model.
	$(BIN)/pytest -q -m live tests/live $(ARGS)

lint: setup-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

perf: setup-dev
	$(BIN)/pytest -q benchmarks --benchmark-columns=median,iqr,rounds $(ARGS)

setup: $(UV)
	$(UV) sync --quiet --frozen --inexact --no-dev

setup-dev: $(UV)
	$(UV) sync --quiet --frozen --inexact --all-extras

.uv/bin/uv:
	$(PYTHON) -m venv .uv
	.uv/bin/python -m pip install --quiet uv
