PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-long lint experiments benchmarks

demo: .venv/core.installed
	$(BIN)/dpjax demo

test: .venv/dev.installed
	$(BIN)/pytest -q -n 2 --dist loadfile

test-long: .venv/dev.installed
	$(BIN)/pytest -q -n 2 -m long

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

experiments: .venv/experiments.installed
	set -e; for script in experiments/[a-z]*.py; do $(BIN)/python $$script; done

benchmarks: .venv/experiments.installed
	set -e; for script in experiments/benchmarks/[a-z]*.py; do $(BIN)/python $$script; done

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/core.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
