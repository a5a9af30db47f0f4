PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
export WANDB_ERROR_REPORTING := false

.PHONY: run test test-slow docs kept bench gpu-check

run: .venv/has-core
	$(BIN)/python -m memlab +sweep=mlp_10k

test: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/pytest -q -n 2

test-slow: .venv/has-test .venv/has-bench
	$(BIN)/pytest -q -m slow --durations=5

# Builds the manual into site/. A broken link fails it.
docs: .venv/has-docs
	$(BIN)/mkdocs build

# Makes the summaries, tables and figures in experiments/ again from their records.
kept: .venv/has-core
	$(BIN)/python -m experiments.keep

bench: .venv/has-bench
	$(BIN)/python -m experiments.benchmark

gpu-check: .venv/has-test
	$(BIN)/python -m experiments.gpu_check

# `make experiment-nw_cpu` runs a preset and keeps its results in experiments/nw_cpu/.
experiment-%: .venv/has-core
	$(BIN)/python -m memlab +sweep=$*
	$(BIN)/python -m experiments.keep results/$*

.venv/has-core: pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/has-test .venv/has-bench .venv/has-docs: .venv/has-%: .venv/has-core
	$(INSTALL) '.[$*]'
	touch $@
