# Every target builds .venv first, from plain python3 (3.11 or later).
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

# The demo keeps its runs apart from those of a real archive.
HAS_SETTINGS := $(wildcard cx_pipeline.toml)$(CX_CONFIG)$(CX_SOURCE)$(CX_LAKE)
OUR_HOME := $(CURDIR)/$(if $(and $(HAS_SETTINGS),$(filter-out demo,$(MAKECMDGOALS))),.dagster,.cx_demo/dagster)
export DAGSTER_HOME ?= $(OUR_HOME)
export DAGSTER_DISABLE_TELEMETRY := 1

.PHONY: demo ui test test-slow test-budgets test-daemon test-install test-floors test-newest test-seaweedfs test-athena test-cluster lint bench

demo: .venv/.installed $(DAGSTER_HOME)/dagster.yaml
	$(BIN)/cx-pipeline demo

ui: .venv/.installed $(DAGSTER_HOME)/dagster.yaml
	$(BIN)/dagster dev --workspace workspace.yaml $(ARGS)

test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

test-slow: .venv/.installed-dev
	$(BIN)/pytest -m 'slow and not seaweedfs' --numprocesses 2 --dist worksteal

test-budgets: .venv/.installed-dev
	$(BIN)/pytest -m budgets --numprocesses 2

test-daemon: .venv/.installed-dev
	$(BIN)/pytest -m daemon

test-install: .venv/.installed-dev
	$(BIN)/pytest -m install

test-floors: .venv/.installed-dev
	$(BIN)/pytest -m floors

# These install Python or their servers from conda-forge into .tools, and need micromamba.
test-newest: .venv/.installed-dev
	$(BIN)/pytest -m newest

test-seaweedfs: .venv/.installed-dev
	$(BIN)/pytest -m seaweedfs

test-athena: .venv/.installed-dev
	$(BIN)/pytest -m athena

test-cluster: .venv/.installed-dev .venv/.installed-cluster
	$(BIN)/pytest -m cluster

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "cx_pipeline needs Python 3.11 or later. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv; the first time takes a few minutes." >&2
	$(INSTALL) --editable .
	@$(BIN)/python -m compileall -q cx_pipeline
	@touch $@

.venv/.installed-%: .venv/.installed
	$(INSTALL) --editable '.[$*]'
	@touch $@

# Dagster reads its settings only from its home. A home of your own is left alone.
$(DAGSTER_HOME)/dagster.yaml: $(if $(filter $(OUR_HOME),$(DAGSTER_HOME)),FORCE)
	@mkdir -p $(@D) && cp dagster.yaml $@

FORCE:
