ifeq ($(OS),Windows_NT)
PYTHON ?= python
SCRIPTS := Scripts
EXE := .exe
# Or output that goes to a pipe, as in Git Bash, could not be Chinese.
export PYTHONUTF8 := 1
else
PYTHON ?= python3
SCRIPTS := bin
EXE :=
endif
OWN_UV := .uv/$(SCRIPTS)/uv$(EXE)
# This asks for uv in words that both sh and cmd.exe read.
UV ?= $(or $(filter uv,$(firstword $(shell uv --version 2>&1 || exit 0))),$(OWN_UV))
BIN := .venv/$(SCRIPTS)
# An empty one runs every task.
# Only make's command line changes it: a shell may export TIME as a format for time(1).
TIME := auto
REGRESS := tests/regress
STUDY := runs/study

.PHONY: bench study study-report test test-live regress regress-record lint perf perf-whole docs setup setup-dev

bench: setup  ## Compare the patterns and write a report. Takes TIME=1h, MODELS="a b" and ARGS="...".
	$(BIN)/patternbench run --report $(addprefix --time ,$(TIME)) $(addprefix -m ,$(MODELS)) $(ARGS)

study: setup  ## Repeat the published study, into runs/my-study. Hours on a CPU.
	$(BIN)/patternbench run --config $(STUDY)/bench.toml --out runs/my-study --report $(ARGS)

study-report: setup  ## Rebuild the published report from its stored run. Needs no model.
	$(BIN)/patternbench report $(STUDY)/smollm2 --config $(STUDY)/bench.toml --out reports/study

test: setup-dev  ## Needs no model or server.
	$(BIN)/python -m compileall -q src/patternbench
	$(BIN)/pytest -q -n auto --dist worksteal $(ARGS)

test-live: setup-dev  ## Every pattern and protocol on real servers and small models.
	$(BIN)/pytest -q -m live tests/live $(ARGS)

regress: setup  ## Replay a recorded run of the starter model, and gate it. Needs no model.
	$(BIN)/patternbench run --config $(REGRESS)/bench.toml --replay $(REGRESS)/run --out runs/regress
	$(BIN)/patternbench gate runs/regress --config $(REGRESS)/bench.toml --baseline $(REGRESS)/baseline.json

regress-record: setup  ## Record that run afresh, after a change to a prompt, a tool or a task. Takes ARGS=--accept.
	$(BIN)/patternbench record $(REGRESS)/run --config $(REGRESS)/bench.toml --baseline $(REGRESS)/baseline.json $(ARGS)

lint: setup-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tests/actionlint.py examples/*.yml

perf: setup-dev perf-whole  ## All the benchmarks. They need no model.
	$(BIN)/pytest -q benchmarks --benchmark-columns=median,iqr,rounds $(ARGS)

perf-whole: setup-dev .peers/installed  ## Whole processes, beside the peers. Takes PARTS="help memory".
	$(BIN)/python benchmarks/whole_process.py $(PARTS)

.peers/installed: benchmarks/peers/requirements.txt | setup-dev
	$(UV) venv --quiet --clear --python $(BIN)/python .peers
	$(UV) pip install --quiet --compile-bytecode --python .peers -r $<
	touch $@

docs: setup
	$(BIN)/python docs/make_catalogue.py

setup: $(filter $(OWN_UV),$(UV))
	$(UV) sync --quiet --frozen --inexact --no-dev --extra codeact

setup-dev: $(filter $(OWN_UV),$(UV))
	$(UV) sync --quiet --frozen --inexact --all-extras

$(OWN_UV):
	$(PYTHON) -m venv .uv
	.uv/$(SCRIPTS)/python -m pip install --quiet uv
