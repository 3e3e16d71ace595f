PYTHON ?= python3
CUDA ?= cuda12
BIN := .venv/bin

.PHONY: demo test test-long lint docs installs experiments benchmarks gpu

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

docs: .venv/docs.installed
	$(BIN)/mkdocs build --strict

# From a wheel and from this clone's git URL, with the core packages alone.
installs: | $(BIN)/pip
	set -e; folder=$$(mktemp -d); trap 'rm -rf $$folder' EXIT; \
	git clone -q . $$folder/clone; $(BIN)/pip wheel -q --no-deps -w $$folder $$folder/clone; \
	for source in $$folder/dpjax-*.whl "git+file://$(CURDIR)"; do \
	  $(PYTHON) -m venv --clear $$folder/venv; $$folder/venv/bin/pip install -q "$$source"; \
	  (cd $$folder/venv && bin/dpjax demo); \
	done

experiments: .venv/experiments.installed
	set -e; for script in experiments/[a-z]*.py; do $(BIN)/python $$script; done

benchmarks: .venv/experiments.installed
	set -e; for script in experiments/benchmarks/[a-z]*.py; do $(BIN)/python $$script; done

# The suite's own compiler flags are for a CPU, and its processes must share the GPU's memory.
gpu: export XLA_FLAGS :=
gpu: export XLA_PYTHON_CLIENT_PREALLOCATE := false
gpu: .venv/dev.installed
	$(BIN)/pip install -q "jax[$(CUDA)]"
	$(BIN)/python -c 'import jax; print(jax.devices("gpu"))'
	$(BIN)/python experiments/benchmarks/device_table.py
	$(BIN)/pytest -q -n 4 --dist loadfile

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/core.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
